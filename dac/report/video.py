"""`dac video`: one episode as a file."""

from pathlib import Path

from dac.envs.task import Task
from dac.errors import UsageError
from dac.files import check_writable, write_atomically
from dac.inference.policy import Policy
from dac.inspection.video import record_clip

MAX_STEPS = 20_000


def record_video(policy: Policy, task: Task, path: Path, max_steps: int, seed: int, deterministic: bool) -> float:
    """Write one episode of at most `max_steps` simulator steps to `path`, and return its return."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"{path} must end in .mp4 or .gif")
    if not 1 <= max_steps <= MAX_STEPS:
        raise UsageError(f"--steps={max_steps} must be between 1 and {MAX_STEPS:,}")
    check_writable(path.parent)
    clip = record_clip(policy, task, max_steps, seed, deterministic)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, clip.encode_frames(path.suffix.lower()))
    return clip.episode_return
