"""What every plot shares: its look, its mark on synthetic data, and its files."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from silo_core.files import atomic, write_text

# Okabe and Ito's palette, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
PRIVACY_COLOURS = {
    "local": "#009E73",
    "federated-dp": "#56B4E9",
    "federated": "#0072B2",
    "pooled": "#E69F00",
    "remote": "#D55E00",
}
STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # a $ in a label stays a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "silobench",
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    figure: Figure
    numbers: pd.DataFrame


def canvas(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, height), layout="constrained")
    return figure, figure.subplots()


def save(plot: Plot, folder: Path | None, synthetic: bool) -> str:
    """Write the PDF, PNG and CSV into `folder`, and return the picture as an address for a page."""
    if synthetic:
        plot.figure.suptitle("Synthetic demo data", color="#B3400A", fontweight="bold", fontsize=10)
    with matplotlib.rc_context(STYLE):
        if folder is not None:
            for kind, metadata in {"pdf": {"CreationDate": None}, "png": {}}.items():
                with atomic(folder / f"{plot.name}.{kind}") as temporary:
                    plot.figure.savefig(temporary, format=kind, dpi=160, metadata=metadata)
            write_text(folder / f"{plot.name}.csv", spreadsheet_safe_csv(plot.numbers, synthetic))
        picture = io.BytesIO()
        plot.figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def spreadsheet_safe_csv(table: pd.DataFrame, synthetic: bool) -> str:
    """A spreadsheet would run a text that starts like a formula."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    table = table.assign(data="synthetic") if synthetic else table
    return str(table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n"))
