"""`python -m perf.results` resumes its jobs, and writes figures and findings that follow from the run folders."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import catalog
from perf.results import claims, figures, jobs, pages, tables
from perf.results.__main__ import main
from tests.support import runs as made_up

PAGES = {"results.md": tables.TABLES, "claims.md": claims.TABLES}


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in PAGES:
        shutil.copy(jobs.ROOT / "docs" / name, tmp_path / "docs")
    return tmp_path / "docs"


def finished(folder, job, local=0.5, federated=0.9, **more):
    methods = {"few-shot": ("few-shot", "local", local), "fedavg": ("fedavg", "federated", federated)}
    made_up.write(folder / job, methods, 100, **more)
    (folder / f"{job}.done").touch()
    (folder / f"{job}.machine").write_text("Abacus\n")


def changed_rows(docs, name):
    before = (jobs.ROOT / "docs" / name).read_text("utf-8").splitlines()
    after = (docs / name).read_text("utf-8").splitlines()
    return [
        [cell.strip() for cell in new.split("|")[1:-1]] for old, new in zip(before, after, strict=True) if old != new
    ]


def test_without_runs_the_published_pages_stay_as_they_are(tmp_path, docs):
    """So they have exactly the rows that the code declares."""
    assert main(["--write-only", f"--runs={tmp_path}"], docs) == 0
    assert [changed_rows(docs, name) for name in PAGES] == [[], []]
    assert not (docs / "map.png").exists()


@pytest.mark.parametrize(
    ("local", "federated", "finding", "verdict"),
    [(0.5, 0.9, "fails at our sizes", "Federate"), (0.9, 0.5, "holds", "Stay local")],
)
def test_a_finished_job_changes_only_its_own_rows(tmp_path, docs, local, federated, finding, verdict):
    finished(tmp_path, "mrqa", local, federated)
    assert main(["--write-only", f"--runs={tmp_path}"], docs) == 0
    scores = 100 * pd.read_parquet(tmp_path / "mrqa/predictions.parquet").groupby("method")["score"].mean()
    sides = [f"`{name}` {scores[name]:.1f}" for name in ("few-shot", "fedavg")]
    gain = f"{scores['fedavg'] - scores['few-shot']:+.1f} ["
    (claim,), (result,) = changed_rows(docs, "claims.md"), changed_rows(docs, "results.md")
    assert claim[1:3] == ["`run mrqa`, Abacus", ", ".join(sides)] and claim[4:] == [finding, verdict]
    assert result[:4] == ["`mrqa`", verdict, *sides] and result[5:] == ["100", "Abacus"]
    assert claim[3].startswith(gain) and result[4].startswith(gain)


def test_a_run_on_demo_data_is_not_published(tmp_path, docs, capsys):
    finished(tmp_path, "mrqa", demo=True)
    assert main(["--write-only", f"--runs={tmp_path}"], docs) == 1
    assert "ran on synthetic data" in capsys.readouterr().err
    assert [changed_rows(docs, name) for name in PAGES] == [[], []]


def test_a_method_that_was_ruled_out_is_paired_on_its_own_examples(tmp_path):
    is_early = np.arange(500) % 5 < 2  # two of each user's five examples, on which both methods are always right
    finished(tmp_path, "mrqa", local=1.0, federated=is_early.astype(float))
    rows = pd.read_parquet(tmp_path / "mrqa/predictions.parquet")
    rows[(rows["method"] == "fedavg") | np.tile(is_early, 2)].to_parquet(tmp_path / "mrqa/predictions.parquet")
    results = json.loads((tmp_path / "mrqa/results.json").read_text())
    results["methods"][0]["test_examples"] = 200
    (tmp_path / "mrqa/results.json").write_text(json.dumps(results))
    runs = figures.Runs(tmp_path)
    assert runs.comparison("mrqa").entries["fedavg"].result.user_mean == pytest.approx(0.4)
    assert runs.minus("mrqa", "fedavg", "few-shot").value == 0 and runs.score("mrqa", "fedavg").value == 1


@pytest.mark.parametrize(
    ("intervals", "finding"),
    [
        ([(1, 2), (3, 4)], "holds"),
        ([(1, 2), (-2, -1)], "holds in part"),
        ([(-1, 2), (-2, -1)], "fails at our sizes"),
        ([(-1, 2)], "not shown"),
        ([(0, 2)], "not shown"),
        ([None], "not shown"),
    ],
)
def test_the_finding_follows_from_the_intervals(intervals, finding):
    assert claims.finding([figures.Figure(1, ends, "") for ends in intervals], claims.POSITIVE) == finding


def test_statistics_over_users():
    random = np.random.default_rng(0)
    x, noise = pd.Series(random.random(400)), pd.Series(random.normal(size=400))
    assert figures.slope(x, 3 * x + noise).value == pytest.approx(np.polyfit(x, 3 * x + noise, 1)[0])
    assert figures.deviation(noise).value == pytest.approx(noise.std(ddof=0))
    low, high = figures.unpaired(figures.mean(noise), figures.mean(noise)).interval()
    assert (high - low) / 2 == pytest.approx(1.96 * noise.sem() * np.sqrt(2), rel=0.1)


def test_finished_jobs_are_skipped_and_a_failure_stops_no_other(tmp_path, docs, monkeypatch):
    started, failing = [], {"audit"}

    def silobench(command, **_):
        started.append(command[3:5])
        assert command[-2:] == ["--device", "cuda"]
        return subprocess.CompletedProcess(command, 3 if command[3] in failing else 0)

    monkeypatch.setattr(jobs.subprocess, "run", silobench)
    monkeypatch.setattr(pages, "write", lambda *_: [])
    arguments = [f"--runs={tmp_path}", "--only=leaks,scale", "--device=cuda"]
    leaks = [["run", "--config"], ["audit", str(tmp_path / "leaks")]]
    assert main(arguments, docs) == 1 and started == [*leaks, ["study", "scale"]]
    assert [file.name for file in tmp_path.glob("*.done")] == ["scale.done"]
    started.clear(), failing.clear()
    assert main(arguments, docs) == 0 and started == leaks
    assert figures.Runs(tmp_path).machine("leaks") == "CUDA"


def test_the_job_costs_gives_the_papers_table_3(tmp_path):
    assert jobs.run(tmp_path, "costs", "cpu", "Abacus")
    *_, row = claims.HARMS.values()
    assert row(figures.Runs(tmp_path)) == ["`costs --json`, Abacus", "1.46 hours, 12.6 hours, 200-fold", "holds"]


def test_an_unknown_job_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["--only=sent14"])
    assert "There is no job 'sent14'" in capsys.readouterr().err


def test_the_jobs_name_tasks_studies_and_files_that_exist():
    commands = "\n".join(jobs.COMMANDS.values())
    assert set(jobs.TASKS) <= set(catalog.tasks())
    assert set(re.findall(r"study (\S+)", commands)) <= set(catalog.studies())
    assert [name for name in re.findall(r"docs/\S+", commands) if not Path(jobs.ROOT, name).is_file()] == []
