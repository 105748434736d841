"""Reads the text of `env_kwargs.layout`."""

import os
from pathlib import Path

from dac.errors import UsageError

type LayoutSource = str | os.PathLike[str]

MAX_CHARACTERS = 1_000_000


def read_layout_text(source: LayoutSource) -> tuple[str, str]:
    """Return the text, and its name for error messages. `source` is a path, or the text if it contains a newline."""
    if isinstance(source, str) and "\n" in source:
        text, name = source, "env_kwargs.layout"
    elif isinstance(source, str | os.PathLike):
        try:
            with Path(source).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
                text, name = file.read(MAX_CHARACTERS + 1), os.fspath(source)
        except OSError as error:
            raise UsageError(f"cannot read the layout {source}: {error.strerror}") from None
    else:
        raise UsageError(f"env_kwargs.layout={source!r} is not valid: it should be a path")
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{name} is over {MAX_CHARACTERS:,} characters long, too long for a layout")
    return text, name
