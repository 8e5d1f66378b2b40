"""The section on repeating a run: its commands, and the settings that it had."""

import json
import shlex
from pathlib import Path, PurePath
from typing import Any

from reports.sections.section import Block, Folded, Links, Report, Section, relative_path
from reports.store.run import SETTINGS, StoredRun, results_of
from reports.tables import Table
from reports.wording.decision import PROGRAM, folder_argument
from silo_core.errors import InputError
from silo_core.storage.files import read_toml


def section(report: Report) -> Section:
    """Return the section "How to repeat it"."""
    comparison, results = report.comparison, report.comparison.results
    found = [(run, settings) for run in comparison.runs if (settings := _settings(run))]
    blocks: list[Block | None] = []
    for run, _ in found:
        blocks.append(f"In this page's folder, with the data where it was: {_commands(run, report.page)}")
        blocks.append(Links("Every setting:", {SETTINGS: run.folder / SETTINGS}))
    if results.real_sites:
        blocks.append("To repeat a study of real sites, start a new one with the same settings and the same files.")
    elif not found:
        blocks.append(f"The run has no readable {SETTINGS}, so only the settings below are known.")
    if names := [method.name for method in results.methods if method.has_secret_noise]:
        blocks.append([f"The noise of {', '.join(names)} is secret, so a repeated run gives slightly other scores."])

    given = {"source": results.data.source, "fingerprint": results.data.fingerprint}
    for _, settings in found[:1]:
        given |= {name: settings[name] for name in ("task", "preset", "metric") if name in settings} | settings["data"]
    rows = [["the data", _shown(given)], *([one.name, _shown(one.options)] for one in results.methods if one.options)]
    versions = [f"{name} {number}" for run in comparison.runs for name, number in results_of(run).versions.items()]
    facts = [f"Seeds: {', '.join(map(str, comparison.seeds))}.", f"Versions: {', '.join(dict.fromkeys(versions))}."]
    settings_table = Table(["of", "settings"], rows, 2)
    return Section("repeat", "How to repeat it", [*blocks, Folded("Settings and versions", facts, settings_table)])


def _settings(run: StoredRun) -> dict[str, Any] | None:
    try:
        settings = read_toml(run.folder / SETTINGS)
    except InputError:
        return None
    return settings if isinstance(settings.get("data"), dict) else None


def _commands(run: StoredRun, page: Path) -> str:
    """Return the `run`, and each `decide` that took a further look."""
    path, results = relative_path(run.folder / SETTINGS, page), results_of(run)
    again = f"again-{results.seed}"
    commands = [["run", "--config", folder_argument(path), "--out", again]]
    commands += [["decide", again, "--examples", str(examples)] for examples in results.look.added]
    commands += [["decide", again]] * bool(results.look.decided_in)
    remote = ["--allow-remote"] * any(method.privacy == "remote" for method in results.methods)
    return "\n".join(PROGRAM + shlex.join(words + remote) for words in commands)


def _shown(value: object) -> str:
    """Format a setting. A path loses its folders, which could name the author of a page that is shared."""
    if isinstance(value, dict):
        return ", ".join(
            f"{name}=({_shown(own)})" if isinstance(own, dict) else f"{name}={_shown(own)}"
            for name, own in value.items()
            if own not in (None, {})
        )
    if isinstance(value, str):
        return PurePath(value).name if PurePath(value).is_absolute() else value
    return json.dumps(value, ensure_ascii=False, default=str)
