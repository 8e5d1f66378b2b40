"""Flower's ClientApp, and the records in which weights, training requests and client updates reach and leave it."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from torch import Tensor

from baselines_fl.client.trainer import ClientUpdate, Trainer, TrainRequest
from baselines_fl.config.job import Job
from baselines_fl.models.learner import Learner
from baselines_fl.steps.step import MaskingRequest
from silo_core.errors import InputError, MethodError
from silo_core.runtime.ray_session import unreadable

ALL_WEIGHTS = "all weights"
"""The name of a single array with all weights. It saves copies for strategies that treat each weight alike."""
app = ClientApp()


def to_record(weights: Mapping[str, Tensor]) -> ArrayRecord:
    """Return named tensors as a Flower record."""
    return ArrayRecord({name: Array(value.detach().cpu().numpy()) for name, value in weights.items()})


def to_flat(record: ArrayRecord, learner: Learner) -> Tensor:
    """Return a record as one float32 vector in the learner's order. A strategy may change the order or the type."""
    with np.errstate(over="ignore"):
        if ALL_WEIGHTS in record:
            return torch.from_numpy(record[ALL_WEIGHTS].numpy().astype(np.float32, copy=False)).to(learner.device)
        flat = np.concatenate([record[name].numpy().ravel() for name in learner.weights()], dtype=np.float32)
    return torch.from_numpy(flat).to(learner.device)


def to_content(sent: TrainRequest | ClientUpdate) -> RecordDict:
    """Return a request or an update as the content of a message. Fields that are None are left out."""
    fields, request = vars(sent).items(), sent if isinstance(sent, TrainRequest) else None
    records: dict[str, Any] = {
        "tensors": to_record({name: value for name, value in fields if isinstance(value, Tensor)}),
        "scalars": ConfigRecord({name: value for name, value in fields if isinstance(value, bytes | int | float)}),
        "state": to_record(sent.state),
        "config": ConfigRecord(dict(request.config) if request else {}),
        "masking": ConfigRecord(asdict(request.masking) if request and request.masking else {}),
    }
    return RecordDict(records)


def fields_of(content: Any, device: torch.device) -> dict[str, Any]:
    """Return the fields that `to_content` encoded, apart from a request's `config` and `masking`."""
    tensors, state = (
        {name: torch.from_numpy(array.numpy()).to(device) for name, array in content[record].items()}
        for record in ("tensors", "state")
    )
    return {**content["scalars"], **tensors, "state": state}


@lru_cache(maxsize=1)
def _trainer(job: str) -> Trainer:
    return Trainer(Job.model_validate_json(job))


@app.train()
def train(message: Message, context: Context) -> Message:
    """Train the user whom the message names, and reply with their update or with the error."""
    settings: Any = message.content.config_records
    try:
        trainer = _trainer(settings["job"]["job"])
        fields = fields_of(message.content, trainer.learner.device)
        masking = MaskingRequest(**settings["masking"]) if settings["masking"] else None
        update = trainer.train_client(TrainRequest(**fields, config=dict(settings["config"]), masking=masking))
    except FileNotFoundError as error:
        return Message(Error(code=0, reason=unreadable(error)), reply_to=message)
    except (MethodError, InputError) as error:
        return Message(Error(code=0, reason=str(error)), reply_to=message)
    return Message(to_content(update), reply_to=message)
