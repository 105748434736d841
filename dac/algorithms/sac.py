"""Soft actor-critic (Haarnoja et al. 2018), for continuous and discrete actions of any MDP."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from dac.algorithms.base import BaseAlgorithm
from dac.errors import UsageError
from dac.schedules import Coefficient
from dac.settings import NOT_BOOL, Fraction, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

if TYPE_CHECKING:
    from torch import Tensor


class ActionValues(NamedTuple):
    """A policy's actions at some states, each [batch, actions], such that a weighted sum is an expectation.

    Discrete actions are enumerated, and weighted by their probabilities. A continuous action is one reparameterised
    sample, of weight 1.
    """

    weight: Tensor
    log_prob: Tensor
    q: Tensor

    def compute_entropy(self) -> Tensor:
        return -(self.weight * self.log_prob).sum(-1)

    def compute_soft_value(self, temperature: Tensor) -> Tensor:
        """Return V(s) = E[Q(s, a) - temperature log pi(a | s)], [batch]."""
        return (self.weight * (self.q - temperature * self.log_prob)).sum(-1)


@dataclass(kw_only=True)
class SAC(BaseAlgorithm, name="sac"):
    """Soft actor-critic: off-policy, from a replay buffer."""

    config_defaults: ClassVar = {"num_envs": 16, "network.hidden": [128, 128]}
    rejected_keys: ClassVar = (
        *("optimizer", "agent.updates", "agent.policy_sharing", "network.tanh_mean", "network.clipped_actions"),
        *("network.initial_std", "network.min_std", "network.prior_std"),
    )

    learning_rate: NonNegativeFloat = 3e-3
    critic_lr_scale: NonNegativeFloat = 1.0
    max_grad_norm: PositiveFloat = 10.0
    weight_decay: NonNegativeFloat = 0.02
    precondition_every: NonNegativeInt = 160
    batch_size: PositiveInt = 256
    buffer_size: PositiveInt = 1_000_000  # transitions
    learning_starts: NonNegativeInt = 2000  # transitions in the buffer
    train_freq: PositiveInt = 8  # steps of each environment between updates
    # -1: one for each transition
    gradient_steps: Annotated[int, Field(ge=1, le=1_000_000), NOT_BOOL] | Literal[-1] = 10
    tau: Fraction = 0.02
    n_steps: Annotated[int, Field(ge=1, le=1000), NOT_BOOL] = 3  # of the return
    n_critics: Annotated[int, Field(ge=1, le=100), NOT_BOOL] = 1
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.5  # of its targets that the critic learns; 0.5: their mean
    ent_coef: Coefficient | Literal["auto"] = "auto"
    target_entropy: Annotated[float, Field(allow_inf_nan=False), NOT_BOOL] | Literal["auto"] = "auto"
    replay_half_life: PositiveInt | None = 50_000  # transitions; None: uniform sampling
    detect_reward_change: bool = True
    random_shift: Annotated[int, Field(ge=0, le=1000), NOT_BOOL] = 4  # pixels, in each direction
    image_buffer_gb: PositiveFloat = 4.0  # with images, this also limits the buffer's capacity

    @property
    def rollout_length(self) -> int:
        return self.train_freq

    def get_minibatch_shape(self, num_envs: int) -> tuple[int, int]:
        return num_envs * self.train_freq if self.gradient_steps == -1 else self.gradient_steps, self.batch_size

    def get_min_capacity(self, num_envs: int) -> int:
        """Each environment's ring must hold one rollout, with a last observation for each step, and one return."""
        return num_envs * (2 * self.train_freq + self.n_steps + 2)

    def get_capacity(self, num_envs: int, image_bytes: int = 0) -> int:
        """Return the buffer's size, given the bytes of an observation if it has images."""
        if self.buffer_size < (minimum := self.get_min_capacity(num_envs)):
            raise UsageError(f"algo.buffer_size={self.buffer_size} must be at least {minimum} for num_envs={num_envs}")
        if 1e9 * self.image_buffer_gb < minimum * image_bytes:
            raise UsageError(f"algo.image_buffer_gb={self.image_buffer_gb} must hold {minimum} observations or more")
        return min(self.buffer_size, int(1e9 * self.image_buffer_gb / image_bytes)) if image_bytes else self.buffer_size

    def get_target_entropy(self, action_size: int, max_entropy: float | None) -> float:
        """A discrete target is kept below `max_entropy`, which only an infinite temperature would reach."""
        if max_entropy is None:
            return -action_size / 2 if self.target_entropy == "auto" else self.target_entropy
        return 0.3 * max_entropy if self.target_entropy == "auto" else min(self.target_entropy, 0.98 * max_entropy)

    def compute_policy_loss(self, actions: ActionValues, temperature: Tensor) -> Tensor:
        """Return E[temperature log pi(a | s) - Q(s, a)]."""
        return -actions.compute_soft_value(temperature).mean()

    def compute_critic_loss(self, q: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
        """Return the squared Bellman error of `q` [critics, batch], whose target is reward + discount next_value.

        An `expectile` below 0.5 weights overestimates more, which lowers Q most where its targets are least certain.
        """
        error = reward + discount * next_value - q
        return ((0.5 + (self.expectile - 0.5) * error.detach().sign()) * error.square()).mean()

    def compute_temperature_loss(self, log_temperature: Tensor, entropy: Tensor, target_entropy: float) -> Tensor:
        """Return a loss that raises the temperature while the mean `entropy` is below its target."""
        return log_temperature * (entropy.detach() - target_entropy)
