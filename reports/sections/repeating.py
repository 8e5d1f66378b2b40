"""How to repeat a run: its command, and the settings of its data."""

import shlex
from pathlib import Path, PurePath
from typing import Any

from reports.sections.section import Block, Command, Report, Section, relative_path
from reports.store.run import SETTINGS, StoredRun, results_of
from reports.tables import Table
from silo_core.errors import InputError
from silo_core.storage.toml_files import read_toml


def section(report: Report) -> Section | None:
    """Return the section "Repeat this run", or None if no run folder has a readable `run.toml`."""
    found = [(run, settings) for run in report.comparison.runs if (settings := _settings(run))]
    if not found:
        return None
    blocks: list[Block | None] = ["In the folder of this page, with the data where it was:"]
    blocks += [_command(run, report.page) for run, _ in found]
    settings = found[0][1]
    given = {name: settings[name] for name in ("task", "preset", "metric") if name in settings} | settings["data"]
    rows = [[name, _without_folders(value)] for name, value in given.items()]
    blocks.append(Table(["data setting", "value"], rows, 2, "Each is also a flag, such as --split-seed."))
    return Section("repeat", "Repeat this run", blocks)


def _settings(run: StoredRun) -> dict[str, Any] | None:
    try:
        settings = read_toml(run.folder / SETTINGS)
    except InputError:
        return None
    return settings if isinstance(settings.get("data"), dict) else None


def _command(run: StoredRun, page: Path) -> Command:
    file = run.folder / SETTINGS
    path = relative_path(file, page)
    words = ["silobench", "run", "--config", f"./{path}" if path.startswith("-") else path]
    if any(method.privacy == "remote" for method in results_of(run).methods):
        words.append("--allow-remote")
    return Command(shlex.join(words), file)


def _without_folders(value: object) -> str:
    """Format a setting. A path loses its folders, which could name the author of a page that is shared."""
    if isinstance(value, str) and PurePath(value).is_absolute():
        return PurePath(value).name
    return str(value).lower() if isinstance(value, bool) else str(value)
