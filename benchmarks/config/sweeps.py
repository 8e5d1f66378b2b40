"""`--sweep METHOD.OPTION=A,B,C`: replace a method by one variant for each value of an option."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.config.method_tables import Table, method_table, split
from silo_core.errors import InputError, quoted


@dataclass(frozen=True)
class AskedSweep:
    """The variants of one method that differ in one option."""

    method: str
    option: str
    variants: dict[str, str]
    """The option's value in each variant, by the variant's name."""

    @classmethod
    def parse(cls, text: str) -> "AskedSweep":
        """Return the sweep that a value of --sweep describes."""
        found = re.fullmatch(r"\s*([\w-]+)\.([\w-]+)\s*=(.*)", text, re.ASCII)
        values = list(dict.fromkeys(filter(None, map(str.strip, found[3].split(","))))) if found else []
        if not found or len(values) < 2:
            raise InputError(f"--sweep {quoted(text)} is not METHOD.OPTION=A,B,C, such as few-shot.shots=1,3,5.")
        method, option = found[1], found[2].replace("-", "_")
        # A name may have 60 letters, digits, - and _. Of a path or a hub name, the last part is enough.
        stem, ends = f"{method}-{option}"[:34], [value.rstrip("/").rpartition("/")[2] for value in values]
        names = [f"{stem}-{re.sub(r'[^A-Za-z0-9-]+', '_', end)[:22]}" for end in ends]
        if len({name.lower() for name in names}) < len(names):
            names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
        return cls(method, option, dict(zip(names, values, strict=True)))


def apply(sweeps: Sequence[AskedSweep], names: Sequence[str], tables: dict[str, Table]) -> list[str]:
    """Add each variant's table to `tables`, and return the run's methods with the variants in their method's place."""
    variants: dict[str, list[str]] = {}
    for sweep in sweeps:
        source, options = split(sweep.method, tables.get(sweep.method, {}))
        for name, value in sweep.variants.items():
            # A table under the variant's own name, as `run.toml` has, comes last.
            tables[name] = {**method_table(source, options | {sweep.option: value}), **tables.get(name, {})}
            variants.setdefault(sweep.method, []).append(name)
    return list(dict.fromkeys(one for name in [*names, *variants] for one in variants.get(name, [name])))
