"""The returns that count as 0 and 1 when scores are aggregated across problems."""

from collections.abc import Sequence
from typing import NamedTuple

from dac.envs.names import DM_CONTROL_NAMES, get_short_name
from dac.report.groups import Group

# PPO tuned for each task, on its v3, from the benchmark of RL Baselines3 Zoo.
REFERENCE_RETURNS = {"HalfCheetah": 5819, "Walker2d": 3479, "Hopper": 2410, "Swimmer": 282}
MAX_DM_CONTROL_RETURN = 1000


class ReturnScale(NamedTuple):
    low: float
    high: float
    source: str


def get_return_scale(groups: Sequence[Group]) -> ReturnScale:
    """Return the scale of the last task of one problem, given all of its `groups`."""
    name = get_short_name(groups[0].first.tasks[-1])
    if name in DM_CONTROL_NAMES and not name.startswith("lqr-"):
        return ReturnScale(0, MAX_DM_CONTROL_RETURN, "dm_control's range")
    if reference_return := REFERENCE_RETURNS.get(name.rpartition("-v")[0]):
        return ReturnScale(0, reference_return, "RL Baselines3 Zoo's PPO")
    lows, highs = zip(*(run.return_range for group in groups for run in group.runs), strict=True)
    low, high = float(min(lows)), float(max(highs))
    return ReturnScale(low, high if high > low else low + 1, "the worst and the best episode")
