"""Flower's ClientApp. A message names the job, the user and the round, so any node can be any user."""

from functools import lru_cache
from typing import cast

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from baselines_fl.job import Job
from baselines_fl.records import reply_content, to_weights
from baselines_fl.trainer import Trainer
from silo_core.errors import MethodError

app = ClientApp()


@lru_cache(maxsize=1)
def _trainer(job: str) -> Trainer:
    return Trainer(Job.model_validate_json(job))


@app.train()
def train(message: Message, context: Context) -> Message:
    order = message.content.config_records["order"]
    trainer, user = _trainer(cast(str, order["job"])), cast(int, order["user"])
    start = to_weights(message.content.array_records["arrays"], trainer.learner.device)
    try:
        weights = trainer.train(user, cast(int, order["round"]), start)
    except MethodError as error:
        return Message(Error(code=0, reason=str(error)), reply_to=message)
    return Message(reply_content(weights, int(trainer.sizes[user])), reply_to=message)
