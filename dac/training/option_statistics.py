"""Statistics of how options are used. An option lasts until another replaces it, even if it is selected again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.data.rollout import DUMMY_OPTION, Steps

type Counts = NDArray[np.int64]  # [4, options]: active steps, starts, termination tests, terminations


def count_option_events(steps: Steps, num_options: int) -> Counts:
    option, previous, stopped = (x.cpu().numpy() for x in (steps.option, steps.previous_option, steps.stopped))
    has_previous = previous != DUMMY_OPTION
    events = option.ravel(), option[option != previous], previous[has_previous], previous[has_previous & stopped]
    return np.stack([np.bincount(event, minlength=num_options) for event in events])


def get_option_scalars(counts: Counts, action_repeat: int) -> dict[str, float]:
    """Return TensorBoard's `options/*` scalars. Durations are in simulator steps."""
    active_steps, starts, tests, terminations = counts
    ratios = {
        "share": (active_steps, np.full_like(active_steps, active_steps.sum())),
        "duration": (action_repeat * active_steps, starts),
        "termination": (terminations, tests),
    }
    return {
        f"options/{name}_{option}": numerators[option] / denominators[option]
        for name, (numerators, denominators) in ratios.items()
        for option in np.flatnonzero(denominators)
    }


def summarize_options(counts: Counts, action_repeat: int) -> dict[str, Any] | None:
    active_steps, starts = counts[:2]
    if not active_steps.any():
        return None
    duration = action_repeat * active_steps.sum() / max(1, starts.sum())
    return {"share": (active_steps / active_steps.sum()).tolist(), "duration": float(duration)}
