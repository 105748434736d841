"""TensorBoard events, written in the calling thread so that a full disk raises an ordinary error."""

import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams

from dac.files import write_atomically
from dac.serialization import flatten_keys

# TensorBoard keeps a tag's first value. So each attempt replaces this file, whose name sorts before the others.
HPARAMS_FILE_NAME = "events.out.tfevents.0.hparams"
ATTEMPT_FILE_PATTERN = "events.out.tfevents.*.[0-9][0-9][0-9][0-9][0-9]"


class TensorBoardWriter:
    """One attempt's event file. TensorBoard hides what earlier attempts logged from `first_step` on."""

    def __init__(self, directory: Path, settings: Mapping[str, Any], first_step: int) -> None:
        _write_hparams(directory / HPARAMS_FILE_NAME, settings)
        attempt = len(list(directory.glob(ATTEMPT_FILE_PATTERN)))
        self._writer = RecordWriter((directory / f"events.out.tfevents.{int(time.time())}.{attempt:05d}").open("wb"))
        _write_event(self._writer, file_version="brain.Event:2")
        _write_event(self._writer, step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        _write_event(self._writer, step=step, summary=Summary(value=values))

    def add_image(self, step: int, tag: str, image_file: bytes) -> None:
        width, height = Image.open(io.BytesIO(image_file)).size
        image = Summary.Image(width=width, height=height, colorspace=4, encoded_image_string=image_file)
        _write_event(self._writer, step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def close(self) -> None:
        self._writer.close()


def _write_hparams(path: Path, settings: Mapping[str, Any]) -> None:
    """There is no experiment summary: with one, HParams shows one run's columns instead of the union of all runs'."""
    values = {key: v if isinstance(v, int | float) else str(v) for key, v in flatten_keys(settings).items()}
    _, session_start, _ = hparams(values, {})
    buffer = io.BytesIO()
    writer = RecordWriter(buffer)
    _write_event(writer, file_version="brain.Event:2")
    _write_event(writer, step=-1, summary=session_start)  # an attempt that starts at step 0 must not hide it
    write_atomically(path, buffer.getvalue())


def _write_event(writer: RecordWriter, **fields: Any) -> None:
    writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
    writer.flush()
