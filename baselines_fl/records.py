"""Weights to and from Flower's records."""

import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict

from baselines_fl.learners.learner import Weights


def to_record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(value.detach().cpu().numpy()) for name, value in weights.items()})


def to_weights(record: ArrayRecord, device: torch.device) -> Weights:
    return {name: torch.from_numpy(array.numpy()).to(device) for name, array in record.items()}


def reply_content(weights: Weights, examples: int) -> RecordDict:
    """Under the names that Flower's strategies expect."""
    return RecordDict({"arrays": to_record(weights), "metrics": MetricRecord({"num-examples": examples})})
