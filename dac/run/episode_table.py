"""Reads episodes.csv, also after a spreadsheet has saved it with another delimiter, encoding or column order."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dac.data.progress import LINEAR_COLUMNS, SUCCESS_COLUMN, EpisodeTable
from dac.errors import UsageError


def read_episode_table(
    path: Path, columns: Sequence[str], allow_partial_row: bool = False
) -> tuple[EpisodeTable, bool]:
    """Return the numeric `columns` as float arrays, and whether the file holds anything besides `columns`.

    Args:
        path: The file. Lines above the header, and empty rows, are skipped.
        columns: The expected column names. Success and `info` columns may be absent or have empty cells: NaN.
        allow_partial_row: Whether to drop an invalid last line that has no newline, as SIGKILL can leave.
    """
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    header = re.search(r"""(?im)^.*?\b(?:step|task|env|return|length|run|episode)["' ]*([,;\t|]).*$""", text)
    if header is None:
        cause = (
            "is not UTF-8 text" if "\0" in text[:100] else f"has no header line with the columns {','.join(columns)}"
        )
        raise UsageError(f"{path} {cause}")
    delimiter, optional = header[1], [column for column in columns if column not in LINEAR_COLUMNS]
    names = [name.strip("' ") for name in next(csv.reader([header[0]], delimiter=delimiter))]
    names = [name if name in optional else name.lower() for name in names]
    numeric_columns = [column for column in columns if column != "env" and (column in names or column not in optional)]
    if missing := [column for column in numeric_columns if names.count(column) != 1]:
        raise UsageError(f"{path} must have exactly one column named {missing[0]!r}")
    indices, body = [names.index(column) for column in numeric_columns], text[header.end() + 1 :]
    if delimiter == ";":  # the spreadsheets that write this delimiter write decimal commas
        body = body.replace(",", ".")
    try:
        with warnings.catch_warnings(action="ignore"):  # for a file without episodes
            values = np.loadtxt(
                io.StringIO(body), delimiter=delimiter, quotechar='"', comments=None, usecols=indices, ndmin=2
            )
    except ValueError:
        first_line = text.count("\n", 0, header.end()) + 2
        empty_cells = {index: "nan" for index in indices if names[index] in optional}
        values = _parse_rows(path, body, delimiter, indices, empty_cells, first_line, allow_partial_row)
    has_other_content = bool(set(names) - {*columns, SUCCESS_COLUMN, ""} or text[: header.start()].strip())
    absent = {column: np.full(len(values), np.nan) for column in optional}
    return absent | dict(zip(numeric_columns, values.T, strict=True)), has_other_content


def _parse_rows(
    path: Path,
    body: str,
    delimiter: str,
    indices: list[int],
    empty_cells: dict[int, str],
    first_line: int,
    allow_partial_row: bool,
) -> np.ndarray:
    """The slow path, which skips empty rows and names the line of an error."""
    reader, rows = csv.reader(io.StringIO(body), delimiter=delimiter), []
    partial_line = body.count("\n") + 1 if allow_partial_row else None
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append([float(cells[index].strip() or empty_cells.get(index, "")) for index in indices])
    except (ValueError, IndexError, csv.Error) as error:
        if reader.line_num != partial_line:
            cause = "it has too few columns" if isinstance(error, IndexError) else str(error)[:80]
            raise UsageError(f"{path}, line {first_line + reader.line_num - 1}: {cause}") from None
    return np.array(rows).reshape(-1, len(indices))
