"""Real processes are killed at many points, and the same command must end as an unbroken run does."""

import hashlib
import json
import os
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from flwr.serverapp.strategy import FedAvg

from benchmarks import Run
from leaf_data.downloads import DownloadError, WebFile
from silo_core.storage.checkpoints import Checkpoint
from tests.support import processes, tweets
from tests.support.apis import api, hosted, vllm
from tests.support.processes import said, start, status
from tests.support.servers import serving

pytestmark = [pytest.mark.usefixtures("empty_cache"), pytest.mark.xdist_group("forks")]


class Slowing(FedAvg):
    """With state of its own, in itself and in what it sends along."""

    def __init__(self):
        super().__init__(fraction_evaluate=0.0)
        self.rounds = []

    def configure_train(self, server_round, arrays, config, grid):
        self.rounds.append(server_round)
        config["proximal-mu"] = config.get("proximal-mu", 0.0) + 0.01 * sum(self.rounds)
        return super().configure_train(server_round, arrays, config, grid)


class Handled(FedAvg):
    def __init__(self):
        super().__init__(fraction_evaluate=0.0)
        self.handle = object()


def command(file, method, settings):
    sets = [f"--set={method}.{setting}" for setting in settings.split()]
    return ["run", "sent140", "--data", file, "--device", "cpu", "--methods", method, *sets]


def outcome(folder):
    """All but the time."""
    run = Run(folder)
    (result,) = run.results["methods"]
    assert not (run.folder / "checkpoints").exists() and not list(run.folder.rglob("*.partial"))
    return run.predictions.to_json(double_precision=15), run.users.to_json(), result | {"seconds": None}


FL = "rounds=8 cohort=5 hidden=8 batch_size=3 learning_rate=0.3"


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        pytest.param(
            "fedavg",
            f"{FL} strategy=fedadam epsilon=4 secret_seed=false class_weights=balanced dropouts=0.2",
            marks=pytest.mark.slow,
        ),
        pytest.param("fedavg", f"{FL} secure=true dropouts=0.3", marks=pytest.mark.slow),
        pytest.param("fedavg", f"{FL} strategy=fedavgm rounds=3 tune=true", marks=pytest.mark.slow),
        pytest.param("fedavg", f"{FL} strategy=decentralised neighbours=2", marks=pytest.mark.slow),
        pytest.param("fedavg", f"{FL} strategy=tests.benchmarks.test_resuming:Slowing", marks=pytest.mark.slow),
        pytest.param("personalised", f"{FL} client=ditto rounds=4", marks=pytest.mark.slow),
        ("central", "hidden=8 batch_size=8 least_steps=12"),
        pytest.param("local-only", "hidden=8 epochs=1", marks=pytest.mark.slow),
    ],
)
def test_training_goes_on_after_a_kill_at_any_write(tweet_file, method, settings):
    asked = command(tweet_file, method, settings)
    assert status(start(*asked, "--out", "whole")) == 0
    # Each attempt gets a little further, and loses what it did since its last checkpoint.
    for attempt in range(1, 60):
        kind = signal.SIGINT if attempt % 3 == 0 else signal.SIGKILL
        ended = status(start(*asked, "--out", "broken", signal=kind, at_write=attempt + 2, every=2))
        if ended not in {130, -signal.SIGKILL}:
            break
    assert ended == 0 and attempt > 3, said()
    assert outcome("broken") == outcome("whole")


def test_it_goes_on_from_the_last_round_and_not_from_a_damaged_or_another_checkpoint(tweet_file):
    asked = command(tweet_file, "fedavg", FL)
    assert status(start(*asked, "--out", "whole")) == 0
    assert status(start(*asked, "--out", "a", signal=signal.SIGKILL, at_write=13)) == -signal.SIGKILL
    (file,) = Path("a").rglob("server")
    done = Checkpoint(str(file.parent), "server").load()["round"]
    Checkpoint(str(file.parent.parent), "seconds").save(1000.0)
    shutil.copytree("a", "damaged"), shutil.copytree("a", "other")
    assert status(start(*asked, "--out", "a")) == 0 and f"going on after round {done}." in said() and 0 < done < 8
    assert Run("a").results["methods"][0]["seconds"] > 1000
    (file,) = Path("damaged").rglob("server")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert status(start(*asked, "--out", "damaged")) == 0 and "is damaged" in said()
    assert outcome("a") == outcome("damaged") == outcome("whole")
    assert status(start(*asked, "--set=fedavg.cohort=4", "--out", "other")) == 0
    assert "going on" not in said() and "resuming" not in said()


def test_a_secret_seed_leaves_no_cohort_in_a_checkpoint_and_spends_the_same_epsilon(tweet_file):
    asked = command(tweet_file, "fedavg", f"{FL} epsilon=4 secret_seed=true")
    assert status(start(*asked, "--out", "a", signal=signal.SIGKILL, at_write=13)) == -signal.SIGKILL
    usage = Checkpoint(str(next(Path("a").rglob("server")).parent), "server").load()["usage"]
    assert usage["noisy_rounds"] > 0 == len(usage["users"]) and status(start(*asked, "--out", "a")) == 0
    (result,) = Run("a").results["methods"]
    assert usage["fused"] == 0 and result["details"]["fused_updates"] is None
    assert result["details"]["noisy_rounds"] == 8 and 3.9 < result["epsilon"] <= 4


def test_a_strategy_that_cannot_be_stored_trains_and_says_so(tweet_file):
    asked = command(tweet_file, "fedavg", f"{FL} strategy=tests.benchmarks.test_resuming:Handled")
    assert status(start(*asked)) == 0 and said().count("no further checkpoint") == 1


@pytest.mark.parametrize("largest_file", [600, 6_000, 100_000])
def test_a_write_that_finds_no_room_stops_the_run_and_loses_nothing(tweet_file, largest_file):
    asked = [*command(tweet_file, "fedavg", FL), "--out"]
    assert status(start(*asked, "full", largest_file=largest_file)) == 2 and "Make room" in said()
    assert status(start(*asked, "full")) == status(start(*asked, "whole")) == 0
    assert outcome("full") == outcome("whole")


@pytest.mark.parametrize(("server", "flags"), [(vllm, ["--no-cache"]), (hosted, [])])
def test_no_answer_is_bought_twice_but_those_in_flight(tweet_file, server, flags):
    running, seen, kills = [], [], {15: signal.SIGKILL, 29: signal.SIGINT, 47: signal.SIGKILL}  # after the probe

    def behave(path, body):
        place = next(number for number, (_, one) in enumerate(seen) if one is body)
        if place in kills:
            os.kill(running[-1].pid, kills[place])
            time.sleep(0.3)
        return server(path, body)

    with api(behave, seen) as address:
        asked = [*command(tweet_file, "few-shot", f"base_url={address} model=any concurrency=2 retries=0"), *flags]
        statuses = []
        for _ in range(4):
            running.append(start(*asked, "--out", "broken"))
            statuses.append(status(running[-1]))
        bought = Counter(json.dumps(body) for _, body in seen)
        assert status(start(*asked, "--no-cache", "--out", "whole")) == 0
    assert statuses == [-signal.SIGKILL, 130, -signal.SIGKILL, 0] and len(bought) > 60
    assert bought.total() - len(bought) <= 2 * len(kills)
    pd.testing.assert_frame_equal(Run("broken").predictions, Run("whole").predictions)
    assert Run("broken").results["methods"][0]["details"]["input_tokens"] >= 100 * 57


def test_a_server_that_changed_its_model_does_not_finish_anothers_run(tweet_file, cli):
    seen, served = [], ["old"]

    def behave(path, body):
        served[0] = "new" if len(seen) >= 20 else "old"
        status, reply = vllm(path, body)
        return status, reply | {"model": served[0]}

    with api(behave, seen) as address:
        asked = command(tweet_file, "zero-shot", f"base_url={address} model=any concurrency=1")
        assert "now has new" in cli(*asked, "--out", "a")[2] and cli(*asked, "--out", "a")[0] == 0
    assert len(seen) == 20 + 1 + 60


def test_local_prompting_goes_on_from_its_last_batch_without_the_cache(tmp_path, tiny_lm, cli, monkeypatch):
    from foundation_models.language.local import LocalModel

    file, score, sizes = tweets.write(tmp_path / "a.csv", tweets.rows(20, 20)), LocalModel.score_with_states, []

    def counted(self, requests):
        sizes.append(len(requests))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return score(self, requests)

    monkeypatch.setattr(LocalModel, "score_with_states", counted)
    asked = [*command(file, "few-shot", f"model={tiny_lm}"), "--no-cache", "--out"]
    assert [cli(*asked, out)[0] for out in ("broken", "broken", "whole")] == [130, 0, 0]
    assert sizes == [64, 64, 64, 64, 8, 64, 64, 64, 8]
    assert Run("broken").predictions["prediction"].equals(Run("whole").predictions["prediction"])


def fetch(home, environment):
    os.environ.update(environment)
    home.fetch("source")


@pytest.mark.parametrize("ranges", ["honoured", "ignored", "of another file"])
def test_a_killed_download_goes_on_from_its_last_byte(monkeypatch, empty_cache, ranges):
    content, starts = os.urandom(2**20), []
    home = WebFile("http://127.0.0.1/a.bin", "a.bin", hashlib.sha256(content).hexdigest())

    def answer(request):
        starts.append(int(request.headers.get("Range", "bytes=0-")[6:-1]))
        code, rest = (206, content[starts[-1] :]) if starts[-1] and ranges != "ignored" else (200, content)
        if len(starts) < 3:  # a part, and then silence
            request.wfile.write(b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n" % (code, len(rest)) + rest[: 2**18])
            part, wanted = empty_cache / "downloads/source/.a.bin.partial", len(content) - len(rest) + 2**18
            for _ in range(100):
                time.sleep(0.3)
                if part.exists() and part.stat().st_size == wanted:
                    break
            process.kill()
        return code, rest[::-1] if code == 206 and ranges == "of another file" else rest

    with serving(answer) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        for _ in range(2):
            process = processes.FORKS.Process(target=fetch, args=[home, dict(os.environ)])
            process.start()
            assert status(process) == -signal.SIGKILL and home.cached("source") is None
        assert home.fetch("source").read_bytes() == content
    expected = {"honoured": [0, 1, 2], "ignored": [0, 1, 1], "of another file": [0, 1, 2, 0]}[ranges]
    assert starts == [2**18 * part for part in expected]
    home.cached("source").write_bytes(b"damaged")
    with pytest.raises(DownloadError):
        home.cached("source") or home.fetch("source")
