"""Beyond one process: a Ray cluster of two nodes, Ctrl-C, and Flower's own `flwr run`. All on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import benchmarks
from tests.support.ray_cluster import ray_processes, two_nodes

pytest.importorskip("ray")
# These tests look for Ray's processes, so they must not run beside each other.
pytestmark = pytest.mark.xdist_group("ray")
SMALL = {"rounds": 2, "cohort": 4, "hidden": 4, "curve_points": 1}


def assert_same(first, second):
    assert not first.failures and not second.failures
    assert first.predictions.drop(columns="label_scores").equals(second.predictions.drop(columns="label_scores"))
    scores = [np.stack(run.predictions["label_scores"]) for run in (first, second)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    assert first.users.equals(second.users) and first.table["privacy"].equals(second.table["privacy"])


@pytest.mark.slow
def test_a_run_joins_a_cluster_shards_prompting_and_leaves_it_running(tweet_file, tiny_lm):
    options = {"few-shot": {"model": tiny_lm, "demos": "pooled"}, "fedavg": SMALL}
    settings = {"data": tweet_file, "methods": list(options), "options": options, "no_cache": True}
    alone = benchmarks.run("sent140", **settings)
    with two_nodes() as address:
        daemons = ray_processes("raylet/raylet|gcs/gcs_server")
        joined = benchmarks.run("sent140", engine="ray", ray_address=address, **settings)
        assert ray_processes("raylet/raylet|gcs/gcs_server") >= daemons and len(daemons) >= 3
        deadline = time.monotonic() + 20
        while ray_processes("ray::ClientAppActor") and time.monotonic() < deadline:
            time.sleep(0.2)
        assert not ray_processes("ray::ClientAppActor")
    assert_same(alone, joined)
    whole, sharded = (run.results["methods"][0]["details"] for run in (alone, joined))
    assert sharded == whole | {"shards": 4, "nodes": 2}


def test_an_address_where_nothing_answers_exits_2(cli, tweet_file):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        status, _, error = cli("run", "sent140", "--data", tweet_file, "--engine", "ray", "--ray-address", address)
    assert status == 2 and f"No Ray cluster answers at {address}" in error


@pytest.mark.slow
def test_ctrl_c_leaves_no_ray_process(tweet_file):
    before = ray_processes()
    command = [sys.executable, "-m", "benchmarks", "run", "sent140", "--data", tweet_file, "--engine", "ray"]
    with subprocess.Popen([*command, "--methods", "fedavg"], stderr=subprocess.PIPE, text=True) as run:
        try:
            while not ray_processes("ray::ClientAppActor.run"):
                assert run.poll() is None
                time.sleep(0.05)
            run.send_signal(signal.SIGINT)
            error = run.communicate(timeout=45)[1]
        finally:
            run.kill()
    assert run.returncode == 130 and "Traceback" not in error and ray_processes() <= before


@pytest.mark.slow
def test_the_manuals_commands_run_the_app_under_flwr_run_and_end_their_own_superlink(tmp_path):
    import psutil

    root = Path(__file__).parents[2]
    commands = (root / "docs/federated.md").read_text("utf-8").rpartition("```sh\n")[2].partition("```")[0]
    with socket.socket() as first, socket.socket() as second:
        for free, usual in [(first, "39191"), (second, "39193")]:
            free.bind(("127.0.0.1", 0))
            commands = commands.replace(usual, str(free.getsockname()[1]))
    assert "pkill" not in commands and "killall" not in commands
    shutil.copytree(root / "flower-app", tmp_path / "flower-app")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        with (tmp_path / "log").open("w") as log:
            subprocess.run(["bash", "-c", commands], env=environment, stdout=log, stderr=log, timeout=240)
    finally:
        home = str(tmp_path / "runs/flower-home")
        ours = [one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get("FLWR_HOME") == home]
        left = [one for one in psutil.wait_procs(ours, timeout=15)[1] if one.status() != psutil.STATUS_ZOMBIE]
        for process in left:
            process.kill()
    assert "Report:" in (tmp_path / "log").read_text() and not left, (tmp_path / "log").read_text()
    flower = benchmarks.Run(tmp_path / "runs/flower")
    assert flower.results["methods"][0]["details"]["engine"] == "flower"
    assert_same(benchmarks.run(config=tmp_path / "small.toml"), flower)
