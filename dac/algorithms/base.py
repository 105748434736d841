"""The input of a policy loss, and the settings that all algorithms have."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from dac.schedules import Coefficient
from dac.settings import Choice, Fraction, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

if TYPE_CHECKING:  # a lazy import would be resolved by NamedTuple, which evaluates its annotations
    from torch import Tensor


class PolicyBatch(NamedTuple):
    """A minibatch of an MDP's steps. All four tensors have the same shape.

    Attributes:
        log_prob: The log-probability of each action under the current policy, with gradients.
        entropy: The current policy's entropy at each state, with gradients.
        old_log_prob: The log-probability of each action under the policy that acted.
        advantage: The advantage estimate of each action.
    """

    log_prob: Tensor
    entropy: Tensor
    old_log_prob: Tensor
    advantage: Tensor


@dataclass(kw_only=True)
class BaseAlgorithm(Choice, ABC):
    """The settings that on-policy and off-policy algorithms share."""

    key = "algo"
    registry: ClassVar[dict[str, Any]] = {}

    config_defaults: ClassVar[dict[str, Any]] = {}  # by dotted key: they replace the defaults of a run
    rejected_keys: ClassVar[tuple[str, ...]] = ("exploration.name", "checkpoint.keep_replay")  # an error unless default

    learning_rate: NonNegativeFloat = 1.5e-3
    critic_lr_scale: NonNegativeFloat = 2.0
    lr_schedule: Literal["linear", "constant"] = "linear"  # linear: to zero at the end of the last task
    gamma: Fraction = 0.99
    max_grad_norm: PositiveFloat = 0.5
    weight_decay: NonNegativeFloat = 0.05
    precondition_every: NonNegativeInt = 80  # gradient steps; 0: Adam without preconditioning

    @property
    @abstractmethod
    def rollout_length(self) -> int:
        """The steps of each environment between two updates."""

    @abstractmethod
    def get_minibatch_shape(self, num_envs: int) -> tuple[int, int]:
        """Return the number of minibatches after each rollout, and their size."""

    def scale_learning_rate(self, scale: float) -> Self:
        """Return a copy whose `learning_rate` is multiplied by `scale`."""
        return replace(self, learning_rate=self.learning_rate * scale)

    def get_learning_rate(self, progress: float) -> float:
        """Return the rate when the fraction `progress` of the run is complete."""
        return self.learning_rate * (1 - progress if self.lr_schedule == "linear" else 1)


@dataclass(kw_only=True)
class Algorithm(BaseAlgorithm):
    """An on-policy loss and its optimisation schedule. Subclass it and implement `loss` to add an algorithm."""

    config_defaults: ClassVar = {"algo.ent_coef": {"shape": "linear", "start": 0.02, "end": 0.0}}

    n_steps: PositiveInt = 32
    batch_size: PositiveInt | None = 512  # None: the whole rollout
    n_epochs: PositiveInt = 5
    gae_lambda: Fraction = 0.9
    normalize_advantage: bool = True
    advantage_memory: NonNegativeInt = 1_000_000  # transitions
    ent_coef: Coefficient = 0.01  # outside a run, which has the schedule of `config_defaults`
    vf_coef: Coefficient = 0.5
    precondition_critic: bool = True

    @property
    def rollout_length(self) -> int:
        return self.n_steps

    def get_minibatch_shape(self, num_envs: int) -> tuple[int, int]:
        rollout_size = num_envs * self.n_steps
        batch_size = min(self.batch_size or rollout_size, rollout_size)
        return self.n_epochs * (rollout_size // batch_size), batch_size

    @abstractmethod
    def loss(self, batch: PolicyBatch) -> Tensor:
        """Return the scalar to minimise for `batch`. To compile, it must not read tensor values in Python."""
