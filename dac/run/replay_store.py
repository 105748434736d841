"""Stores a replay buffer as chunks, each of which holds the slots written since the previous checkpoint.

A chunk is written before the checkpoint that lists it, and deleted after the checkpoint that no longer does. So the
last checkpoint's chunks are complete at every moment.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from dac.data.replay import ReplayBuffer
from dac.errors import UsageError
from dac.run.checkpoint import read_state, save_checkpoint

_CHUNK_NAME = re.compile(r"\.?chunk-\d+\.pt(\.partial)?")


class ReplayStore:
    """Loads `chunks`, the result of an earlier `save_chunk`, from `directory` into `replay`."""

    def __init__(self, directory: Path, replay: ReplayBuffer, chunks: list[dict[str, Any]]) -> None:
        self._directory, self._replay, self._chunks = directory, replay, chunks
        for chunk in chunks:
            if not (path := directory / chunk["name"]).is_file():
                raise UsageError(f"{path} is missing, so the run cannot continue: restore it, or choose another out")
            replay.import_slots(read_state(path)[0])

    def save_chunk(self) -> list[dict[str, Any]]:
        """Write the new slots, and return the chunks that together restore the buffer."""
        cursors = self._replay.cursors
        saved_cursors = self._chunks[-1]["cursors"] if self._chunks else torch.zeros_like(cursors)
        if not cursors.equal(saved_cursors):
            name = f"chunk-{int(cursors.sum()):012d}.pt"
            self._directory.mkdir(exist_ok=True)
            save_checkpoint(self._directory / name, self._replay.export_slots(saved_cursors))
            oldest_positions = cursors - self._replay.ring_size
            current_chunks = [chunk for chunk in self._chunks if (chunk["cursors"] > oldest_positions).any()]
            self._chunks = [*current_chunks, {"name": name, "cursors": cursors}]
        return self._chunks

    def delete_other_chunks(self, chunks: list[dict[str, Any]]) -> None:
        names = {chunk["name"] for chunk in chunks}
        for path in self._directory.glob("*"):
            if _CHUNK_NAME.fullmatch(path.name) and path.name not in names:
                path.unlink()
        with suppress(OSError):  # unless it is empty
            self._directory.rmdir()
