"""The in-process engine: one reused model, no copy for each user, a running weighted sum."""

from functools import partial

from flwr.app import Message

from baselines_fl.engines.flower_runtime import allow_messages
from baselines_fl.learners.learner import Weights
from baselines_fl.records import reply_content, to_weights
from baselines_fl.server_app import Observer, serve
from baselines_fl.trainer import Trainer, finite


def run(trainer: Trainer, observe: Observer) -> Weights:
    allow_messages()
    return serve(trainer, partial(_mean_reply, trainer), observe)


def _mean_reply(trainer: Trainer, round_number: int, messages: dict[int, Message]) -> list[Message]:
    """One reply for the whole cohort: its weighted mean, which is all that FedAvg takes from the replies."""
    first = next(iter(messages.values()))
    start = to_weights(first.content.array_records["arrays"], trainer.learner.device)
    fused = [user for user in messages if trainer.fuses(user)]
    total = _fused_sum(trainer, fused, round_number, start) if fused else {}
    for user in sorted(messages.keys() - (fused if total else [])):
        for name, value in trainer.train(user, round_number, start).items():
            update = (value - start[name]).mul_(int(trainer.sizes[user]))
            total[name] = total[name].add_(update) if name in total else update
    examples = int(trainer.sizes[list(messages)].sum())
    for name, update in total.items():
        start[name].add_(update, alpha=1 / examples)
    return [Message(reply_content(start, examples), reply_to=first)]


def _fused_sum(trainer: Trainer, users: list[int], round_number: int, start: Weights) -> Weights:
    """Empty if the pass fails. The loop over single users then finds who is at fault."""
    try:
        total = trainer.fused_sum(users, round_number, start)
    except Exception:
        return {}
    return total if finite(total) else {}
