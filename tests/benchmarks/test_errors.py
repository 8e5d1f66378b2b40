import subprocess
import sys

import pytest
from filelock import FileLock

import benchmarks
from tests.support.hubs import client_of
from tests.support.servers import serving


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("run sent14", "Did you mean 'sent140'"),
        ("run", "Name a task"),
        ("run sent140 --data absent.csv", "absent.csv does not exist"),
        ("run sent140 --methods fedav", "Did you mean 'fedavg'"),
        ("run sent140 --methods ,", "list of methods is empty"),
        ("run sent140 --set fedavg.round=3", "Did you mean 'rounds'"),
        ("run sent140 --set fedavg.rounds=0", "'0' for rounds"),
        ("run sent140 --set fedavg.learning_rate=nan", "finite"),
        ("run sent140 --set rounds=3", "METHOD.OPTION=VALUE"),
        ("run sent140 --methods majority --set fedavg.rounds=3", "not among this run's"),
        ("run sent140 --user 3", "Did you mean '--users'"),
        ("run sent140 --test-fraction 1", "less than 1"),
        ("run sent140 --seed 1 --seeds 1,2", "not both"),
        ("run sent140 --seeds 0,x", "'x' for seed"),
        ("run sent140 --metric luck", "Unknown metric"),
        ("run sent140 --data tweets.csv --device abacus", "--device abacus"),
        ("run sent140 --data tweets.csv --min-test-examples 99", "the most is 5"),
        ("run sent140 --out tweets.csv", "Not a directory"),
        ("run sent140 --out .", "not a Silobench run"),
        ("run sent140 --out . --seeds 0,1", "holds tweets.csv"),
        ("run --config tweets.csv", "not valid TOML"),
        ("report .", "results.json"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, tweet_file, tmp_path, command, cause):
    before = snapshot(tmp_path)
    status, printed, message = cli(*command.split())
    assert (status, printed, message.count("\n")) == (2, "", 1) and cause in message
    assert snapshot(tmp_path) == before and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"split_seed": 1}, {"users": 3}, {"data": "demo"}, {"classes": "a.toml"}]
)
def test_a_folder_with_another_run_is_refused(tweet_file, change):
    tweet_file.with_name("a.toml").write_text('positive = "glad"')
    settings = {"data": tweet_file, "methods": ["majority"], "out": "out"}
    folder = benchmarks.run("sent140", **settings).folder
    before = snapshot(folder)
    with pytest.raises(benchmarks.InputError, match="holds a run with another"):
        benchmarks.run("sent140", **settings | change)
    assert snapshot(folder) == before


@pytest.mark.slow
def test_two_runs_cannot_write_one_folder(tweet_file, tmp_path):
    with FileLock(tmp_path / "out/.lock"), pytest.raises(benchmarks.InputError, match="Another run"):
        benchmarks.run("sent140", data=tweet_file, methods=["majority"], out="out")


def test_a_model_that_cannot_be_had_is_reported_first_and_fails_only_its_method(cli, tweet_file, tmp_path):
    methods = ["--methods=fedavg,zero-shot", "--set=fedavg.rounds=2", "--set=zero-shot.model=no/such"]
    with serving(lambda request: (404, b"{}")) as (address, _), client_of(address, tmp_path / "hub"):
        status, _, notices = cli("run", "sent140", "--data", tweet_file, "--out", "out", *methods)
    assert status == 3 and notices.startswith("zero-shot cannot run") and "no/such cannot be downloaded" in notices
    run = benchmarks.Run("out")
    assert (run.table["method"].tolist(), list(run.failures)) == (["fedavg"], ["zero-shot"])


def test_a_run_in_which_every_method_fails_says_so(cli, tweet_file, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/model.safetensors").write_text("junk")
    arguments = ["--methods", "similarity", "--set", "similarity.model=broken"]
    status, table, _ = cli("run", "sent140", "--data", tweet_file, *arguments)
    assert status == 3 and "similarity failed: the model" in table


def test_help_and_list_load_no_heavy_library():
    script = "import sys; from benchmarks.cli.main import main; main(['list']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"sent140", "few-shot", "shots"} <= set(words)
    assert not {"torch", "pandas", "pyarrow", "flwr", "matplotlib"} & set(words)
