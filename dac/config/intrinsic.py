"""The settings of intrinsic rewards."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from gymnasium.spaces import Discrete
from pydantic import Field

from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.schedules import Weights
from dac.serialization import import_plugin, is_schedule
from dac.settings import Choice, Fraction, NonNegativeInt, PositiveInt

MAX_ANCHORS = 4096


@dataclass(kw_only=True)
class IntrinsicChoice(Choice):
    key = "intrinsic"
    registry: ClassVar[dict[str, Any]] = {}


@dataclass(kw_only=True)
class NoIntrinsic(IntrinsicChoice, name="none"):
    """The task's reward alone."""


@dataclass(kw_only=True)
class Intrinsic(IntrinsicChoice):
    """The settings of an intrinsic reward. Subclass it and implement `build` to add a reward."""

    alpha: Weights = 0.5  # the reward's weight: one for all options, a list for each, or a schedule

    def get_alphas(self, num_options: int) -> list[float]:
        """Return each option's `alpha`, or the largest value of its schedule."""
        if is_schedule(self.alpha):
            if (largest := max(self.alpha["start"], self.alpha["end"])) > 1:
                raise UsageError(f"intrinsic.alpha's schedule reaches {largest}, which exceeds 1")
            return [largest] * num_options
        if isinstance(self.alpha, list) and len(self.alpha) != num_options:
            raise UsageError(f"intrinsic.alpha has {len(self.alpha)} entries, but num_options={num_options}")
        return self.alpha if isinstance(self.alpha, list) else [self.alpha] * num_options

    def build(self, spaces: Spaces, num_options: int, seed: int) -> Any:
        """Return an `IntrinsicReward`.

        Args:
            spaces: Has `observation_size`, `action_size`, and the Gymnasium spaces `observation` and `action`.
            num_options: The agent's number of options.
            seed: A seed for the reward's own random generators.
        """
        raise NotImplementedError


@dataclass(kw_only=True)
class OmittedIntrinsic(Intrinsic):
    """Replaces a user's reward that is not imported, so that the networks keep their shapes."""

    def build(self, spaces: Spaces, num_options: int, seed: int) -> Any:
        return None


@dataclass(kw_only=True)
class Eigen(Intrinsic, name="eigen"):
    """Each option also ascends or descends a Laplacian eigenfunction."""

    # Indices of the flattened observation, or a Dict's keys. None: all.
    features: Annotated[list[NonNegativeInt | str], Field(min_length=1)] | None = None
    graph: Literal["neighbours", "transitions"] = "neighbours"
    anchors: Annotated[int, Field(ge=2, le=MAX_ANCHORS)] = 128
    neighbours: PositiveInt = 15
    refit_every: PositiveInt = 50_000  # transitions
    laplacian: Literal["normalized", "combinatorial"] = "normalized"  # the latter requires discrete states
    share: Fraction = 0.75  # with SAC: the probability of exploring after an episode without a positive reward

    def get_dac_defaults(self, num_options: int, is_off_policy: bool) -> dict[str, Any]:
        """Return the defaults that differ with DAC, where about half of the options are pure eigenoptions."""
        count = min(2 * max(1, num_options // 4), num_options - 1)
        intrinsic: dict[str, Any] = {"alpha": [1.0] * count + [0.0] * (num_options - count) if count else 0.5}
        if not is_off_policy:
            return {"intrinsic": intrinsic}
        intrinsic |= {"graph": "transitions", "anchors": 256, "refit_every": 4096}
        return {"intrinsic": intrinsic, "algo": {"expectile": 0.45}}  # rarely visited states would be overestimated

    def get_rewarded_option_count(self, num_options: int) -> int:
        """Return the number of leading options that require an eigenfunction."""
        return 1 + max((o for o, alpha in enumerate(self.get_alphas(num_options)) if alpha), default=num_options - 1)

    def build(self, spaces: Spaces, num_options: int, seed: int) -> Any:
        return import_plugin("dac.intrinsic.eigen:EigenReward")(self, spaces, num_options, seed)

    def get_feature_indices(self, spaces: Spaces) -> list[int]:
        """Return the observation indices that the graph uses. Raises UsageError if the settings do not fit `spaces`."""
        is_discrete = isinstance(spaces.observation, Discrete)
        if is_discrete and self.features is not None:
            raise UsageError("intrinsic.features must be null for a Discrete observation")
        if not is_discrete and self.laplacian != "normalized":
            raise UsageError("intrinsic.laplacian must be normalized: the Nyström extension holds for no other")
        if self.features is None:
            return list(range(spaces.observation_size))
        return spaces.find_entries(self.features, "intrinsic.features")
