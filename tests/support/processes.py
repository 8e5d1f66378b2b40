"""Commands in real processes that can be killed. They fork from one that has done the slow imports."""

import multiprocessing
import os
import resource
import signal as signals
import sys
import threading
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
_OURS = ["benchmarks.runner.execution", "benchmarks.sites.site", "baselines_fl.methods.federated"]
FORKS.set_forkserver_preload([*_OURS, "reports.render.page", "openai", "sentence_transformers", "torch._dynamo"])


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


class Forked:
    """A command in `folder` that writes to the file `log`, with the methods of `subprocess.Popen`."""

    def __init__(self, arguments, folder, log, environment):
        self._process = FORKS.Process(target=_plain_command, args=[arguments, folder, log, environment], daemon=True)
        self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def wait(self, seconds=None):
        self._process.join(seconds)
        return self._process.exitcode

    def poll(self):
        return self._process.exitcode


def _plain_command(arguments, folder, log, environment):
    from benchmarks.cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout = sys.stderr = Path(log).open("a", buffering=1)  # noqa: SIM115
    sys.exit(main(arguments))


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
