"""Commands in real processes that can be killed. They fork from one that has done the slow imports."""

import multiprocessing
import os
import resource
import signal as signals
import sys
import threading
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["benchmarks.runner.execution", "baselines_fl.methods.federated", "reports.render.page", "openai", "torch._dynamo"]
)


def start(*arguments, signal=None, at_write=None, largest_file=None, every=1):
    """The process sends itself `signal` in the middle of its write number `at_write`.

    Of the checkpoints that it is offered, it writes one in `every`. Standard error goes to `said.txt`.
    """
    facts = [list(map(str, arguments)), dict(os.environ), signal, at_write, largest_file, every]
    process = FORKS.Process(target=_command, args=facts, daemon=True)
    process.start()
    return process


def status(process):
    process.join(180)
    process.kill()
    return process.exitcode


def said():
    return Path("said.txt").read_text()


def _command(arguments, environment, signal, at_write, largest_file, every):
    from benchmarks.cli.main import main
    from benchmarks.runner import execution
    from silo_core.storage.checkpoints import Checkpoint

    signals.signal(signals.SIGINT, signals.default_int_handler)  # a shell starts background jobs without it
    os.environ.clear()
    os.environ.update(environment)
    sys.stderr = Path("said.txt").open("w")  # noqa: SIM115
    counts, fsync, offer = {"writes": 0, "offers": 0}, os.fsync, Checkpoint.offer

    def write(descriptor):
        counts["writes"] += threading.current_thread() is threading.main_thread()
        if counts["writes"] == at_write:
            counts["writes"] += 1
            os.kill(os.getpid(), signal)
        fsync(descriptor)

    def sometimes(self, state, last=False):
        counts["offers"] += 1
        return (last or counts["offers"] % every == 0) and offer(self, state, last=True)

    os.fsync, Checkpoint.offer, execution._write_page = write, sometimes, lambda run: None
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.exit(main(arguments))
