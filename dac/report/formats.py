"""Formats tables for a terminal, and as Markdown, LaTeX and CSV. Labels are escaped for each."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import Any

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from dac.report.statistics import Estimate
from dac.report.tables import Row

# In the default font encoding | is a dash, and after a row's \\ a [ or a * would be parsed as its argument.
_LATEX_ESCAPES = str.maketrans({"|": r"\textbar{}", "[": "{[}", "*": "{*}"})


def format_rows(rows: Sequence[Row], style: str) -> str:
    columns = [column for column in _get_columns(rows) if column != "env"]
    headers = [column.replace("_", " ") for column in columns]
    return format_grid([headers, *([row.get(column, "") for column in columns] for row in rows)], style)


def format_grid(grid: Sequence[Sequence[Any]], style: str) -> str:
    """The first row is the header. `style` is "simple" (for a terminal), "github" or "latex_booktabs"."""
    escape = {"github": _escape_markdown, "latex_booktabs": _escape_latex}.get(style, lambda text: text)
    headers, *cells = [[escape(_format_cell(cell)) for cell in row] for row in grid]
    if style != "latex_booktabs":
        return tabulate(cells, headers, style, disable_numparse=True) + "\n"
    text = tabulate(cells, headers, "latex_raw", disable_numparse=True) + "\n"
    for rule in "top", "mid", "bottom":
        text = text.replace("\\hline\n", f"\\{rule}rule\n", 1)
    return text


def format_csv(rows: Sequence[Row]) -> str:
    flat_rows: list[Row] = []
    for row in rows:
        flat_rows.append({})
        for column, value in row.items():
            if isinstance(value, Estimate):
                numbers = ["" if math.isnan(number) else float(number) for number in value]
                flat_rows[-1] |= dict(zip((column, f"{column}_low", f"{column}_high"), numbers, strict=True))
            elif isinstance(value, int | float):
                flat_rows[-1][column] = value
            else:  # a spreadsheet would evaluate a label that starts like a formula
                flat_rows[-1][column] = re.sub(r"^(?=[=+\-@])", "'", _format_cell(value))
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, _get_columns(flat_rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat_rows)
    return buffer.getvalue()


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|$&~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    """A character that has no LaTeX command, such as a CJK one, is written as its code point."""
    return "".join(
        _LATEX_ESCAPES.get(ord(character))
        or (character if character.isascii() and character.isalnum() else _encode_latex_character(character))
        for character in text
    )


def _encode_latex_character(character: str) -> str:
    return unicode_to_latex(character, unknown_char_policy="unihex", unknown_char_warning=False)


def _get_columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(f"{share:.2f}" for share in value)
    if isinstance(value, float):
        return f"{value:g}"
    if not isinstance(value, Estimate):
        return "".join(character if character.isprintable() else " " for character in str(value))
    if math.isnan(value.value):
        return "-"
    digits = 0 if abs(value.value) >= 100 else 1 if abs(value.value) >= 10 else 2
    mean, low, high = (f"{number:.{digits}f}" for number in value)
    return mean if math.isnan(value.low) else f"{mean} [{low}, {high}]"
