"""Each episode's success, and other numbers from its last `info`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

ANY_STEP_SUCCESS_KEY = "success"  # true at any step, as in Meta-World and Gymnasium-Robotics' mazes
LAST_STEP_SUCCESS_KEY = "is_success"  # true at the last step, as Stable-Baselines3 reads it


class EpisodeInfo:
    """Follows the `info` of a vector environment's steps.

    Attributes:
        successes: [num_envs], whether each current episode has succeeded so far, or NaN if it has not said.
    """

    def __init__(self, num_envs: int, keys: Sequence[str] = ()) -> None:
        self._keys, self.successes = keys, np.full(num_envs, np.nan)

    def add_step(self, info: Mapping[str, Any], ended: NDArray[np.bool_]) -> None:
        if ANY_STEP_SUCCESS_KEY in info or "final_info" in info:
            np.fmax(self.successes, _read_step_entry(info, ANY_STEP_SUCCESS_KEY, ended), out=self.successes)

    def end_episodes(self, info: Mapping[str, Any], ended: NDArray[np.bool_], done: NDArray[np.bool_]) -> NDArray[Any]:
        """Return [num_envs, 1 + keys]: success as 0 or 1, and each key's value, with NaN for a missing one.

        Args:
            info: That of the last `add_step`.
            ended: Where the environment ended its episode in that step.
            done: Where an episode ends, also by the caller's truncation. Other rows of the result are meaningless.
        """
        last_success, *values = (_read_step_entry(info, key, ended) for key in (LAST_STEP_SUCCESS_KEY, *self._keys))
        successes = np.sign(np.where(np.isnan(last_success), self.successes, last_success)).clip(min=0)
        self.successes[done] = np.nan
        return np.column_stack([successes, *values])


def compute_success_rate(successes: NDArray[Any]) -> float | None:
    """Return None if no episode has a value. Otherwise NaN is a failure: some environments report only successes."""
    return None if np.isnan(successes).all() else float(np.nansum(successes) / len(successes))


def _read_step_entry(info: Mapping[str, Any], key: str, ended: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Where an episode ended, `info` itself is from the reset that followed."""
    return np.where(ended, *(_read_entry(part, key, len(ended)) for part in (info.get("final_info", {}), info)))


def _read_entry(info: Mapping[str, Any], key: str, num_envs: int) -> NDArray[np.float64]:
    if key in info:
        with suppress(TypeError, ValueError):  # the entry is not a number
            return np.where(info[f"_{key}"], np.asarray(info[key], float).reshape(num_envs), np.nan)
    return np.full(num_envs, np.nan)
