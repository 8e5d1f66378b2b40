"""Rewrites the tables that a Markdown page has between the lines `<!-- NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perf.results.figures import Runs, Unfinished
from silo_core.errors import InputError
from silo_core.storage.files import write_text


@dataclass(frozen=True)
class Table:
    """A table's header, and for each row its first cell and the function that measures the others."""

    header: Sequence[str]
    rows: Mapping[str, Callable[[Runs], Sequence[object]]]


def write(page: Path, tables: Mapping[str, Table], folder: Path) -> list[str]:
    """Write the tables into the page from the jobs in `folder`, and return why some rows could not be measured.

    Such a row keeps the text that the page has for its first cell. So does one whose job has not finished.
    """
    text, errors = page.read_text(encoding="utf-8"), []
    for name, table in tables.items():
        block = re.search(rf"^<!-- {re.escape(name)} -->\n(.*?)^<!-- end -->$", text, re.MULTILINE | re.DOTALL)
        if not block:
            raise InputError(f"{page} lacks the lines <!-- {name} --> and <!-- end -->, between which a table goes.")
        earlier = {line.split("|")[1].strip(): line for line in block[1].splitlines() if line.startswith("|")}
        lines = [_line(table.header), "|---" * len(table.header) + "|"]
        for first, measure in table.rows.items():
            line = earlier.get(first, _line([first, "not measured", *[""] * (len(table.header) - 2)]))
            try:
                line = _line([first, *measure(Runs(folder))])
            except Unfinished:
                pass
            except (InputError, KeyError, OSError) as error:  # a KeyError names a method that the run lacks
                errors.append(f"{page.name} keeps its row {first!r}: {type(error).__name__}: {error}")
            lines.append(line)
        text = text[: block.start(1)] + "\n" + "\n".join(lines) + "\n\n" + text[block.end(1) :]
    write_text(page, text)
    return errors


def _line(cells: Sequence[object]) -> str:
    return "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in cells)
