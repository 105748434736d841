"""Loss terms, and the phases in which they are minimised."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn

from dac.algorithms import PPO, Algorithm, PolicyBatch
from dac.data.rollout import Steps

type Loss = tuple[Tensor, dict[str, Tensor]]  # the scalar to minimise, and scalars to log


@dataclass(frozen=True)
class Term:
    """One loss and the networks that it trains. No network belongs to two terms.

    Attributes:
        name: The key of its targets, its optimiser state and its TensorBoard tags.
        networks: The modules that it trains.
        loss: A function of a minibatch of steps, and of this term's targets for them.
        algo: Its minibatch schedule, learning rate and gradient clipping.
        time_ordered: Whether a minibatch is [time, some envs] instead of shuffled steps.
        couplings: For some parameters, the matrix that `Adam` mixes their slices with.
    """

    name: str
    networks: Sequence[nn.Module]
    loss: Callable[[Steps, Any], Loss]
    algo: Algorithm
    time_ordered: bool = False
    couplings: Mapping[Tensor, Tensor] = field(default_factory=dict)

    @property
    def schedule(self) -> tuple[int, int | None, bool]:
        return self.algo.n_epochs, self.algo.batch_size, self.time_ordered


type Phase = tuple[Term, ...]  # terms that share their minibatches


def group_into_phases(*terms: Term) -> list[Phase]:
    """Return one phase for each distinct schedule."""
    schedules = dict.fromkeys(term.schedule for term in terms)
    return [tuple(term for term in terms if term.schedule == schedule) for schedule in schedules]


class PolicyTarget(NamedTuple):
    old_log_prob: Tensor
    advantage: Tensor


def compute_policy_loss(algo: Algorithm, log_prob: Tensor, entropy: Tensor, target: PolicyTarget) -> Loss:
    """Apply `algo` to one MDP's minibatch. The tensors are those of `PolicyBatch`."""
    log_ratio = log_prob - target.old_log_prob
    metrics = {"entropy": entropy.mean(), "approx_kl": (log_ratio.exp() - 1 - log_ratio).mean()}
    if isinstance(algo, PPO):
        metrics["clip_fraction"] = ((log_ratio.exp() - 1).abs() > algo.clip_range).float().mean()
    return algo.loss(PolicyBatch(log_prob, entropy, *target)), metrics


def compute_value_loss(algo: Algorithm, value: Tensor, target: Tensor) -> Loss:
    error = value - target
    error_variance, target_variance = ((x - x.mean()).square().mean() for x in (error.detach(), target))
    metrics = {"value": value.mean(), "explained_variance": 1 - error_variance / target_variance.clamp(min=1e-12)}
    return algo.vf_coef * error.square().mean(), metrics
