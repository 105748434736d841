"""A coefficient that changes over the run."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, ValidationError, WrapValidator, with_config

from dac.settings import Fraction, NonNegativeFloat, PositiveFloat


@with_config(ConfigDict(extra="forbid"))
class Schedule(TypedDict):
    start: NonNegativeFloat
    end: NonNegativeFloat
    shape: NotRequired[Literal["linear", "cosine"]]


def _validate_coefficient(value: Any, handler: Any) -> Any:
    if not isinstance(value, dict):
        return handler(value)
    try:
        return {"shape": "linear"} | handler(value)
    except ValidationError:
        raise ValueError("a schedule has start and end, both at least 0, and shape: linear or cosine") from None


if TYPE_CHECKING:
    Coefficient = Any  # a number or a Schedule in the settings, and a number or a scalar tensor in a loss
    PositiveCoefficient = Any
    Weights = Any
else:
    Coefficient = Annotated[NonNegativeFloat | Schedule, WrapValidator(_validate_coefficient)]
    PositiveCoefficient = Annotated[PositiveFloat | Schedule, WrapValidator(_validate_coefficient)]
    Weights = Annotated[Fraction | list[Fraction] | Schedule, WrapValidator(_validate_coefficient)]


def evaluate_schedule(schedule: Schedule, progress: float) -> float:
    """Return the value when the fraction `progress` of the run is complete."""
    weight = (1 - math.cos(math.pi * progress)) / 2 if schedule["shape"] == "cosine" else progress
    return schedule["start"] + (schedule["end"] - schedule["start"]) * weight
