"""Conversion between settings' values and the built-in types that YAML and checkpoints store."""

import copyreg
import hashlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from dac.errors import UsageError, get_first_line

type Plugin = str | Callable[..., Any]  # a user's callable, or its name as "module:attribute"

SCALAR_TYPES = (type(None), bool, int, float, str)
MAX_FINGERPRINT_DEPTH = 30
_TYPE_TAG = "__dac_type__"


def import_plugin(plugin: Plugin) -> Any:
    """Return `plugin` if it is callable, and otherwise import the "module:attribute" that it names."""
    if callable(plugin):
        return plugin
    try:
        return pkgutil.resolve_name(plugin)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot import '{plugin}' as module:name: {get_first_line(error)}") from None


def to_builtin_types(value: Any) -> Any:
    """Convert `value` to scalars, lists and dictionaries.

    An importable function or class becomes "module:name". Any other object becomes "module:name#fingerprint".
    """
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, Mapping):
        return {_to_scalar(key): to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_builtin_types(item) for item in value]
    if isinstance(value, partial):
        return f"{to_builtin_types(value.func)}({to_builtin_types(value.args)}, {to_builtin_types(value.keywords)})"
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return to_builtin_types(value.tolist())
    name = _get_qualified_name(value)
    return name if _is_importable(value) else f"{name}#{compute_fingerprint(value)}"


def remove_fingerprints(text: str) -> str:
    return re.sub(r"#[0-9a-f]{8}\b", "", text)


def is_schedule(value: Any) -> bool:
    """Return whether `value` is a validated `dac.schedules.Schedule`."""
    return isinstance(value, dict) and value.keys() == {"start", "end", "shape"}


def flatten_keys(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested dictionaries as one with dotted keys, with `<key>` for a non-string. A schedule is one value."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        path = f"{prefix}{key}" if isinstance(key, str) else f"{prefix}<{key}>"
        is_group = isinstance(value, Mapping) and not is_schedule(value)
        flat |= flatten_keys(value, f"{path}.") if is_group else {path: value}
    return flat


def merge_settings(base: Any, overrides: Any) -> Any:
    """Return `base` with `overrides`, where dictionaries are merged at every depth."""
    if isinstance(base, dict) and isinstance(overrides, dict):
        return base | {key: merge_settings(base.get(key), value) for key, value in overrides.items()}
    return overrides


def compute_fingerprint(value: Any) -> str:
    """Return 8 hexadecimal digits that depend on the content of `value`, and are equal in every process."""
    return _compute_digest(value, ())[:8]


def encode_arguments(value: Any) -> Any:
    """Convert environment arguments to built-in types from which `decode_arguments` restores their types."""
    if type(value) in SCALAR_TYPES:
        return value
    if type(value) is list:
        return [encode_arguments(item) for item in value]
    if type(value) is dict and all(type(key) in SCALAR_TYPES for key in value):
        return {key: encode_arguments(item) for key, item in value.items()}
    if type(value) in (dict, tuple, set, frozenset):
        items = value.items() if type(value) is dict else value
        return {_TYPE_TAG: type(value).__name__, "value": [encode_arguments(item) for item in items]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {_TYPE_TAG: kind, "value": value.tolist(), "dtype": value.dtype.str, "shape": list(value.shape)}
    return {_TYPE_TAG: "path" if isinstance(value, PurePath) else "object", "value": to_builtin_types(value)}


def decode_arguments(value: Any) -> Any:
    """Invert `encode_arguments`. Raises UsageError for an object of which only the name was stored."""
    if isinstance(value, list):
        return [decode_arguments(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get(_TYPE_TAG):
        case None:
            return {key: decode_arguments(item) for key, item in value.items()}
        case "array" | "scalar" as kind:
            array = np.array(value["value"], value["dtype"]).reshape(value["shape"])
            return array if kind == "array" else array[()]
        case "path":
            return Path(value["value"])
        case "object":
            raise UsageError(f"it was the Python object {value['value']}, which a checkpoint does not store")
        case kind:
            containers: dict[str, Any] = {"dict": dict, "tuple": tuple, "set": set, "frozenset": frozenset}
            return containers[kind](decode_arguments(value["value"]))


def _to_scalar(key: Any) -> Any:
    converted = to_builtin_types(key)
    return converted if type(converted) in SCALAR_TYPES else repr(converted)


def _get_qualified_name(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"


def _is_importable(value: Any) -> bool:
    is_bound = not isinstance(getattr(value, "__self__", None), ModuleType | type | None)
    return hasattr(value, "__qualname__") and "<" not in value.__qualname__ and not is_bound


def _compute_digest(value: Any, ancestor_ids: tuple[int, ...]) -> str:
    if id(value) in ancestor_ids or len(ancestor_ids) > MAX_FINGERPRINT_DEPTH:
        return ""
    if isinstance(value, np.ndarray) and value.dtype != object:
        description = f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif type(value) in (*SCALAR_TYPES, bytes, complex):
        description = repr(value)
    else:
        digests = [_compute_digest(part, (*ancestor_ids, id(value))) for part in _get_components(value)]
        is_unordered = isinstance(value, Mapping | set | frozenset)
        description = f"{_get_qualified_name(value)}{sorted(digests) if is_unordered else digests}"
    return hashlib.sha256(description.encode(errors="backslashreplace")).hexdigest()


def _get_components(value: Any) -> list[Any]:
    """Return the values that determine the behaviour of `value`."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, ModuleType):
        return [value.__name__]
    if _is_importable(value):
        return []
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, type):
        return [value.__bases__, {name: item for name, item in vars(value).items() if _is_class_content(name, item)}]
    if inspect.isfunction(value):
        captured = inspect.getclosurevars(value)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, captured.nonlocals, captured.globals]
    if hasattr(value, "tolist"):
        return [value.tolist()]
    with suppress(Exception):  # an unpicklable object, such as a lock, is identified by its class alone
        reduction: Any = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(4))(value)
        return [list(part) if hasattr(part, "__next__") else part for part in reduction]
    return []


def _is_class_content(name: str, attribute: Any) -> bool:
    return inspect.isfunction(attribute) or not name.startswith("_")
