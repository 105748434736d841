"""`dac report`: from run directories to a directory of figures and tables."""

import io
import warnings
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path

import matplotlib
import numpy as np

from dac.errors import UsageError
from dac.files import check_writable
from dac.report import tables
from dac.report.aggregate import Aggregate
from dac.report.discovery import find_runs
from dac.report.figures import CURVE_LABELS, plot_learning_curves, plot_option_usage
from dac.report.formats import format_csv, format_grid, format_rows
from dac.report.groups import Group, group_runs
from dac.report.output import replace_report_files
from dac.style import PAPER_STYLE, select_fonts

TITLES = {
    "returns": "Returns: means over n runs, with 95% confidence intervals",
    "success": "Success rates in training",
    "evaluation": "The last evaluation of each task",
    "iqm": "Interquartile means across problems, of each last task's normalised return",
    "iqm_scales": "The returns that are normalised to 0 (low) and 1 (high)",
    "improvement": "The probability that a run of one method has a higher final return than a run of the other",
    "options": "Options, in each task's last tenth",
    "diverged": "Episodes that ended because their simulation diverged",
    "time": "Wall time of one job, with set-up and compiling",
}
STYLES = {".md": "github", ".tex": "latex_booktabs"}
MANIFEST_NAME = ".dac-report.json"
MAX_PANELS, MAX_BARS = 36, 100


def write_report(directories: Iterable[Path], output_directory: Path, method_keys: Sequence[str] = ()) -> str:
    """Write the report on the runs under `directories`, and return its text for the terminal."""
    check_writable(output_directory)
    runs, exclusions = find_runs(directories)
    notes = [f"Left out {directory}: {reason}" for directory, reason in exclusions.items()]
    if not runs:
        raise UsageError("\n".join(["there is no finished run in those directories", *notes]))
    notes += [f"Incomplete {run.directory}: {note}" for run in runs for note in run.notes]
    groups = group_runs(runs, method_keys)
    rows = {"returns": tables.make_return_rows(groups)}
    rows["success"] = tables.make_score_rows(groups, ["final_success", "mean_success"])
    rows["evaluation"] = tables.make_score_rows(groups, ["eval_return", "eval_success"])
    rows |= (aggregate := Aggregate(groups)).make_tables()
    rows["options"], rows["diverged"] = tables.make_option_rows(groups), tables.make_divergence_rows(groups)
    rows["time"] = tables.make_time_rows(groups)
    rows = {name: table for name, table in rows.items() if table}

    texts = {"left_out.txt": "".join(f"{note}\n" for note in notes)} if notes else {}
    texts |= {f"{name}.csv": format_csv(table) for name, table in rows.items()}
    for suffix, style in STYLES.items():
        texts |= {name + suffix: format_rows(table, style) for name, table in rows.items()}
        if 1 < len({group.problem for group in groups}) <= MAX_PANELS:
            texts[f"overview{suffix}"] = format_grid(tables.make_overview(rows["returns"], rows["time"]), style)
    fonts, missing_characters = select_fonts("".join(group.problem + group.method for group in groups))
    if missing_characters:
        notes.append(f"No installed font has {missing_characters[:20]}: install one, such as Noto, for the figures")
    with matplotlib.rc_context(PAPER_STYLE | {"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        images = _render_figures(groups, aggregate, rows.get("options", []))
    contents = {name: text.encode(errors="replace") for name, text in texts.items()} | images
    notes += replace_report_files(output_directory, contents, MANIFEST_NAME)
    sections = [f"{TITLES[name]}\n{format_rows(table, 'simple')}" for name, table in rows.items()]
    return "\n".join([*sections, *notes, f"Wrote {output_directory}"])


def _render_figures(
    groups: Sequence[Group], aggregate: Aggregate, option_rows: Sequence[tables.Row]
) -> dict[str, bytes]:
    figures = {"aggregate": aggregate.plot()} if aggregate.is_comparable else {}
    for name in CURVE_LABELS:
        measured = (g for g in groups if name == "return" or any(np.isfinite(run.curves[name]).any() for run in g.runs))
        stem = "curves" if name == "return" else f"curves_{name}"
        for page, problems in enumerate(batched(dict.fromkeys(g.problem for g in measured), MAX_PANELS, strict=False)):
            figures[f"{stem}{page or ''}"] = plot_learning_curves([g for g in groups if g.problem in problems], name)
    if 0 < len(option_rows) <= MAX_BARS:
        figures["options"] = plot_option_usage(option_rows)
    images = {}
    for name, figure in figures.items():
        for image_format in "png", "pdf":
            figure.savefig(buffer := io.BytesIO(), format=image_format)
            images[f"{name}.{image_format}"] = buffer.getvalue()
    return images
