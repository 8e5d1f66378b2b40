"""Federated averaging."""

from baselines_fl.options import TrainingOptions
from benchmarks.declarations import Assignment, Method
from leaf_data.kinds import Kind
from silo_core.clock import untimed
from silo_core.outcome import Outcome


def _fedavg(given: Assignment) -> Outcome:
    with untimed():
        from baselines_fl.federated import run

    return run(given.access, given.options, given.context)


FEDAVG = Method(
    "fedavg",
    "A model trained by Flower's FedAvg",
    {Kind.TEXT_CLASS},
    _fedavg,
    TrainingOptions,
    federated=True,
)
