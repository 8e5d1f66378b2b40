"""Tables as plain text, which reads the same in a terminal, a log and an e-mail."""

from collections.abc import Sequence

from reports.summary import Summary
from silo_core.progress import printable

_TEXT_COLUMNS = 2


def render(summary: Summary) -> str:
    lines = [summary.title, summary.scope, "", *aligned(summary.header, summary.rows), "", *summary.notes]
    return printable("\n".join(lines).rstrip())


def aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if place < _TEXT_COLUMNS else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in [header, ["-" * width for width in widths], *rows]
    ]
