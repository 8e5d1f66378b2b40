"""Federated training as a method: train, follow the learning curve, predict and count the cost."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from baselines_fl.engines import local, simulation
from baselines_fl.inference import predict
from baselines_fl.job import Job
from baselines_fl.learners.learner import Weights
from baselines_fl.options import FedAvgOptions, FrozenOptions
from baselines_fl.server_app import Observer
from baselines_fl.trainer import Trainer
from leaf_data.access import Access
from leaf_data.federation import Federation
from leaf_data.skew import training_labels
from silo_core.clock import untimed
from silo_core.context import Context
from silo_core.outcome import Outcome
from silo_core.progress import progress


def train(trainer: Trainer, observe: Observer) -> Weights:
    return {"local": local, "ray": simulation}[trainer.job.context.engine].run(trainer, observe)


def run(access: Access, options: FedAvgOptions | FrozenOptions, pretrained: Path | None, context: Context) -> Outcome:
    """The last round's model is the result. The curve is only shown, since it rests on test examples."""
    job = Job(federation=access.federate(), options=options, context=context, pretrained=pretrained)
    if options.class_weights == "balanced":
        job = job.model_copy(update={"class_weights": _balancing(job.open_federation())})
    with untimed():
        trainer = Trainer(job)
    learner, inputs = trainer.learner, access.test_inputs()
    shown = set(np.linspace(0, options.rounds, options.curve_points + 1).round().astype(int).tolist()) - {
        options.rounds
    }
    curve = {0: predict(learner, inputs)[0]}
    rounds_joined = np.zeros(len(trainer.federation), np.int64)
    with progress(context.name, options.rounds, "rounds") as advance:

        def observe(number: int, cohort: list[int], weights: Callable[[], Weights]) -> None:
            rounds_joined[cohort] += 1
            if number in shown:
                learner.load(weights())
                curve[number] = predict(learner, inputs)[0]
            advance(1)

        learner.load(train(trainer, observe))
    curve[options.rounds], scores = predict(learner, inputs)
    model_bytes = sum(value.nbytes for value in learner.weights().values())
    joined = rounds_joined[access.scored]
    return Outcome(
        curve[options.rounds],
        label_scores=scores,
        curve=curve,
        client_updates=int(rounds_joined.sum()),
        # Everyone also downloads the final model.
        user_costs={
            "download_bytes": ((joined + 1) * model_bytes).tolist(),
            "upload_bytes": (joined * model_bytes).tolist(),
        },
        details={
            "parameters": sum(value.numel() for value in learner.parameters()),
            "train_examples": int(trainer.federation.train_sizes[rounds_joined > 0].sum()),
            "truncated_inputs": learner.truncated(inputs),
        },
    )


def _balancing(federation: Federation) -> list[float]:
    """Weights with which every class counts the same. The server needs the sum of users' label counts for them."""
    counts = training_labels(federation)
    return [counts.total() / (len(counts) * max(1, counts[name])) for name in federation.classes]
