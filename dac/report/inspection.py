"""`dac inspect`: the figure of an agent's options, and a table of how they differ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dac.envs.task import Task
from dac.errors import UsageError
from dac.files import check_writable
from dac.inference.policy import Policy
from dac.inspection.figure import render_options
from dac.inspection.plane import Plane
from dac.inspection.trajectories import MAX_OPTION_COUNT, Recording, record_options
from dac.report.formats import format_csv, format_rows
from dac.report.output import replace_report_files
from dac.report.tables import Row

MAX_STEPS = 20_000
MANIFEST_NAME = ".dac-inspect.json"


def write_inspection(
    policy: Policy,
    task: Task,
    output_directory: Path,
    axes: Sequence[str] | None,
    max_steps: int,
    seed: int,
    deterministic: bool,
) -> str:
    """Write inspection.png, .pdf and .csv, and return the text for the terminal. A forced option is shown alone."""
    if not 1 <= max_steps <= MAX_STEPS:
        raise UsageError(f"--steps={max_steps} must be between 1 and {MAX_STEPS:,}")
    check_writable(output_directory)
    Plane(policy.spaces, axes)  # so that invalid axes are refused before any episode
    options = np.ravel(range(policy.num_options) if policy.forced_option is None else policy.forced_option).tolist()
    notes = [f"Only {MAX_OPTION_COUNT} options are shown: select another with --option"][
        : len(options) > MAX_OPTION_COUNT
    ]
    recording = record_options(policy, task, options[:MAX_OPTION_COUNT], max_steps, seed, deterministic)
    plane = Plane(policy.spaces, axes, recording.floor_plan, recording.state_size)
    png, pdf = render_options(policy, recording, plane, ["png", "pdf"])
    rows = make_option_rows(policy, recording)
    contents = {"inspection.png": png, "inspection.pdf": pdf, "inspection.csv": format_csv(rows).encode()}
    notes += replace_report_files(output_directory, contents, MANIFEST_NAME)
    return "\n".join([format_rows(rows, "simple"), *notes, f"Wrote {output_directory / 'inspection.png'}"])


def make_option_rows(policy: Policy, recording: Recording) -> list[Row]:
    """Describe each option at the states of the agent's own episodes, and by its return when it is forced."""
    free, forced = recording.free, recording.forced
    outputs = policy.inspect_states(free.states[free.is_running])
    modes, returns = outputs["action_mode"], (forced.rewards * forced.is_running).sum(0)
    rows = []
    for option, forced_returns in zip(recording.options, returns.reshape(len(recording.options), -1), strict=True):
        values = {"share": np.mean(free.options[free.is_running] == option), "forced_return": forced_returns.mean()}
        if policy.num_options > 1:
            differences = np.delete(modes, option, axis=1) - modes[:, option, None]
            is_box, differs = policy.spaces.has_box_actions, differences.any(axis=tuple(range(2, modes.ndim)))
            values["action_distance"] = np.sqrt(np.mean(differences**2)) if is_box else differs.mean()
            values["termination"] = outputs["termination"][:, option].mean()
        rows.append({"option": option} | {name: float(f"{value:.3g}") for name, value in values.items()})
    return rows
