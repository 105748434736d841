"""The style of figures. The colours are distinguishable with any common colour blindness (Okabe & Ito 2008)."""

from typing import Any

from matplotlib import font_manager

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
LINE_STYLES = ("-", "--", ":", "-.")

PAPER_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "savefig.dpi": 150,
    "text.parse_math": False,  # a label with a dollar sign is literal text
}


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def get_line_style(index: int) -> Any:
    return LINE_STYLES[index // len(COLORS) % len(LINE_STYLES)]


def select_fonts(text: str) -> tuple[list[str], str]:
    """Return a font fallback list that covers `text`, and the characters that no installed font has."""
    families, missing = [], {character for character in text if character.isprintable()}
    # Last Resort, which matplotlib includes, has a placeholder box for every character.
    fonts = [font for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort")]
    for font in sorted(
        fonts, key=lambda font: (font.name != "DejaVu Sans", font.style != "normal", font.weight != 400)
    ):
        if not missing:
            break
        face = font_manager.get_font(font.fname)
        if covered := {character for character in missing if face.get_char_index(ord(character))}:
            families.append(font.name)
            missing -= covered
    return families, "".join(sorted(missing))
