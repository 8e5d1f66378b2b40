"""Bring what an earlier release stored up to date. No other code knows a release.

Each kind of file has one function here, which its one reader calls on the file's plain content. A function leaves a
file of today as it is. `tests/formats` has the files of dd269c8 and 26fbbe5, the releases so far.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

Content = dict[str, Any]

_CONSTANT_ANSWERS = {"majority": "everyone's commonest label", "user-majority": "the user's own commonest label"}
_EPSILON_TOO_LOW = (
    "an earlier release gave this ε, which is too low if train_users, --holdout-users or --partition was set"
)
_ON_A_FROZEN_MODEL = (
    "similarity prototypes local-ridge fed-ridge adapted zero-shot few-shot calibrated decomposed"
).split()
_SECOND_LOOK = "second-look"
_MADE_WITH = ("own_code", "without", "revision", "wording", "guard_version", "parts")


def settings(content: Content, path: Path) -> Content:
    """Upgrade a `run.toml`, by writing out the options that it implied. A file that a user wrote stays as it is."""
    tables = content.get("methods")
    if "format" in content or "fingerprint" not in content or not isinstance(content.get("data"), dict):
        return content
    run = _results_in(path.parent)
    content["data"], content["refits"] = data_options(content["data"]), 0
    if re.search("[./:]", str(content.get("task"))) or run.get("data", {}).get("columns"):
        content["data"].setdefault("time_column", "none")  # a column of dates was used only if it was named
    # Labels that are numbers were once ordered by their digits, and any scale of ratings was accepted.
    content["class_order"] = run.get("classes", [])
    reads_bare_texts = content.pop("defaults", 1) == 1
    for name, table in list(tables.items()) if isinstance(tables, dict) else ():
        if not isinstance(table, dict):
            continue
        _options(method := str(table.get("method", name)), table)
        if reads_bare_texts and table.get("frozen") and ":" not in method:
            table.setdefault("prompted", False)
        if name == "adapted" != method:  # a variant could have that name before the method did
            content["methods"]["adapted-variant"] = content["methods"].pop(name)
    return content


def data_options(options: Content) -> Content:
    """Upgrade the data options of a `run.toml` or of an export."""
    return {"sampling": "leaf", "looks": 1} | {name: value for name, value in options.items() if name != "second_look"}


def results(content: Content, path: Path) -> Content:
    """Upgrade a `results.json`."""
    content["kind"] = content.get("kind") or "text class"  # all kinds of dd269c8 are scored as that one is
    for result in content.get("methods", []):
        details = result.setdefault("details", {})
        _options(result["method"], result["options"])
        result["constant_answer"] = result.get("constant_answer") or _CONSTANT_ANSWERS.get(result["method"])
        if "noise_multiplier" in details and "protected_unit" not in details and not result.get("code"):
            result["remarks"] = [_EPSILON_TOO_LOW]
    if "look" not in content and isinstance(data := content.get("data"), dict):
        content["look"], content["refits"] = {}, 0
        if (data.get("eligible_users") or 0) < data.get("users", 0) and data.get("eligibility"):
            data["narrowed"] = f"who {data['eligibility']}"
        seconds = _results_in(path.parent / _SECOND_LOOK).get("methods", [])
        if seconds and all(any(_is_same(first, second) for first in content.get("methods", [])) for second in seconds):
            content["look"] = {"decided_in": _SECOND_LOOK}
        if path.parent.name == _SECOND_LOOK:
            content["look"] = {"number": 2, "planned": 2}
            for result in content.get("methods", []):
                result["look"] = 2
    return content


def expected_table(content: Content, path: Path) -> Content:
    """Upgrade the file of `check --against`."""
    for row in content["methods"].values():
        _options(row["method"], row["options"])
        if row["method"] == "adapted":
            row["options"].pop("method", None)
    return content


def saved_method(content: Content, path: Path) -> Content:
    """Upgrade a `method.json`, or make one from the `model.json` of a folder that has only that."""
    if "method" not in content:
        return {name: content[name] for name in ("kind", "classes", "seed")} | {"method": "fedavg", "trained": True}
    options = content.get("options", {})
    _options(content["method"], options)
    if content.get("trained"):  # its model's file has that
        options.pop("precision", None)
    if content["method"] == "adapted":
        options.pop("method", None)
    return content


def trained_model(content: Content, path: Path) -> Content:
    """Upgrade a `model.json`."""
    content.setdefault("pooling", "first")
    content["options"].setdefault("prefix", "")  # today, no value selects the encoder's usual prefix
    content["options"].setdefault("precision", "float32")
    return content


def audit(content: Content, run_digest: str) -> Content:
    """Upgrade the `audit.json` inside a run folder. `run_digest` identifies that run."""
    return content | {"run": content.get("run") or run_digest}


def _options(method: str, options: Content) -> None:
    """Upgrade the options of a built-in method in place."""
    if ":" in method:
        return
    if options.get("frozen") or method in _ON_A_FROZEN_MODEL:
        options.setdefault("precision", "float32")
    if options.get("guard_rewriter", "none") != "none":  # it named a language model
        options["guard_rewriter"] = "adapter"
    if method == "fed-ridge" and options.get("epsilon") and "statistic" not in options:
        options |= {"statistic": "full", "personalise": False, "secure": options.get("secure", False)}
    if method in ("fed-ridge", "fedavg", "fedavg-frozen", "personalised"):
        options.setdefault("unit", "user")
    if method == "adapted":
        options.setdefault("wraps", options.get("method"))
        inner = options.get("method_options", {})
        _options(inner.get("method", ""), inner)


def _is_same(first: Content, second: Content) -> bool:
    """Return whether a result of the second look was made with all that a stored result of the first look was."""
    _options(second["method"], second["options"])
    return all(first.get(name) == second.get(name) for name in ("name", "method", "options", "code")) and all(
        first["details"].get(name) == second["details"].get(name) for name in _MADE_WITH
    )


def _results_in(folder: Path) -> Content:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "results.json").read_bytes()))
    return {}
