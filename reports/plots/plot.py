"""What every plot shares: its style, fallback fonts, its alt text, the label on synthetic data, and how it is saved."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from reports.tables import one_line, spreadsheet_safe_csv
from reports.units import PERCENT, Units
from silo_core.storage.files import atomic, write_text

_OWN_FONT = "DejaVu Sans"
# Okabe and Ito's palette, which colour-blind readers can tell apart. No plot relies on colour alone.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vPX<>"
_LEVELS = {
    "local": ("#009E73", "o"),
    "federated-dp": ("#56B4E9", "D"),
    "federated": ("#0072B2", "s"),
    "pooled": ("#E69F00", "^"),
    "remote": ("#D55E00", "v"),
}
WIDTH, NARROW = 6.2, 4.4
"""The widths of figures in inches. The letters of a narrow one can be read on a phone without scrolling."""
_LEAST_LETTER_PIXELS = 10
KINDS = ("pdf", "png", "csv")
_STYLE: Any = {
    "font.size": 10.5,
    "axes.titlesize": 10.5,
    "text.parse_math": False,  # a $ in a label stays a $
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",  # the browser has letters that Matplotlib's font lacks
    "svg.hashsalt": "silobench",
}


def cover(figure: Figure) -> str:
    """Give each text in the figure fallback fonts that have its letters. Return the letters that no font has."""
    missing: set[str] = set()
    for text in figure.findobj(Text):
        letters = sorted(letter for letter in set(text.get_text()) if letter.isprintable() and not letter.isascii())
        families = [_family_with(letter) for letter in letters]
        missing.update(letter for letter, family in zip(letters, families, strict=True) if family is None)
        if others := [family for family in dict.fromkeys(families) if family and family != _OWN_FONT]:
            text.set_fontfamily([*text.get_fontfamily(), *others])
    return "".join(sorted(missing))


@cache
def _family_with(letter: str) -> str | None:
    # "Last Resort" has every letter, as a box that only tells its script.
    installed = {font.name for font in font_manager.fontManager.ttflist if not font.name.startswith("Last Resort")}
    for family in [_OWN_FONT, *sorted(installed)]:
        if ord(letter) in _letters_of(family):
            return family
    return None


@cache
def _letters_of(family: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    except (OSError, RuntimeError):  # a font that was removed, or that has only bitmaps
        return frozenset()
    return frozenset(font.get_charmap())


@dataclass(frozen=True)
class Plot:
    """A finished plot, with its words and the numbers that it shows."""

    name: str
    """The name of its files in `figures/`, made of letters, digits and hyphens."""
    title: str
    caption: str
    figure: Figure
    numbers: pd.DataFrame
    finding: str = ""
    """A sentence on what the plot shows in this run, for its alt text."""


@dataclass(frozen=True)
class Saved:
    """What a page needs to show a plot that was saved."""

    name: str
    """The name of its files, without a suffix."""
    address: str
    """The picture as an SVG data URL. A browser draws its letters with the browser's own fonts."""
    missing_letters: str
    """The letters that no installed font has. The PDF and PNG show boxes for them."""
    points: int
    """Its width."""
    least_pixels: int
    """The least width at which its smallest letters can be read. On a narrower screen the plot scrolls."""


@contextmanager
def styled() -> Iterator[None]:
    """Apply Silobench's Matplotlib style. Draw and save plots inside this context."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # `write_page` reports them once
        yield


def canvas(height: float, width: float = WIDTH) -> tuple[Figure, Axes]:
    """Return a figure of this size in inches, and its single axes."""
    figure, (axes,) = panels(height, 1, 1, width=width)
    return figure, axes


def panels(
    height: float, rows: int, columns: int, share_y: bool = False, width: float = WIDTH
) -> tuple[Figure, list[Axes]]:
    """Return a figure of this size in inches, and its grid of axes as a list."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)


def look(privacy: str) -> tuple[str, str]:
    """Return the colour and the marker of a privacy level."""
    return _LEVELS.get(privacy, ("#777777", "X"))


def short(label: str, most: int = 24) -> str:
    """Return the label on one line, with its middle cut out if it has more than `most` characters."""
    text = one_line(label).translate({0xFFFE: None, 0xFFFF: None})
    return text if len(text) <= most else f"{text[: most - 9]}…{text[-8:]}"


def short_and_distinct(labels: Sequence[str], most: int) -> list[str]:
    """Shorten the labels. Those that would then look the same get their position in the list as well."""
    shortened = [short(label, most) for label in labels]
    uses = Counter(shortened)
    return [text if uses[text] == 1 else f"{text} #{place}" for place, text in enumerate(shortened, 1)]


def named_columns(numbers: pd.DataFrame, name: str) -> pd.DataFrame:
    """Rename the columns `score`, `ci95_low` and `ci95_high` after the measure that they hold."""
    return numbers.rename(columns={"score": name, "ci95_low": f"{name}_ci95_low", "ci95_high": f"{name}_ci95_high"})


def save(plot: Plot, folder: Path | None, synthetic: bool, prefix: str = "") -> Saved:
    """Render the plot for a page. If `folder` is given, also write its PDF, PNG and CSV there."""
    figure = plot.figure
    picture = io.BytesIO()
    if synthetic:
        figure.suptitle("Synthetic demo data", color="#B3400A", fontsize=12)
    missing = cover(figure)
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    if folder is not None:
        figure.set_layout_engine("none")  # laying out takes longer than drawing
        for kind, metadata in {"pdf": {"CreationDate": None}, "png": {}}.items():
            with atomic(folder / f"{prefix}{plot.name}.{kind}") as temporary:
                figure.savefig(temporary, format=kind, dpi=160, metadata=metadata)
        write_text(folder / f"{prefix}{plot.name}.csv", spreadsheet_safe_csv(plot.numbers, synthetic))
    address = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    points = 72 * figure.get_figwidth()
    smallest = min(float(text.get_fontsize()) for text in figure.findobj(Text) if text.get_text())
    least_pixels = round(points * _LEAST_LETTER_PIXELS / smallest)
    return Saved(prefix + plot.name, address, missing if folder else "", round(points), least_pixels)


def extremes(what: str, values: Mapping[str, float], sign: str = "", units: Units = PERCENT) -> str:
    """Return a sentence that names the highest and the lowest of some scores."""
    high, low = max(values, key=values.__getitem__), min(values, key=values.__getitem__)
    first = f"{what[0].upper()}{what[1:]}"
    highest, lowest = units.number(values[high], sign), units.number(values[low], sign)
    if len(values) == 1:
        return f"{first} is {highest} for {high}."
    return f"{first} is highest for {high}, at {highest}, and lowest for {low}, at {lowest}."
