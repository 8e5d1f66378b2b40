"""The jobs behind the published results, and running them. A job is a `silobench` command, and perhaps audits."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]

TASKS = "sent140 20news 20news-coarse 20news-fine blog femnist cifar10 mrqa reddit ads-phone ads-price".split()
_STUDIES = (
    "map non-iid task-privacy prompting label-entropy attackers opt-out case-study personalisation demonstrations scale"
).split()
_CONVABUSE = (
    "run {data}/convabuse/convabuse.csv.gz --user-column annotator_id --text-column user --group-column user "
    "--population fixed --set fed-ridge-dp.unit=user"
)
OWN_DATA = {
    "heart": "run {data}/heart/heart.csv --user-column hospital --label-column diagnosis",
    "school": "run {data}/school/school.csv.gz --user-column school --label-column score --kind number",
    "convabuse": _CONVABUSE + " --kind ordinal --label-column is_abuse.* --classes docs/convabuse.toml",
    "convabuse-types": _CONVABUSE + " --kind multi-label --label-column type.*",
    "empathy": "run {data}/empathic/messages.csv.gz --user-column response_id --text-column essay --kind ordinal "
    "--group-column article_id --id-column message_id --label-column empathy --classes docs/empathic.toml",
}
"""Public tables that are read as a user's own data. `{data}` is the folder that SILOBENCH_DATA names."""

FOR_A_GPU = {
    "paper-cifar10": "run cifar10 --preset paper",
    "paper-20news": "run 20news --preset paper --methods majority,user-majority,fedavg",
    "paper-mrqa": "run mrqa --preset paper --methods majority,fedavg",
    "paper-reddit": "run reddit --preset paper --methods majority,user-majority,fedavg",
    "paper-sent140": "run sent140 --preset paper --methods majority,user-majority,fedavg,fedavg-frozen",
}
"""Federated training of the paper's own models. On a CPU, these run only if they are named."""

COMMANDS = {
    **{task: f"run {task}" for task in TASKS},
    **OWN_DATA,
    "school-dp": "run {data}/school/school.csv.gz --config docs/school.toml --seeds 0,1,2",
    "cifar10-from-scratch": "run --config docs/from-scratch.toml",
    **{name: f"run --config docs/{name}.toml" for name in ("deployed", "same-model", "leaks", "blog-audited")},
    **{study: f"study {study}" for study in _STUDIES},
    "reddit-audited": "run reddit --methods fedavg --holdout-users 0.25 --sampling leaf --users 200 "
    "--min-test-examples 3",
    "audit-ag-news": "audit ag-news --defences all",
    "costs": "costs --json",
    **FOR_A_GPU,
}
"""Each job's command, by the job's name."""
AUDITS = {
    "sent140": ["--canaries --methods fed-ridge-dp"],
    "leaks": ["--updates --canaries"],
    "blog-audited": ["", "--canaries"],
    "reddit-audited": [""],
}
"""The jobs whose run is then audited, with the flags of each `audit`."""


def is_done(runs: Path, name: str) -> bool:
    """Return whether a job has finished in the folder `runs`."""
    return (runs / f"{name}.done").exists()


def commands(runs: Path, name: str, device: str) -> list[list[str]]:
    """Return the arguments of `silobench` for each command of a job."""
    data, out = Path(os.environ.get("SILOBENCH_DATA", "data")).resolve(), str((runs / name).resolve())
    first = [word.format(data=data) for word in COMMANDS[name].split()]
    if first[0] == "costs":  # it only prints, and its --device is a phone or a laptop
        return [first]
    audits = [["audit", out, *flags.split()] for flags in AUDITS.get(name, [])]
    return [[*words, "--device", device] for words in [[*first, "--out", out], *audits]]


def run(runs: Path, name: str, device: str, machine: str) -> bool:
    """Run or resume a job in `runs`/NAME, and return whether it finished.

    Beside that folder, NAME.log gets what it prints, NAME.machine the machine's name, and NAME.done its seconds.
    """
    runs.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    with (runs / f"{name}.log").open("w", encoding="utf-8") as log:
        for words in commands(runs, name, device):
            print(f"{name}: silobench {shlex.join(words)}", file=sys.stderr)
            if subprocess.run([sys.executable, "-m", "silobench", *words], cwd=ROOT, stdout=log).returncode:
                return False
    (runs / f"{name}.machine").write_text(f"{machine}\n", encoding="utf-8")
    (runs / f"{name}.done").write_text(f"{time.monotonic() - start:.0f}\n", encoding="utf-8")
    return True
