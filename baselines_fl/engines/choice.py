"""The engines on which a training runs: this process, Flower's simulation on Ray, or the nodes of a real federation.

In this process, small models train in threads, one client on each core. A grid gets its requests a few at a time.
"""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from itertools import count, islice
from typing import TypeVar

import torch
from flwr.app import Context as FlowerContext
from flwr.app import Message
from flwr.serverapp import Grid, ServerApp

from baselines_fl.client import heads_together
from baselines_fl.client.client_app import from_request, to_update
from baselines_fl.client.trainer import ClientUpdate, Trainer, TrainRequest, client_failure
from baselines_fl.engines import flower_runtime
from baselines_fl.server.round_runner import Engine
from silo_core.context import Context
from silo_core.errors import MethodError, first_line

_REQUESTS_PER_THREAD = 8
_POLL_SECONDS = 0.02
_CONNECT_SECONDS = 300
"""How long to wait for the first node to connect."""
_REQUESTS_PER_NODE = 2
Result = TypeVar("Result")
Connect = Callable[[Trainer], Engine]
"""A function that returns the engine on which a trainer's clients run."""

FLOWER_GRID: ContextVar[Grid] = ContextVar("FLOWER_GRID")
"""Set by the ServerApp that `flwr run` starts."""


def local_engine(trainer: Trainer) -> Engine:
    """Return the local engine for a trainer."""
    if heads_together.is_possible(trainer):
        return Engine(partial(heads_together.train, trainer), in_process=True)
    if torch.get_num_threads() > 1 and trainer.thread_safe and trainer.learner.device.type == "cpu":
        return Engine(_ClientThreads(trainer).train, in_process=True)
    return Engine(partial(map, trainer.train_client), in_process=True)


class _ClientThreads:
    """A pool of threads, each with its own copy of the model."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._count, self._per_thread = trainer, torch.get_num_threads(), threading.local()
        self._pool, self._thread_started = ThreadPoolExecutor(self._count), False

    def train(self, requests: Iterable[TrainRequest]) -> Iterator[ClientUpdate]:
        """Yield the updates in the order of the requests, so that sums do not depend on which thread was faster."""
        waiting, running = iter(requests), dict[int, Future[ClientUpdate]]()
        try:
            while chunk := list(islice(waiting, _REQUESTS_PER_THREAD * self._count)):
                # The longest first, so that the threads end together.
                by_size = sorted(chunk, key=lambda request: -self._trainer.sizes[request.user])
                running = {request.user: self._pool.submit(self._train_client, request) for request in by_size}
                yield from (running.pop(request.user).result() for request in chunk)
        finally:
            for future in running.values():
                future.cancel()
            # A thread's setting also becomes the default of threads that start later.
            if self._thread_started:
                self._thread_started = False
                torch.set_num_threads(self._count)

    def _train_client(self, request: TrainRequest) -> ClientUpdate:
        if not hasattr(self._per_thread, "trainer"):
            torch.get_num_threads()  # PyTorch sets a thread up at its first use, which would undo the next line
            torch.set_num_threads(1)
            self._thread_started, self._per_thread.trainer = True, copy.copy(self._trainer)
            self._per_thread.trainer.learner = copy.deepcopy(self._trainer.learner)
        return self._per_thread.trainer.train_client(request)


def grid_engine(grid: Grid, stop: threading.Event, trainer: Trainer) -> Engine:
    """Return the engine for a grid. It gives up with an error once `stop` is set."""
    return Engine(partial(_train, grid, stop, trainer), in_process=False)


def _train(
    grid: Grid, stop: threading.Event, trainer: Trainer, requests: Iterable[TrainRequest]
) -> Iterator[ClientUpdate]:
    def wait() -> None:
        if stop.wait(_POLL_SECONDS):
            raise MethodError("the simulation was stopped")

    for polls in count():
        if nodes := sorted(grid.get_node_ids()):
            break
        if polls * _POLL_SECONDS > _CONNECT_SECONDS:
            raise MethodError(f"no Flower node connected in {_CONNECT_SECONDS} s")
        wait()
    job, unsent = trainer.job.model_dump_json(), enumerate(requests)
    sent: deque[tuple[str, TrainRequest]] = deque()
    replies: dict[str, Message] = {}
    while True:
        for index, request in islice(unsent, _REQUESTS_PER_NODE * len(nodes) - len(sent)):
            message = Message(from_request(job, request), nodes[index % len(nodes)], "train")
            (message_id,) = grid.push_messages([message])
            sent.append((message_id, request))
        if not sent:
            return
        while sent[0][0] not in replies:
            wait()
            pulled = grid.pull_messages([message_id for message_id, _ in sent if message_id not in replies])
            replies |= {reply.metadata.reply_to_message_id: reply for reply in pulled}
        message_id, request = sent.popleft()
        reply = replies.pop(message_id)
        if reply.has_error():
            (name,) = trainer.federation.names([request.user])
            # The client's message usually names the user and the round already.
            reason = (reply.error.reason or "").removeprefix(str(client_failure(name, request.round, "")))
            raise client_failure(name, request.round, first_line(reason))
        yield to_update(reply.content, trainer.learner.device)


def on_engine(context: Context, work: Callable[[Connect], Result]) -> Result:
    """Start the context's engine, call `work` with the function that connects to it, and return its result."""
    if context.engine == "flower":
        return work(partial(grid_engine, FLOWER_GRID.get(), threading.Event()))
    if context.engine == "ray":
        return _simulated(context, work)
    flower_runtime.allow_messages()
    return work(local_engine)


def _simulated(context: Context, work: Callable[[Connect], Result]) -> Result:
    """Run `work` as the server of a Flower simulation on Ray."""
    from baselines_fl.client import client_app

    server, stop = ServerApp(), threading.Event()
    results: list[Result] = []

    @server.main()
    def main(grid: Grid, _: FlowerContext) -> None:
        results.append(work(partial(grid_engine, grid, stop)))

    try:
        flower_runtime.simulate(server, client_app.app, context, stop)
    finally:
        # The server has a thread of its own, which would otherwise wait for ever after a crash.
        stop.set()
    if not results:
        raise MethodError("Flower's simulation ended before the last round")
    return results[0]
