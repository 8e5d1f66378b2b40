"""The engines on which clients train: this process, Flower's simulation on Ray, or the nodes of a real federation.

In this process, linear heads train many at once, and small models in threads. Flower's nodes get their requests a few
at a time. This file uses what Flower calls private or deprecated, so `pyproject.toml` pins its version.
"""

import copy
import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count, islice
from typing import Any, TypeVar

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.app import Context as FlowerContext
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.task_identity import TaskIdentity
from torch import Tensor

from baselines_fl.client.trainer import ClientUpdate, Trainer, TrainRequest, app, client_failure, fields_of, to_content
from baselines_fl.models.networks.head import Head
from baselines_fl.server.round_runner import Engine
from leaf_data.arrays import Indices
from leaf_data.examples import Examples
from silo_core.context import Context
from silo_core.errors import MethodError, first_line
from silo_core.runtime import ray_session
from silo_core.runtime.progress import notice

_REQUESTS_PER_THREAD = 8
_POLL_SECONDS = 0.02
_CONNECT_SECONDS = 300
"""How long to wait for the first node to connect."""
_REQUESTS_PER_NODE, _NODES_PER_WORKER = 2, 4
"""Flower hands out messages ten times a second, so a worker needs a queue to stay busy."""
Result = TypeVar("Result")
Connect = Callable[[Trainer], Engine]
"""A function that returns the engine on which a trainer's clients run."""

FLOWER_GRID: ContextVar[Grid] = ContextVar("FLOWER_GRID")
"""Set by the ServerApp that `flwr run` starts."""


def _local_engine(trainer: Trainer) -> Engine:
    learner, options = trainer.learner, trainer.job.options
    if isinstance(learner, Head) and options.optimizer == "sgd" and not (trainer.client or options.steps):
        return partial(_train_heads, trainer, learner)
    if torch.get_num_threads() > 1 and trainer.thread_safe and learner.device.type == "cpu":
        return _ClientThreads(trainer).train
    return partial(map, trainer.train_client)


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


def _train_on_grid(
    grid: Grid, stop: threading.Event, trainer: Trainer, requests: Iterable[TrainRequest]
) -> Iterator[ClientUpdate]:
    """Yield the updates from Flower's nodes. Give up with an error once `stop` is set."""

    def wait() -> None:
        if stop.wait(_POLL_SECONDS):
            raise MethodError("the simulation was stopped")

    for polls in count():
        if nodes := sorted(grid.get_node_ids()):
            break
        if polls * _POLL_SECONDS > _CONNECT_SECONDS:
            raise MethodError(f"no Flower node connected in {_CONNECT_SECONDS} s")
        wait()
    job, unsent = ConfigRecord({"job": trainer.job.model_dump_json()}), enumerate(requests)
    sent, replies = deque[tuple[str, TrainRequest]](), dict[str, Message]()
    while True:
        for index, request in islice(unsent, _REQUESTS_PER_NODE * len(nodes) - len(sent)):
            content = RecordDict({**to_content(request), "job": job})
            (message_id,) = grid.push_messages([Message(content, nodes[index % len(nodes)], "train")])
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
        yield ClientUpdate(**fields_of(reply.content, trainer.learner.device))


def on_engine(context: Context, work: Callable[[Connect], Result]) -> Result:
    """Start the context's engine, call `work` with the function that connects to it, and return its result."""
    if context.engine == "flower":
        return work(lambda trainer: partial(_train_on_grid, FLOWER_GRID.get(), threading.Event(), trainer))
    if context.engine == "ray":
        return _simulated(context, work)
    # Outside Flower's runtime, a `Message` cannot be built without these private ids.
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    return work(_local_engine)


def _simulated(context: Context, work: Callable[[Connect], Result]) -> Result:
    """Run `work` as the server of a Flower simulation on Ray."""
    server, stop, results = ServerApp(), threading.Event(), list[Result]()

    @server.main()
    def main(grid: Grid, _: FlowerContext) -> None:
        results.append(work(lambda trainer: partial(_train_on_grid, grid, stop, trainer)))

    try:
        with ray_session.joined(context) as workers, _stopping_on_ctrl_c(stop):
            from flwr.simulation import run_simulation

            logging.getLogger("flwr").setLevel(logging.CRITICAL)
            backend: Any = {"client_resources": ray_session.needs(context)}
            run_simulation(server, app, _NODES_PER_WORKER * workers, backend_config=backend)
    finally:
        stop.set()  # the server has a thread of its own, which would otherwise wait for ever after a crash
    if not results:
        raise MethodError("Flower's simulation ended before the last round")
    return results[0]


@contextmanager
def _stopping_on_ctrl_c(stop: threading.Event) -> Iterator[None]:
    """Make Ctrl-C set `stop`, so that the server ends first. Otherwise Flower ends Ray and its threads hang."""

    def interrupted(*signal_and_frame: object) -> None:
        if stop.is_set():
            import ray

            ray.shutdown()
            os._exit(130)
        notice("Stopping once the users at work are done. Ctrl-C again stops at once.")
        stop.set()

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, interrupted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if stop.is_set():
            raise KeyboardInterrupt from None


_MOST_VALUES = 2**23
"""How many numbers the embeddings, targets and weights of one group of users may have."""
_PADDING = -1


def _train_heads(trainer: Trainer, head: Head, requests: Iterable[TrainRequest]) -> Iterator[ClientUpdate]:
    """Train many users' linear heads at once, by plain gradient steps, and yield the updates in order.

    Every user has their own copy of the weights. One batched matrix product takes the first step of all users, the next
    their second step, and so on. Each user gets the same batches as alone, and so the same update up to rounding.
    """
    group, values, width = list[TrainRequest](), 0, head.linear.in_features + len(head.classes)
    padded = min(trainer.job.options.batch_size, int(trainer.sizes.max()))  # no batch is padded beyond this
    for request in requests:
        own = max(int(trainer.sizes[request.user]), padded) * width + 2 * len(request.start)
        is_special = request.wants_loss or request.attack_scale is not None or request.forged is not None
        if is_special or values + own > _MOST_VALUES:
            yield from _train_group(trainer, head, group)
            group, values = [], 0
        if is_special or own > _MOST_VALUES:
            yield trainer.train_client(request)
        else:
            group.append(request)
            values += own
    yield from _train_group(trainer, head, group)


def _train_group(trainer: Trainer, head: Head, requests: Sequence[TrainRequest]) -> Iterator[ClientUpdate]:
    if not requests:
        return
    options, number = trainer.job.options, requests[0].round
    # With the largest users first, those who still have steps to take are always the first few.
    ordered = sorted(requests, key=lambda request: -trainer.sizes[request.user])
    users = [request.user for request in ordered]
    names = trainer.federation.names(users)
    drawn = [trainer.draw_rows(user, name, number) for user, name in zip(users, names, strict=True)]
    examples = trainer.federation.examples.take(np.concatenate([rows for rows, _ in drawn]))
    steps = _steps(drawn, min(options.batch_size, int(trainer.sizes[users[0]])), options.epochs)
    starts = torch.stack([request.start for request in ordered])
    pull = float(requests[0].config.get("proximal-mu", 0))
    updates = _descend(head, starts, examples, steps, trainer.job.learning_rate(number), pull) - starts
    positions = {user: position for position, user in enumerate(users)}
    for request in requests:
        position = positions[request.user]
        sent = trainer.pipeline.on_client(updates[position], trainer.client_context(request, names[position]))
        yield ClientUpdate(sent, options.epochs * int(trainer.sizes[request.user]))


def _steps(drawn: Sequence[tuple[Indices, np.random.Generator]], batch_size: int, epochs: int) -> list[Indices]:
    """Return for each step a matrix with a row for each user who takes it: the positions of their batch's examples."""
    batches, first = [], 0
    for rows, random in drawn:
        order = np.arange(first, first + len(rows))
        own = np.full((epochs, -(-len(rows) // batch_size) * batch_size), _PADDING)
        for epoch in range(epochs):
            if epoch > 0:
                order = order[random.permutation(len(order))]
            own[epoch, : len(order)] = order
        batches.append(own.reshape(-1, batch_size))
        first += len(rows)
    return [np.stack([own[step] for own in batches if step < len(own)]) for step in range(len(batches[0]))]


@torch.no_grad()
def _descend(head: Head, starts: Tensor, examples: Examples, steps: list[Indices], rate: float, pull: float) -> Tensor:
    """Return each user's weights after their steps, as a row like that in `starts`. `pull` is FedProx's mu."""
    inputs, offsets = head.inputs(examples)
    targets = torch.from_numpy(head.targets.matrix(examples.labels)).to(inputs)
    importance = targets @ inputs.new_tensor(head.class_weights) if head.class_weights else inputs.new_ones(len(inputs))
    rates = rate * inputs.new_tensor(head.rate_factors)[:, None, None]
    outputs, width = head.linear.weight.shape
    first_weights, first_biases = starts[:, :-outputs].view(-1, outputs, width), starts[:, -outputs:, None]
    weights, biases = first_weights.clone(), first_biases.clone()
    for step in steps:
        batch, users = torch.from_numpy(step).to(inputs.device), len(step)
        is_real, own_inputs = batch != _PADDING, inputs[batch]
        # The axes are user, learning rate, class and example.
        logits = torch.baddbmm(biases[:users], weights[:users], own_inputs.mT).unflatten(1, (len(rates), -1))
        if isinstance(offsets, Tensor):
            logits += offsets[batch].mT[:, None]
        # For both kinds of cross-entropy, the gradient of a logit is its probability minus its target.
        probabilities = logits.sigmoid_() if head.kind.target == "multi-label" else logits.softmax(dim=2)
        shares = importance[batch] * is_real / is_real.sum(dim=1, keepdim=True)
        errors = probabilities.sub_(targets[batch].mT[:, None]).mul_(shares[:, None, None] * rates).flatten(1, 2)
        if pull:
            weights[:users].lerp_(first_weights[:users], rate * pull)
            biases[:users].lerp_(first_biases[:users], rate * pull)
        weights[:users].baddbmm_(errors, own_inputs, alpha=-1)
        biases[:users] -= errors.sum(dim=2, keepdim=True)
    return torch.cat([weights.flatten(1), biases.flatten(1)], dim=1)
