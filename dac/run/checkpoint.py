"""The checkpoint file: tensors and built-in types only, with a format version and a checksum."""

import hashlib
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dac.config.record import RunRecord
from dac.errors import UsageError
from dac.files import write_atomically
from dac.run.migration import CHECKPOINT_FORMAT, migrate_checkpoint


def save_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    """Write `state` atomically. Its NumPy arrays are stored, and later loaded, as tensors."""
    storable = _to_storable(state)
    buffer = io.BytesIO()
    torch.save({"format": CHECKPOINT_FORMAT, "checksum": compute_checksum(storable)} | storable, buffer)
    write_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Return the state in the current format, with its settings as the RunRecord "record"."""
    state, version = read_state(path)
    if "config" not in state:
        raise UsageError(f"{path} is not a dac checkpoint")
    return migrate_checkpoint(state, version) | {"record": RunRecord.from_dict(state["config"], path)}


def read_state(path: Path) -> tuple[dict[str, Any], int]:
    """Return the verified state that `save_checkpoint` wrote, and its format version."""
    if not path.is_file():
        raise UsageError(f"there is no checkpoint at {path}")
    try:
        with warnings.catch_warnings(action="ignore"):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except Exception:
        raise UsageError(f"{path} is truncated, corrupted or not a dac checkpoint") from None
    if not isinstance(state, dict) or not isinstance(state.get("format"), int):
        raise UsageError(f"{path} is not a dac checkpoint")
    version, checksum = state.pop("format"), state.pop("checksum", None)
    if version > CHECKPOINT_FORMAT:
        raise UsageError(f"{path} has format {version}, newer than this dac reads ({CHECKPOINT_FORMAT}): upgrade dac")
    if checksum != compute_checksum(state):
        raise UsageError(f"{path} is corrupted: its checksum does not match")
    return state, version


def compute_checksum(state: Any) -> str:
    digest = hashlib.sha256()

    def add_value(value: Any) -> None:
        if isinstance(value, dict | list):
            digest.update(repr(list(value) if isinstance(value, dict) else len(value)).encode())
            for item in value.values() if isinstance(value, dict) else value:
                add_value(item)
        elif isinstance(value, torch.Tensor):
            digest.update(f"{value.dtype}{list(value.shape)}".encode())
            if value.numel():  # an empty array from NumPy has stride 0, which `view` refuses
                digest.update(value.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes())
        else:
            digest.update(repr(value).encode())

    add_value(state)
    return digest.hexdigest()


def _to_storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _to_storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_storable(item) for item in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    return value.item() if isinstance(value, np.generic) else value
