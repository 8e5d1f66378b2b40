"""Made-up files of sites, and studies on them: in one process without Flower, or as the real commands."""

import json
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import silobench
from benchmarks.sites import coordinator, site
from benchmarks.sites.study import Study
from tests.support.command_line import output_of
from tests.support.processes import Forked

NAMES = ("a", "b", "c")


def patients(sizes=(160, 120, 200), seed=0):
    """Return the rows of three hospitals, whose diagnoses follow the same rule but differ in how common they are."""
    random, rows = np.random.default_rng(seed), sum(sizes)
    table = pd.DataFrame(random.normal(size=(rows, 6)).round(2), columns=[f"lab{number}" for number in range(6)])
    table["ward"], table["site"] = (
        random.choice(["north", "south", "east"], rows),
        np.repeat(NAMES[: len(sizes)], sizes),
    )
    risk = table.iloc[:, :6] @ np.linspace(1, -1, 6) + (table["ward"] == "east") + (table["site"] == "b")
    return table.assign(label=np.where(risk + random.normal(size=rows) > 0.5, "ill", "well"))


def write_files(table, folder=Path()):
    """Write a file for each site, and all.csv for the simulation. Without a column `user`, each site is one user."""
    for name, own in table.groupby("site"):
        own.drop(columns="site").to_csv(folder / f"{name}.csv", index=False)
    pooled = table.drop(columns="site") if "user" in table else table.rename(columns={"site": "user"})
    pooled.to_csv(folder / "all.csv", index=False)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def init(*flags, folder="study", names=NAMES, address="127.0.0.1:9"):
    output_of("sites", "init", folder, "--names", ",".join(names), "--address", address, *flags)
    return Path(folder)


def log_of(folder):
    return [json.loads(line) for line in (Path(folder) / "sent.jsonl").read_text().splitlines()]


def assert_same_verdict(real, simulated, points=0.004):
    """Scores must be equal. An interval's ends are Monte Carlo draws, and may differ by so much."""
    ours, theirs = (silobench.Run(folder) for folder in (real, simulated))
    for column in ("score", "user_mean"):
        assert list(ours.table[column]) == pytest.approx(list(theirs.table[column]), rel=1e-5, abs=1e-7)
    exact = ("decision", "finalists", "recommended", "metric", "population", "look", "folds", "users", "test_examples")
    assert {key: ours.decision[key] for key in exact} == {key: theirs.decision[key] for key in exact}
    assert ours.decision["difference"] == pytest.approx(theirs.decision["difference"], rel=1e-4, abs=1e-7)
    assert ours.decision["interval"] == pytest.approx(theirs.decision["interval"], abs=points)


class Killed(BaseException):
    """Ends a party at once, as a signal would."""


class Network:
    """Stands in for Flower, for sites in threads. Only one computes at a time, since they share global generators.

    `on_reply(name, envelope)` sees each message of a site before it is delivered.
    """

    def __init__(self, names, on_reply):
        self.turn, self.on_reply, self.has_ended = threading.Lock(), on_reply, False
        self.to_site, self.to_server = ({name: queue.Queue() for name in names} for _ in range(2))
        self.online = set(names)

    def send(self, name, envelope):
        self.to_site[name].put(envelope)

    def receive(self, name):
        return None if self.to_server[name].empty() else self.to_server[name].get()

    def is_online(self, name):
        return name in self.online

    def has_fetched(self, name):
        return self.to_site[name].empty() or name not in self.online


class Line:
    def __init__(self, network, name):
        self.network, self.name, self.owes_a_reply = network, name, False

    def receive(self, seconds=None):
        self.network.turn.release()
        envelope = self.network.to_site[self.name].get()
        self.network.turn.acquire()
        if envelope is None:
            raise Killed
        self.owes_a_reply = True
        return envelope

    def reply(self, envelope):
        self.owes_a_reply = False
        self.network.on_reply(self.name, envelope)
        self.network.to_server[self.name].put(envelope)


def run_in_threads(folder="study", out="real", on_reply=lambda name, envelope: None, peers=None):
    """Run a study, and return for each site and for "coordinator" the error with which it ended, if any."""
    folder = Path(folder)
    study = Study.read(folder, of_a_site=False)
    network = Network(study.keys, on_reply)

    def join(name):
        try:
            with network.turn:
                line, known = Line(network, name), (peers or {}).get(name, [])
                site.join(folder / name, Path(f"{name}.csv").absolute(), {}, line, known, offline=True)
        finally:
            network.online.remove(name)

    with ThreadPoolExecutor(len(study.keys) + 1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(coordinator, "_POLL_SECONDS", 0.001)
        parties = {name: pool.submit(join, name) for name in study.keys}
        parties["coordinator"] = pool.submit(coordinator.coordinate, study, folder, network, Path(out), wait=0.05)
        parties["coordinator"].exception()
        for name in study.keys:
            network.send(name, None)
    return {name: party.exception() for name, party in parties.items() if party.exception()}


def finish_in_threads(*arguments, **keywords):
    for error in run_in_threads(*arguments, **keywords).values():
        if not isinstance(error, Killed):
            raise error


class Commands(ExitStack):
    """Starts commands as processes, each with a log and a cache in its own folder, and ends those that still run."""

    def start(self, folder, *words, program=None):
        """Without a `program` the command is Silobench's, in a process that need not do the slow imports again."""
        folder, words = Path(folder).absolute(), list(map(str, words))
        log = self.enter_context((folder / "terminal.txt").open("a"))
        variables = os.environ | {"SILOBENCH_CACHE": str(folder / "cache"), "FLWR_HOME": str(folder / "flower")}
        variables |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if program:
            process = subprocess.Popen([*program, *words], cwd=folder, stdout=log, stderr=log, env=variables)
        else:
            process = Forked(words, folder, log.name, variables)
        self.callback(process.wait)
        self.callback(process.terminate)
        process.terminal = folder / "terminal.txt"
        return process


def succeed(*processes):
    for process in processes:
        assert process.wait(240) == 0, process.terminal.read_text()


def wait_until(condition, *processes):
    end = time.monotonic() + 240
    while not condition():
        for process in processes:
            assert process.poll() is None and time.monotonic() < end, process.terminal.read_text()
        time.sleep(0.05)
