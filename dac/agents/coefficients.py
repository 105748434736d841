"""Passes settings to compiled functions as tensors, so that neither a new value nor a schedule requires compiling."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from dac.schedules import evaluate_schedule
from dac.serialization import is_schedule
from dac.settings import Settings

# The built-in classes use these only in arithmetic. A user's class may branch on them, so it gets only its schedules.
ARITHMETIC_FIELDS = frozenset(
    {"ent_coef", "vf_coef", "clip_range", "gamma", "gae_lambda", "tau", "expectile"}
    | {"deliberation_cost", "usage_coef", "max_share", "termination_margin", "master_ent_coef"}
)


class Coefficients(nn.Module):
    """The current values of the coefficients of `groups`, in which it replaces each schedule with a number."""

    values: Tensor

    def __init__(self, groups: Iterable[Settings]) -> None:
        super().__init__()
        self._entries = [
            (vars(group), name, value)
            for group in groups
            for name, value in vars(group).items()
            if is_schedule(value) or (isinstance(value, float) and name in ARITHMETIC_FIELDS and _is_built_in(group))
        ]
        values = [value["start"] if is_schedule(value) else value for _, _, value in self._entries]
        self.register_buffer("values", torch.tensor(values), persistent=False)
        self._assign_fields(values)

    def apply_schedule(self, progress: float) -> None:
        for index, (fields, name, value) in enumerate(self._entries):
            if is_schedule(value):
                self.values[index] = fields[name] = evaluate_schedule(value, progress)

    @contextmanager
    def substitute_tensors(self) -> Iterator[None]:
        """In this context, each coefficient of the groups is a scalar tensor."""
        numbers = [fields[name] for fields, name, _ in self._entries]
        self._assign_fields(self.values.unbind())
        try:
            yield
        finally:
            self._assign_fields(numbers)

    def _assign_fields(self, values: Iterable[float | Tensor]) -> None:
        for (fields, name, _), value in zip(self._entries, values, strict=True):
            fields[name] = value


def _is_built_in(group: Settings) -> bool:
    return type(group).__module__.startswith("dac.")
