"""The Ray engine: the app on Flower's simulation runtime, with a node for each seat in a cohort."""

import threading
from functools import partial

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from baselines_fl import client_app
from baselines_fl.engines.flower_runtime import simulate
from baselines_fl.learners.learner import Weights
from baselines_fl.server_app import Observer, serve
from baselines_fl.trainer import Trainer
from silo_core.errors import MethodError, first_line

_POLL_SECONDS = 0.02


def run(trainer: Trainer, observe: Observer) -> Weights:
    server, stop = ServerApp(), threading.Event()
    final: Weights = {}

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        final.update(serve(trainer, partial(_over_nodes, trainer, grid, stop), observe))

    seats = min(trainer.job.options.cohort, len(trainer.federation))
    try:
        simulate(server, client_app.app, seats, on_gpu=trainer.learner.device.type == "cuda")
    finally:
        # The server has a thread of its own, which would otherwise wait for ever after Ctrl-C.
        stop.set()
    if not final:
        raise MethodError("Flower's simulation ended before the last round")
    return final


def _over_nodes(
    trainer: Trainer, grid: Grid, stop: threading.Event, round_number: int, messages: dict[int, Message]
) -> list[Message]:
    def wait() -> None:
        if stop.wait(_POLL_SECONDS):
            raise MethodError("the simulation was stopped")

    while not (nodes := sorted(grid.get_node_ids())):
        wait()
    job, sent = trainer.job.model_dump_json(), {}
    for seat, (user, message) in enumerate(messages.items()):
        order = ConfigRecord({"job": job, "user": user, "round": round_number})
        content = RecordDict({**message.content, "order": order})
        (message_id,) = grid.push_messages([Message(content, nodes[seat % len(nodes)], "train")])
        sent[message_id] = user
    replies = {}
    while sent:
        wait()
        for reply in grid.pull_messages(list(sent)):
            user = sent.pop(reply.metadata.reply_to_message_id)
            if reply.has_error():
                raise _failure(reply.error.reason or "", trainer.federation.names([user])[0], round_number)
            replies[user] = Message(reply.content, reply_to=messages[user])
    return [replies[user] for user in messages]


def _failure(reason: str, user: str, round_number: int) -> MethodError:
    blame = f"user {user!r} failed in round {round_number}: "
    return MethodError(blame + first_line(RuntimeError(reason.removeprefix(blame))))
