"""A table of texts, and its forms for other documents. Whatever a cell holds stays text in each."""

import re
from dataclasses import dataclass

import pandas as pd

from silo_core.progress import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*-`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """So many columns on the left hold words. The others hold numbers."""
    caption: str = ""


def markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(_markdown_text, cells)) + " |"

    rule = "|" + "".join("---|" if place < table.text_columns else "---:|" for place in range(len(table.header)))
    caption = ["", _markdown_text(table.caption)] * bool(table.caption)
    return "\n".join([line(table.header), rule, *map(line, table.rows), *caption]) + "\n"


def latex(table: Table) -> str:
    """It needs no package."""

    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex_text, cells)) + r" \\"

    columns = ("l" * table.text_columns).ljust(len(table.header), "r")
    lines = [
        r"\begin{table}",
        r"\centering",
        r"\small",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        line(table.header),
    ]
    lines += [r"\hline", *map(line, table.rows), r"\hline", r"\end{tabular}"]
    return "\n".join([*lines, rf"\caption{{{_latex_text(table.caption)}}}", r"\end{table}"]) + "\n"


def spreadsheet_safe_csv(table: pd.DataFrame, synthetic: bool) -> str:
    """A spreadsheet would run a text that starts like a formula."""

    def as_text(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value

    table = table.round(8).assign(**{"data": "synthetic"} if synthetic else {})
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].map(as_text)
    return str(table.rename(columns=as_text).to_csv(index=False, lineterminator="\n"))


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _markdown_text(text: str) -> str:
    """A bracket makes a link only before a parenthesis, and an underscore inside a word is no emphasis."""
    return re.sub(r"[\\`*<>|&~$]|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex_text(text: str) -> str:
    return re.sub(r"(?<!\{-\})\{-\}(?!\{-\})", "-", "".join(_LATEX.get(sign, sign) for sign in _one_line(text)))
