"""Results of other code, a user's own options, and faults of the machine."""

import errno
import os
import shutil
import sqlite3
import subprocess
import sys
from datetime import date
from pathlib import Path
from typing import Any

import pytest

import benchmarks
from silo_core.storage.result_cache import ResultCache

ROOT = Path(__file__).parents[2]


def python(folder, *words):
    """With the copy of Silobench in that folder."""
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run([sys.executable, *map(str, words)], env=environment, capture_output=True, text=True)


@pytest.fixture
def installed(tmp_path):
    for package in ROOT.glob("*/py.typed"):
        shutil.copytree(package.parent, tmp_path / "site" / package.parent.name)
    return tmp_path / "site"


def test_an_edited_method_runs_again_and_the_earlier_results_are_kept_and_marked(installed, tweet_file):
    command = ["-m", "benchmarks", "run", "sent140", "--data", tweet_file, "--out", "out", "--methods"]
    assert "other code" not in python(installed, *command, "majority,user-majority").stdout
    before = benchmarks.Run("out").predictions.query("method == 'majority'")["prediction"].tolist()
    source = installed / "leaf_data/targets.py"
    source.write_text(source.read_text().replace("return max(", "return min("))
    done = python(installed, *command, "majority")
    assert "Made by other code than the installed Silobench: user-majority." in done.stdout
    assert set(benchmarks.Run("out").predictions.query("method == 'majority'")["prediction"]).isdisjoint(before)
    (replaced,) = Path("out/replaced").iterdir()
    assert benchmarks.Run(replaced).predictions["prediction"].tolist() == before


def test_a_run_of_the_first_release_is_marked_and_left_as_it_is(cli, tmp_path):
    stored = (ROOT / "tests/formats/1/run/results.json").read_bytes()
    shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "old")
    assert cli("report", "old", "--out", "old.html")[0] == 0
    page = (tmp_path / "old.html").read_text()
    assert "Made by other code than the installed Silobench: user-majority, majority, fedavg" in page
    assert (tmp_path / "old/results.json").read_bytes() == stored


@pytest.mark.slow
def test_silobench_works_after_opacus_has_overwritten_benchmarks(installed):
    if not os.environ.get("OPACUS_FOLDER"):
        pytest.skip("needs Opacus in the folder that OPACUS_FOLDER names, as tox sets it up")
    shutil.copytree(Path(os.environ["OPACUS_FOLDER"], "benchmarks"), installed / "benchmarks", dirs_exist_ok=True)
    program = f"""
import benchmarks, silobench
assert not hasattr(benchmarks, "Run") and silobench.__all__ == {benchmarks.__all__}
assert all(getattr(silobench, name) for name in silobench.__all__)
print(silobench.run("sent140", data="demo", users=2, methods=["majority"]).table["method"][0])
"""
    done = python(installed, "-c", program)
    assert done.stdout == "majority\n", done.stderr
    assert "sent140" in python(installed, "-m", "silobench", "list").stdout


class OwnOptions(benchmarks.Options):
    base_url: str | None = None
    model: str | None = None
    words: Path | None = None
    careful: bool | None = None
    anything: Any = None
    since: date = date(2020, 1, 1)
    tags: frozenset[str] = frozenset({"a"})
    tune: bool = False
    class_weights: str = "mine"


def answer_with_options(given):
    return benchmarks.Outcome([repr(given.options)] * len(given.access.test_inputs()))


OWN = benchmarks.Method("own", "Answers with its options", ["text class"], answer_with_options, OwnOptions)


@pytest.mark.parametrize(
    ("line", "seen"),
    [
        ('base_url = "http://127.0.0.1:9/v1"', "base_url='http://127.0.0.1:9/v1', model=None"),
        ('model = "llama3:latest"', "model='llama3:latest'"),
        ('model = "own.csv"', "model='own.csv'"),
        ('words = "own.csv"', "/own.csv')"),
        ("careful = true\nanything = false", "careful=True, anything=False"),
        ("since = 2024-05-06", "date(2024, 5, 6), tags=frozenset({'a'}), tune=False, class_weights='mine'"),
    ],
)
def test_an_own_methods_options_arrive_as_they_were_given(tmp_path, line, seen):
    (tmp_path / "own.csv").write_text("user,text,label\n" + "".join(f"u,text {n},{'ab'[n % 2]}\n" for n in range(8)))
    method = 'method = "tests.benchmarks.test_stale_and_broken:OWN"'
    (tmp_path / "a.toml").write_text(f'task = "own.csv"\nmetric = "macro-f1"\n[methods.own]\n{method}\n{line}\n')
    run = benchmarks.run(config="a.toml")
    assert seen in run.predictions["prediction"][0]
    assert benchmarks.run(config=run.folder / "run.toml", out="again").predictions.equals(run.predictions)


def test_a_fault_in_the_shared_pass_is_reported_and_the_model_is_the_same(tweet_file, monkeypatch):
    def result(out):
        options = {"fedavg": {"rounds": 2, "hidden": 2, "curve_points": 1}}
        return benchmarks.run("sent140", data=tweet_file, methods=["fedavg"], options=options, out=out)

    whole = result("whole")
    monkeypatch.setattr("baselines_fl.client.trainer.Trainer.fused_mean", lambda *arguments: {}["a slip"])
    broken = result("broken")
    assert any(
        "shared backward pass failed (KeyError: 'a slip')" in w for w in broken.results["methods"][0]["warnings"]
    )
    assert broken.predictions["prediction"].equals(whole.predictions["prediction"])


@pytest.mark.parametrize(("free", "advice"), [(2**40, "Check the disk"), (0, "Make room")])
def test_room_is_advised_only_if_the_disk_lacks_it(cli, tweet_file, monkeypatch, free, advice):
    def failing(*arguments, **keywords):
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode = sqlite3.SQLITE_IOERR_WRITE
        raise error

    monkeypatch.setattr("sqlite3.connect", failing)
    monkeypatch.setattr("shutil.disk_usage", lambda path: shutil._ntuple_diskusage(2**41, 0, free))
    monkeypatch.setattr(
        "leaf_data.access.Access.pooled_federation", lambda access: ResultCache("x", True).through([1], list)
    )
    status, _, error = cli("run", "sent140", "--data", tweet_file, "--methods", "majority")
    assert status == 2 and os.strerror(errno.EIO) in error and advice in error and ("Make room" in error) == (not free)


def test_a_read_only_cache_names_the_variable_that_moves_it(cli, tweet_file, empty_cache, monkeypatch):
    assert cli("data", "info", "sent140", "--data", tweet_file)[0] == 0
    # Root may write anywhere, so the system's answer is given here.
    monkeypatch.setattr("os.access", lambda path, mode: not Path(path).is_relative_to(empty_cache))
    status, _, error = cli("data", "info", "sent140", "--data", tweet_file)
    assert status == 2 and "read-only" in error and "SILOBENCH_CACHE" in error


@pytest.mark.parametrize("name", ["predictions.parquet", "users.parquet", "results.json"])
def test_a_damaged_run_folder_says_what_to_do(cli, tweet_file, name):
    command = ["run", "sent140", "--data", tweet_file, "--methods", "majority", "--out", "out"]
    assert cli(*command)[0] == 0
    os.truncate(f"out/{name}", 200)
    status, _, error = cli(*command)
    assert status == 2 and name in error and "remove the run folder or name another --out" in error
