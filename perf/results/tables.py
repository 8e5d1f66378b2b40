"""The generated tables of docs/results.md."""

import json
import math
from functools import partial

import pandas as pd

from perf.results import jobs
from perf.results.figures import DECISIONS, Runs, figure, shown
from perf.results.pages import Table
from reports.store.audit import RunFindings, findings_of
from reports.store.run import StoredRun
from reports.units import Units, in_bytes, percent
from silo_core.errors import InputError


def _verdict(job: str, runs: Runs) -> list[object]:
    decision, metric = runs.decision(job), runs.comparison(job).metric
    units, finalists = Units.of(metric), decision["finalists"]
    sides = [f"`{finalists[side]}` {units.number(decision['scores'][side])}" for side in ("local", "federated")]
    choice = DECISIONS[decision["decision"]]
    if decision["recommended"] not in finalists.values():
        choice += f", `{decision['recommended']}`"
    gain = units.with_interval(decision["difference"], decision["interval"], "+")
    if not metric.is_share:
        gain += f", margin {units.number(decision['margin'] / 100 * metric.span)}"
    return [choice, *sides, gain, f"{decision['users']:,}", runs.machine(job)]


def map_cells(runs: Runs, epsilon: float) -> pd.DataFrame:
    """Return the cells of one panel of the map."""
    cells = pd.read_csv(runs.path("map/figures/study.csv"))
    return cells[(cells["run"] != "whole") & (cells["epsilon"] == epsilon)]


_MAP_COLUMNS = (1, 2, 4, 8, 16)


def _map_row(epsilon: float, decision: str, runs: Runs) -> list[str]:
    """Return for each column the users up to whom every cell says to stay local, or from whom to federate."""
    cells, row = map_cells(runs, epsilon), []
    for examples in _MAP_COLUMNS:
        column = cells[cells["examples_a_user"] == examples].sort_values("users", ascending=decision == "local")
        agreeing = column["users"][column["decision"].eq(decision).cummin()]
        row.append(f"{agreeing.iloc[-1]:,}" if len(agreeing) else "none")
    return [*row, runs.machine("map")]


def _same_model(method: str, runs: Runs) -> list[object]:
    result = runs.comparison("same-model").entries[method].result
    score, baseline = runs.score("same-model", method), runs.score("same-model", "zero-shot")
    gain = "" if method == "zero-shot" else shown(score.minus(baseline))
    upload = result.details.get("participant_upload_bytes", result.costs["upload_bytes"])
    sent = "the tweets" if result.privacy == "pooled" else in_bytes(upload) if upload else "none"
    return [percent(score.value), gain, sent, runs.machine("same-model")]


def _papers_model(job: str, quoted: str, runs: Runs) -> list[object]:
    return [shown(runs.own_score(job, "fedavg"), ""), quoted, runs.machine(job)]


def _school(runs: Runs) -> list[str]:
    """Return mean squared errors as Liu et al. (2022) give them, for scores that are scaled from 1-70 to 0-1."""
    errors = [runs.score("school-dp", name).value / 69**2 for name in ("local-linear", "plain", "personalised-dp")]
    return [f"{error:.4f}" for error in errors] + [runs.machine("school-dp")]


def audit_of(runs: Runs, job: str) -> RunFindings:
    """Return what the audit of a job's run found."""
    found = findings_of(StoredRun(runs.path(job)))
    if found.run is None:
        raise InputError(f"{runs.path(job)} has no audit of its present results.")
    return found


def _membership(job: str, method: str, runs: Runs) -> list[object]:
    attacks = {one.name: one for one in audit_of(runs, job).victims}[method].attacks()
    aucs = [figure(attacks[unit].auc, attacks[unit].auc_ci95, "", Units(1, 2)) for unit in ("example", "user")]
    return [percent(runs.score(job, method).value), *aucs, runs.machine(job)]


def _extraction(queries: str, defence: str, runs: Runs) -> list[object]:
    file = runs.path("audit-ag-news/audit.json")
    audit = json.loads(file.read_text(encoding="utf-8"))
    if audit["demo"]:
        raise InputError(f"{file.parent} ran on synthetic data.")
    copies = {(one["queries"], one["asked_multiple"], one["defence"]): one for one in audit["copies"]}
    copy = copies[queries, 1, defence]
    leak = figure(copy["leak"]["value"], copy["leak"]["ci95"])
    return [*(percent(copy[key]) for key in ("utility", "accuracy", "privacy")), leak, runs.machine("audit-ag-news")]


def _leak(method: str, leak: str, runs: Runs) -> list[object]:
    audit = audit_of(runs, "leaks")
    text, label = (audit.updates[method].curves[name][0] for name in (leak, "label"))
    found = f"{figure(text.found.value, text.found.ci95, '')} ({percent(text.control.value)})"
    return [percent(runs.score("leaks", method).value), found, percent(label.found.value), runs.machine("leaks")]


def _canaries(job: str, method: str, runs: Runs) -> list[object]:
    measured = audit_of(runs, job).canaries[method]
    return [f"{measured.lower_bound:.2f}", f"{measured.highest_possible:.2f}", runs.machine(job)]


_VERDICT = ["job", "decision", "local finalist", "federated finalist", "gain", "users", "on"]
_SAME_MODEL = {
    "`zero-shot`": "zero-shot",
    "`few-shot`": "few-shot",
    "`adapted`": "adapted",
    "federated head": "fedavg-lm",
    "head, DP": "head-dp",
    "federated LoRA": "lora",
    "LoRA, DP": "lora-dp",
    "`central` head": "central",
}
_LEAKS = {
    "head on MiniLM": ("head", "text"),
    "head, DP": ("head-dp", "text"),
    "head, secure sum of 20": ("head-secure-20", "text"),
    "head, secure sum of 200": ("head-secure", "text"),
    "`fed-ridge`, secure sum": ("ridge-secure", "text"),
    "LSTM": ("lstm", "words"),
    "LSTM, secure sum of 50": ("lstm-secure", "words"),
    "LoRA on SmolLM2": ("lora", "words"),
}

TABLES = {
    "tasks": Table(_VERDICT, {f"`{job}`": partial(_verdict, job) for job in jobs.TASKS}),
    "own data": Table(_VERDICT, {f"`{job}`": partial(_verdict, job) for job in jobs.OWN_DATA}),
    "school": Table(
        ["`school-dp`", "local", "federated", "personalised", "on"],
        {"Silobench": _school, "published": lambda _: ["0.0263", "0.0256", "0.0239", ""]},
    ),
    "map": Table(
        ["examples a user", *map(str, _MAP_COLUMNS), "on"],
        {
            "Stay local up to": partial(_map_row, math.inf, "local"),
            "Federate from": partial(_map_row, math.inf, "federate"),
            "with DP, Stay local up to": partial(_map_row, 4, "local"),
            "with DP, Federate from": partial(_map_row, 4, "federate"),
        },
    ),
    "same model": Table(
        ["method", "accuracy", "gain", "upload", "on"],
        {first: partial(_same_model, method) for first, method in _SAME_MODEL.items()},
    ),
    "paper's models": Table(
        ["job", "`fedavg`", "the paper", "on"],
        {
            f"`{job}`, {model}": partial(_papers_model, job, quoted)
            for job, model, quoted in [
                ("paper-20news", "DistilBERT", "51.4"),
                ("paper-mrqa", "DistilBERT", "27.1"),
                ("paper-reddit", "LSTM", "13.4"),
                ("paper-sent140", "LSTM", "69.5"),
            ]
        },
    ),
    "membership": Table(
        ["job, model", "accuracy", "AUC, by example", "by user", "on"],
        {
            "`blog-audited`, head": partial(_membership, "blog-audited", "fedavg-frozen"),
            "the same, DP": partial(_membership, "blog-audited", "private"),
            "`reddit-audited`, LSTM": partial(_membership, "reddit-audited", "fedavg"),
        },
    ),
    "extraction": Table(
        ["queries, defence", "victim's accuracy", "copy's", "privacy", "leak", "on"],
        {
            "same-domain": partial(_extraction, "same-domain", "none"),
            "news": partial(_extraction, "news", "none"),
            "news, `noise-0.5`": partial(_extraction, "news", "noise-0.5"),
            "news, `most-least`": partial(_extraction, "news", "most-least"),
        },
    ),
    "leaks": Table(
        ["model", "accuracy", "found (control)", "label found", "on"],
        {first: partial(_leak, *row) for first, row in _LEAKS.items()},
    ),
    "canaries": Table(
        ["job, model", "ε, at least", "without noise", "on"],
        {
            "`blog-audited`, head": partial(_canaries, "blog-audited", "private"),
            "`sent140`, `fed-ridge-dp`": partial(_canaries, "sent140", "fed-ridge-dp"),
            "`leaks`, LSTM": partial(_canaries, "leaks", "lstm-dp"),
        },
    ),
}
