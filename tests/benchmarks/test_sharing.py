"""The cache among several runs, and run folders among releases."""

import json
import shutil
import stat
import time
from pathlib import Path

import pandas as pd
import pytest

import benchmarks
from silo_core.storage.cache import scratch
from tests.support.apis import api, vllm
from tests.support.processes import said, start, status

pytestmark = pytest.mark.xdist_group("forks")
FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


@pytest.fixture
def embed(tweet_file, tiny_encoder):
    return ["run", "sent140", "--data", tweet_file, "--methods", "similarity", f"--set=similarity.model={tiny_encoder}"]


@pytest.mark.slow
def test_two_runs_fill_one_empty_cache_at_once(embed, empty_cache):
    assert list(map(status, [start(*embed, "--out", out) for out in "ab"])) == [0, 0], said()
    pd.testing.assert_frame_equal(benchmarks.Run("a").predictions, benchmarks.Run("b").predictions)
    assert len([entry for entry in (empty_cache / "corpora").iterdir() if entry.is_dir()]) == 1


def test_two_runs_at_once_buy_each_answer_once(tweet_file, empty_cache):
    seen = []
    with api(lambda *request: time.sleep(0.05) or vllm(*request), seen) as address:
        asked = [
            "run",
            "sent140",
            "--data",
            tweet_file,
            "--methods",
            "zero-shot",
            f"--set=zero-shot.base_url={address}",
        ]
        assert list(map(status, [start(*asked, "--out", out) for out in "ab"])) == [0, 0]
    assert len(seen) == 2 + 60  # each run's probe


@pytest.mark.parametrize("damage", ["a changed byte", "zeros", "cut off"])
def test_every_damaged_entry_is_rebuilt(cli, embed, empty_cache, damage):
    cli(*embed, "--out", "a")
    for file in (file for file in empty_cache.rglob("*") if file.is_file() and file.name != "manifest.json"):
        content = bytearray(file.read_bytes())
        if damage == "a changed byte":
            content[600::97] = bytes(byte ^ 0x40 for byte in content[600::97])
        file.unlink()  # the first run may still have it mapped
        file.write_bytes({"zeros": bytes(len(content)), "cut off": content[: len(content) // 2]}.get(damage, content))
    assert cli(*embed, "--out", "b")[0] == 0
    pd.testing.assert_frame_equal(benchmarks.Run("a").predictions, benchmarks.Run("b").predictions)


def test_the_cache_is_private_and_a_command_shows_and_clears_it(cli, embed, empty_cache):
    (empty_cache / "corpora").mkdir(parents=True, mode=0o755)
    (empty_cache / "mine.txt").write_text("kept")
    (empty_cache / "scratch" / "of-a-killed-run").mkdir(parents=True)
    cli(*embed)
    assert {stat.S_IMODE(part.stat().st_mode) for part in empty_cache.iterdir() if part.is_dir()} == {0o700}
    assert not (empty_cache / "scratch" / "of-a-killed-run").exists()

    def held():
        return {part for part, size in json.loads(cli("cache", "--json")[1])["bytes"].items() if size}

    with scratch():
        assert "A run is using" in cli("cache", "clear")[2]
    assert held() == {"corpora", "federations", "results"} and "Did you mean" in cli("cache", "clear", "result")[2]
    assert cli("cache", "clear", "results")[0] == 0 and held() == {"corpora", "federations"}
    assert cli("cache", "clear")[0] == 0 and not held() and (empty_cache / "mine.txt").exists()


def test_a_format_1_run_folder_always_opens(cli, tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    status, printed, _ = cli("report", run)
    assert status == 0 and "fedavg" in printed and "fedavg" in (run / "report.html").read_text()
    assert cli("check", run, "--against", FORMAT_1 / "expected.json")[0] == 0
    assert benchmarks.Run(run).table.shape[0] == 3


@pytest.mark.parametrize("action", ["report", "check", "run"])
def test_a_newer_run_folder_is_refused_and_left_as_it_is(cli, tmp_path, action):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    (run / "results.json").write_text('{"format": 2, "anything": "else"}')
    before = {file: file.read_bytes() for file in run.iterdir()}
    asked = {
        "check": [run, "--against", FORMAT_1 / "expected.json"],
        "run": ["sent140", "--data", "demo", "--out", run],
    }
    status, _, said = cli(action, *asked.get(action, [run]))
    assert status == 2 and "format 2" in said and before == {file: file.read_bytes() for file in run.iterdir()}
