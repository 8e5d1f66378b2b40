"""A method's table: the options under one name, in a TOML file or from `--set`.

Its key `method` says what runs under that name, so `five.method=few-shot` runs `few-shot` as `five`. That is a variant.
"""

from collections.abc import Mapping
from typing import Any

from benchmarks import catalog
from silo_core.options import is_on

Table = Mapping[str, Any]


def method_table(source: str, options: Table) -> dict[str, Any]:
    """Return the table that `run.toml` has for a method with these options."""
    return {"method": source} | {name: value for name, value in options.items() if name != "method"}


def split(name: str, table: Table) -> tuple[str, dict[str, Any]]:
    """Return the name or import path of the method that runs under `name`, and the options that it is given."""
    table = _with_wraps(name, table)
    return str(table.pop("method", name)), table


def merged(listed: Mapping[str, Table], file: Mapping[str, Table], flags: Mapping[str, Table]) -> dict[str, Table]:
    """Return the table of each name: that of a variant which the task lists, changed by the file and then the flags."""
    tables: dict[str, Table] = {}
    for name in listed.keys() | file.keys() | flags.keys():
        stored, changes = _with_wraps(name, file.get(name, {})), _with_wraps(name, flags.get(name, {}))
        if changes.get("wraps", stored.get("wraps")) != stored.get("wraps"):  # they were for another inner method
            stored.pop("method_options", None)
        table = stored | changes
        is_listed_variant = name not in catalog.methods() and "method" not in table
        usual = dict(listed.get(name, {})) if is_listed_variant else {}
        if is_on(table.get("secure")):  # the listed cohort would count as the user's choice, and may be too small
            usual.pop("cohort", None)
        tables[name] = usual | table
    return tables


def _with_wraps(name: str, table: Table) -> dict[str, Any]:
    """Return the table with `adapted.method=NAME` read as `adapted.wraps=NAME`, which is all that it can mean."""
    is_wrapper = name in catalog.methods() and "wraps" in catalog.methods()[name].options.model_fields
    return {"wraps" if is_wrapper and key == "method" and value != name else key: value for key, value in table.items()}
