"""What `data info` and `data export` give: a task's statistics, and its split as LEAF JSON for other tools."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.config.settings import Settings
from benchmarks.data import task_data
from benchmarks.data.task_data import TaskData
from leaf_data.export import write
from leaf_data.federation.measures import label_entropies
from leaf_data.federation.sample import Sample
from reports.store.results import columns_in_words
from reports.store.run_folder import is_vacant
from silo_core.errors import InputError
from silo_core.storage.files import PARTIAL, private_folder


def describe(data: TaskData) -> dict[str, Any]:
    """Return the statistics as a dictionary for JSON. They cover all users, not only those that a run scores."""
    federation = data.federation
    facts = data.facts([Sample(federation, np.flatnonzero(federation.test_sizes))]).model_dump(
        exclude={"scored_fingerprint", "wording_fingerprint", "eligible_users", "eligibility", "entropy_of"}
        | {"unused_examples", "narrowed", "is_generated", "has_sites"}
    )
    sizes = federation.train_sizes + federation.test_sizes
    facts |= {
        "encoding": ", ".join(data.encodings) or None,
        "classes": federation.classes,
        "class_counts": federation.class_counts,
        "train_examples_per_user": float(federation.train_sizes.mean()),
        "examples_per_user": {"min": int(sizes.min()), "median": float(np.median(sizes)), "max": int(sizes.max())},
    }
    if federation.held_out.any():
        facts["held_out_users"] = int(federation.held_out.sum())
    if federation.classes and federation.kind.target != "multi-label" and federation.train_sizes.any():
        shares = np.array([count for count in federation.class_counts.values() if count]) / sizes.sum()
        facts["label_entropy"] = {
            "overall": float((shares * np.log2(1 / shares)).sum()),
            "user_mean": float(label_entropies(federation, np.flatnonzero(federation.train_sizes)).mean()),
        }
    return facts


def render(facts: dict[str, Any]) -> str:
    """Return the result of `describe` as text for the terminal."""
    sizes, total = facts["examples_per_user"], facts["train_examples"] + facts["test_examples"]
    lines = {
        "source": f"{facts['source']} (fingerprint {facts['fingerprint']})",
        "users": f"{facts['users']:,}, of whom {facts['scored_users']:,} have test examples",
        "train examples": f"{facts['train_examples']:,}, {facts['train_examples_per_user']:,.1f} for each user",
        "test examples": f"{facts['test_examples']:,}",
        "a user's examples": f"{sizes['min']:,} to {sizes['max']:,}, median {sizes['median']:,g}",
        "columns": facts["columns"] and columns_in_words(facts["columns"]),
        "encoding": facts["encoding"],
    }
    if held_out := facts.get("held_out_users"):
        lines["held-out users"] = f"{held_out:,}"
    if entropy := facts.get("label_entropy"):
        overall, own = entropy["overall"], entropy["user_mean"]
        lines["label skew"] = f"entropy {overall:.2f} bits overall, {own:.2f} in a user's training labels"
    output = [f"{name:<19}{value}" for name, value in lines.items() if value]
    if facts["classes"]:
        width = max(map(len, facts["classes"]))
        output.append("classes")
        output += [f"  {name:<{width}} {n:>9,} {n / total:>6.1%}" for name, n in facts["class_counts"].items()]
    return "\n".join(output + facts["notes"])


def export(settings: Settings, out: Path, *, offline: bool) -> str:
    """Write the export into `out`, completely or not at all, and return a one-line summary of it."""
    if not is_vacant(out):
        raise InputError(f"{out} is not empty. Name a new folder with --out.")
    data = task_data.load(settings, offline=offline)
    federation = data.federation
    if federation.kind.inputs == "table":
        raise InputError("LEAF's format has no features. predictions.parquet lists a run's test rows; see --id-column.")
    if settings.fingerprint not in {None, federation.fingerprint}:
        raise InputError("The data or its split is not the one of that run. Name the run's data with --data.")
    sample = data.sample()
    private_folder(out)
    with tempfile.TemporaryDirectory(PARTIAL, ".", out) as draft:
        facts = {"synthetic": data.demo, "template": data.template.model_dump()}
        write(federation, sample, data.options, facts, Path(draft))
        # Move silobench.json last, since it is what marks a folder as a complete export.
        for part in sorted(Path(draft).iterdir(), key=Path.is_file):
            shutil.move(part, out)
    users = "synthetic users" if data.demo else "users"
    return (
        f"{out}: {len(federation):,} {users} with {federation.train_sizes.sum():,} train and "
        f"{federation.test_sizes.sum():,} test examples; {len(sample.users):,} users are scored."
    )
