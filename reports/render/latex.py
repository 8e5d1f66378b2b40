"""LaTeX tables for a paper. They need no package, fit the width of the text, and escape whatever a cell holds."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from reports.tables import one_line

_FIRST_COLUMN = 0.3
"""The first column's share of the width. The other columns share the rest equally."""
_MOST_LINES = 45
"""The most lines in one table, so that it fits on a page."""
_UNBROKEN_LETTERS = 16
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")
_ESCAPES = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*-`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "ß": r"\ss{}",
}


@dataclass(frozen=True)
class LatexRow:
    """One row of a table."""

    cells: list[str]
    remark: str = ""
    """A text in smaller letters below the row."""
    bold: int | None = None
    """The index of the cell to print in bold."""

    @property
    def lines(self) -> int:
        """About how many lines the row takes. A long name wraps, and so does an interval after a standard deviation."""
        wraps = len(self.cells[0]) > _UNBROKEN_LETTERS or any("±" in cell for cell in self.cells)
        return (2 if wraps else 1) + (1 if self.remark else 0)


@dataclass(frozen=True)
class Group:
    """Rows under a common heading."""

    heading: str
    rows: list[LatexRow]


def latex_tables(header: list[str], groups: Sequence[Group], caption: str, label: str) -> str:
    """Return one `table` environment, or several with numbered labels if the rows do not fit on a page."""
    pages: list[list[Group]] = [[]]
    lines = 0
    for group in groups:
        for place, row in enumerate(group.rows):
            if lines + row.lines > _MOST_LINES:
                pages.append([])
                lines = 0
            if place == 0 or not pages[-1]:
                pages[-1].append(Group(group.heading, []))
                lines += 1
            pages[-1][-1].rows.append(row)
            lines += row.lines
    label = re.sub(r"[^A-Za-z0-9:]+", "-", label)
    labels = [label, *(f"{label}-{number}" for number in range(2, len(pages) + 1))]
    return "\n".join(_table(header, page, caption, name) for page, name in zip(pages, labels, strict=True))


def _table(header: list[str], groups: Sequence[Group], caption: str, label: str) -> str:
    shares = [_FIRST_COLUMN, *[(1 - _FIRST_COLUMN) / (len(header) - 1)] * (len(header) - 1)]
    columns = "@{}".join(rf"p{{{share - 0.001:.3f}\linewidth}}" for share in shares)
    lines = [r"\begin{table}", r"\centering", r"\footnotesize", rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\hline"]
    lines.append(_line(header, None))
    for group in groups:
        lines += [r"\hline", _across(rf"\textit{{{text(group.heading)}}}", len(header))]
        for row in group.rows:
            lines.append(_line(row.cells, row.bold))
            if row.remark:
                lines.append(_across(rf"\scriptsize\quad {text(row.remark)}", len(header)))
    lines += [r"\hline", r"\end{tabular}", rf"\caption{{{text(caption)}}}", rf"\label{{{label}}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _line(cells: Sequence[str], bold: int | None) -> str:
    """Return one row. Its first cell is a name. The others are figures, whose interval may move to a second line."""
    written = []
    for place, cell in enumerate(cells):
        figure, bracket, interval = cell.partition(" [") if place else (cell, "", "")
        shown = rf"\textbf{{{text(figure)}}}" if place == bold else text(figure)
        if bracket:
            shown += rf" \mbox{{{text('[' + interval)}}}"
        written.append((r"\raggedleft " if place else r"\raggedright ") + shown)
    return " & ".join(written) + r" \tabularnewline"


def _across(content: str, columns: int) -> str:
    return rf"\multicolumn{{{columns}}}{{@{{}}p{{0.99\linewidth}}@{{}}}}{{\raggedright {content}}} \tabularnewline"


def text(plain: str) -> str:
    """Escape a text for LaTeX. A long word may break anywhere, or it would run into the next column."""
    words = []
    for word in one_line(plain).split(" "):
        separator = r"\allowbreak{}" if len(word) > _UNBROKEN_LETTERS else ""
        words.append(separator.join(map(_letter, word)))
    # Only hyphens in a row need braces, which stop LaTeX from joining them into a dash.
    return re.sub(r"(?<!\{-\})\{-\}(?!\{-\})", "-", " ".join(words))


def _letter(letter: str) -> str:
    """Escape one character. Plain LaTeX has only Latin letters with common accents, so others become code points."""
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if letter in _ESCAPES:
        return _ESCAPES[letter]
    if base.isascii() and set(accents) <= _ACCENTS and ord(letter) < 0x180:
        return letter
    return rf"\textless{{}}U+{ord(letter):04X}\textgreater{{}}\allowbreak{{}}"
