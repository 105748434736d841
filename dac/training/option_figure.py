"""The figure of `dac inspect` during training, with the states that were visited since the previous one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dac.envs.spaces import Spaces
from dac.envs.task import Task
from dac.inference.policy import Policy
from dac.inspection.plane import Plane
from dac.inspection.trajectories import DEFAULT_STEPS, MAX_OPTION_COUNT, record_options
lazy from dac.inspection.figure import render_options

MAX_STORED_FLOATS = 2**18


class OptionFigure:
    def __init__(self, spaces: Spaces, axes: Sequence[int | str] | None) -> None:
        Plane(spaces, axes)  # so that invalid axes are refused before training
        self._axes, self._rollout_count, self._stride = axes, 0, 1
        self._states: list[Tensor] = []

    def add_states(self, raw_observation: Tensor) -> None:
        """Keep the last row of `raw_observation` [time, envs, size] at intervals, which double when memory is full."""
        if self._rollout_count % self._stride == 0:
            self._states.append(raw_observation[-1].clone())
            if len(self._states) > 2 and len(self._states) * self._states[0].numel() > MAX_STORED_FLOATS:
                self._states, self._stride = self._states[::2], 2 * self._stride
        self._rollout_count += 1

    def render_png(self, policy: Policy, task: Task) -> bytes:
        options = list(range(min(policy.num_options, MAX_OPTION_COUNT)))
        recording = record_options(policy, task, options, DEFAULT_STEPS, task.seed)
        plane = Plane(policy.spaces, self._axes, recording.floor_plan, recording.state_size)
        visited = None if recording.state_size else torch.cat(self._states).cpu().numpy()
        self._states, self._rollout_count, self._stride = [], 0, 1
        return render_options(policy, recording, plane, ["png"], visited)[0]
