"""Flower's ClientApp, and the records in which weights, training requests and client updates reach and leave it."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import Tensor

from baselines_fl.client.trainer import ClientUpdate, Trainer, TrainRequest
from baselines_fl.config.job import Job
from baselines_fl.models.learner import Learner, Weights
from baselines_fl.steps.step import MaskingRequest
from silo_core.errors import InputError, MethodError
from silo_core.runtime.ray_session import unreadable

ALL_WEIGHTS = "all weights"
"""The name of a single array with all weights. It saves copies for strategies that treat each weight alike."""
app = ClientApp()


def to_record(weights: Mapping[str, Tensor]) -> ArrayRecord:
    """Return named tensors as a Flower record."""
    return ArrayRecord({name: Array(value.detach().cpu().numpy()) for name, value in weights.items()})


def to_weights(record: ArrayRecord, device: torch.device) -> Weights:
    """Return a Flower record as named tensors on `device`."""
    return {name: torch.from_numpy(array.numpy()).to(device) for name, array in record.items()}


def to_flat(record: ArrayRecord, learner: Learner) -> Tensor:
    """Return a record as one float32 vector in the learner's order. A strategy may change the order or the type."""
    with np.errstate(over="ignore"):
        if ALL_WEIGHTS in record:
            return torch.from_numpy(record[ALL_WEIGHTS].numpy().astype(np.float32, copy=False)).to(learner.device)
        flat = np.concatenate([record[name].numpy().ravel() for name in learner.weights()], dtype=np.float32)
    return torch.from_numpy(flat).to(learner.device)


def reply_content(weights: Weights, examples: int, loss: float | None = None) -> RecordDict:
    """Return the content of a client's reply, under the names that Flower's strategies expect."""
    metrics = MetricRecord({"num-examples": examples})
    if loss is not None:
        metrics["train_loss"] = loss
    return RecordDict({"arrays": to_record(weights), "metrics": metrics})


def from_request(job: str, request: TrainRequest) -> RecordDict:
    """Return a training request as the content of a message. `job` is the `Job` as JSON."""
    fields = {name: getattr(request, name) for name in ("user", "round", "wants_loss", "scored", "attack_scale")}
    return RecordDict(
        {
            "job": ConfigRecord({"job": job}),
            "request": ConfigRecord({name: value for name, value in fields.items() if value is not None}),
            "config": ConfigRecord(dict(request.config)),
            "masking": ConfigRecord(asdict(request.masking) if request.masking else {}),
            "arrays": to_record({"start": request.start}),
            "state": to_record(request.state),
        }
    )


def to_request(content: RecordDict, device: torch.device) -> TrainRequest:
    """Return the training request that `from_request` encoded."""
    fields: dict[str, Any] = dict(content.config_records["request"])
    masking: dict[str, Any] = dict(content.config_records["masking"])
    fields["masking"] = MaskingRequest(**masking) if masking else None
    weights, state = (to_weights(content.array_records[name], device) for name in ("arrays", "state"))
    return TrainRequest(start=weights["start"], config=dict(content.config_records["config"]), state=state, **fields)


def from_update(result: ClientUpdate) -> RecordDict:
    """Return a client's update as the content of a message."""
    arrays = {"update": result.update} if isinstance(result.update, Tensor) else {}
    fields = {"update": result.update, "examples_seen": result.examples_seen, "loss": result.loss}
    scalars = ConfigRecord({name: value for name, value in fields.items() if isinstance(value, bytes | int | float)})
    return RecordDict({"arrays": to_record(arrays), "result": scalars, "state": to_record(result.state)})


def to_update(content: RecordDict, device: torch.device) -> ClientUpdate:
    """Return the client update that `from_update` encoded."""
    fields: dict[str, Any] = {**content.config_records["result"], **to_weights(content.array_records["arrays"], device)}
    state = to_weights(content.array_records["state"], device)
    return ClientUpdate(fields.get("update"), fields["examples_seen"], fields.get("loss"), state)


@lru_cache(maxsize=1)
def _trainer(job: str) -> Trainer:
    return Trainer(Job.model_validate_json(job))


@app.train()
def train(message: Message, context: Context) -> Message:
    """Train the user whom the message names, and reply with their update or with the error."""
    try:
        trainer = _trainer(str(message.content.config_records["job"]["job"]))
        update = trainer.train_client(to_request(message.content, trainer.learner.device))
    except FileNotFoundError as error:
        return Message(Error(code=0, reason=unreadable(error)), reply_to=message)
    except (MethodError, InputError) as error:
        return Message(Error(code=0, reason=str(error)), reply_to=message)
    return Message(from_update(update), reply_to=message)
