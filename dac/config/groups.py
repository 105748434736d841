"""The settings groups that have one class each."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from dac.errors import UsageError
from dac.serialization import Plugin
from dac.settings import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Settings


@dataclass(kw_only=True)
class Network(Settings):
    """The architecture of the intra-option policies, the master with the terminations, and the critic."""

    key = "network"

    hidden: Annotated[list[PositiveInt], Field(max_length=1000)] = field(default_factory=lambda: [64, 64])
    activation: Literal["relu", "tanh", "silu", "elu"] = "relu"
    layer_norm: bool = True
    separate: bool = False  # one network for the master, and one for each option's policy and termination
    torso: Plugin | None = None  # replaces the hidden layers; called with the observation size
    image_features: Annotated[PositiveInt, Field(ge=2, le=65_536)] | None = 64  # of each image; None: it is flattened
    image_channels: Annotated[list[Annotated[PositiveInt, Field(le=4096)]], Field(min_length=1, max_length=100)] = (
        field(default_factory=lambda: [16, 32])
    )
    tanh_mean: bool = False
    clipped_actions: bool = True  # a sample beyond a bound has the probability of that whole tail
    initial_std: PositiveFloat = 1.0
    min_std: NonNegativeFloat = 0.1
    prior_std: PositiveFloat | None = 1.15  # entropy is relative to N(0, prior_std); None: differential entropy
    initial_termination: Annotated[float, Field(gt=0, lt=1)] = 0.05
    option_value_scale: PositiveFloat = 0.4  # 1: the critic's outputs are independent

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_std >= self.initial_std:
            raise UsageError(f"network.min_std={self.min_std} must be less than network.initial_std={self.initial_std}")


@dataclass(kw_only=True)
class Normalize(Settings):
    """Normalisation by running statistics."""

    key = "normalize"

    observations: bool = True
    rewards: bool = True


@dataclass(kw_only=True)
class Log(Settings):
    """TensorBoard's intervals, the progress bar, and the `info` entries that are logged for each episode."""

    key = "log"

    every: PositiveInt = 10_000  # environment steps
    progress: bool = True
    info_keys: list[str] = field(default_factory=list)
    figure_every: PositiveInt | None = None  # environment steps; also at the end of each task. None: no figure
    figure_axes: list[NonNegativeInt | str] | None = None  # two observation entries; None: the first two
    video_every: PositiveInt | None = None  # environment steps; also at the end of each task. None: no video

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in self.info_keys:
            if not re.fullmatch(r"\w[\w./-]*", key):
                raise UsageError(f"log.info_keys has {key!r}: a key may have only letters, digits and _ . / -")


@dataclass(kw_only=True)
class Eval(Settings):
    """Evaluation during training."""

    key = "eval"

    every: PositiveInt = 500_000  # environment steps; also at the end of each task
    episodes: NonNegativeInt = 8  # 0: no evaluation


@dataclass(kw_only=True)
class Checkpoint(Settings):
    """The intervals between checkpoints and between snapshots, and whether a finished run keeps its replay buffer."""

    key = "checkpoint"

    every_seconds: NonNegativeFloat = 60.0
    keep_every: PositiveInt | None = None  # environment steps between snapshots
    keep_replay: bool = False
