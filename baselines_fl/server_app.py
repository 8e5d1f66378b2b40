"""The server's side of the Flower app: Flower's own FedAvg (McMahan et al. 2017), round after round."""

import logging
from collections.abc import Callable

from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAvg

from baselines_fl.cohorts import Cohorts
from baselines_fl.engines.cohort_grid import CohortGrid, Exchange
from baselines_fl.learners.learner import Weights
from baselines_fl.records import to_record, to_weights
from baselines_fl.trainer import Trainer

Observer = Callable[[int, list[int], Callable[[], Weights]], None]
"""Called after each round with its number, its cohort, and a function that gives the new weights."""


def serve(trainer: Trainer, exchange: Exchange, observe: Observer) -> Weights:
    """Train from the learner's present weights, and return the final ones."""
    job, device = trainer.job, trainer.learner.device
    # Flower would print ten lines a round.
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    grid = CohortGrid(Cohorts(trainer.federation, job.options.cohort, job.context.seed), exchange)

    def after_round(number: int, arrays: ArrayRecord) -> None:
        if number:
            observe(number, grid.cohort, lambda: to_weights(arrays, device))
        grid.begin(number + 1)

    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=1, min_available_nodes=1)
    result = strategy.start(grid, to_record(trainer.learner.weights()), job.options.rounds, evaluate_fn=after_round)
    return to_weights(result.arrays, device)
