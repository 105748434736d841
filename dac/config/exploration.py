"""The settings of exploration that replaces the policy's actions, which only an off-policy algorithm can learn from."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field

from dac.settings import Choice, Fraction, NonNegativeFloat


@dataclass(kw_only=True)
class Exploration(Choice):
    key = "exploration"
    registry: ClassVar[dict[str, Any]] = {}


@dataclass(kw_only=True)
class NoExploration(Exploration, name="none"):
    """Only the policy's own noise."""


@dataclass(kw_only=True)
class Repeat(Exploration, name="repeat"):
    """Random actions, each repeated for a random duration."""

    epsilon: Fraction = 0.05  # the probability of starting one, at each step that is not in one
    exponent: NonNegativeFloat = 2.0  # duration n has probability proportional to n ** -exponent
    max_duration: Annotated[int, Field(ge=1, le=100_000)] = 1000
