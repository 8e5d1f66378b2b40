"""Ordinary training in one place: `central`, the upper bound of federated learning, and `local-only`, the lower."""

import math
from typing import Any

import numpy as np
import torch

from baselines_fl.client import optimisation
from baselines_fl.config.job import first_users
from baselines_fl.config.options import AloneOptions, CentralOptions
from baselines_fl.costs import Training
from baselines_fl.methods import federated
from baselines_fl.models.learner import Learner, Weights, finite, predict
from baselines_fl.models.public_model import PublicModel
from baselines_fl.trained_model import TrainedModel
from foundation_models.finetune import seeded
from leaf_data.access import Access
from leaf_data.examples import Examples
from leaf_data.federation.building import tuning_examples, validation_of
from silo_core.context import Context
from silo_core.errors import MethodError
from silo_core.runtime.progress import progress, untimed
from silo_core.seeds import generator
from silo_core.storage.checkpoints import Checkpoint
from table_models import encoding
from table_models.losses import Loss


def fit_central(access: Access, options: CentralOptions, public: PublicModel) -> TrainedModel:
    """Train one model on everyone's pooled examples, after tuning its learning rate if asked."""
    context, federation = public.context, access.pooled_federation(options.max_examples)
    users = first_users(federation, federation.population, options.train_users, context.seed)
    if not len(pool := federation.train(users)):
        raise MethodError("no user has a training example")
    learner, metric = _untrained(public, {"training examples": pool}), access.targets.metric(context.metric)
    start, rate = learner.flat(), options.learning_rate
    record = Training(options.max_examples, {"train_examples": len(pool), "epochs": options.passes(len(pool))})

    def train(examples: Examples, rate: float, title: str) -> bool:
        learner.load_flat(start)
        chosen = options.model_copy(update={"learning_rate": rate, "epochs": options.passes(len(examples))})
        steps = chosen.epochs * math.ceil(len(examples) / options.batch_size)
        with progress(title, steps, "steps", may_stop=True) as advance:
            checkpoint = Checkpoint(context.checkpoints, f"{len(examples)} at {rate}")
            _Alone(chosen, context).train(learner, "", examples, {}, lambda done: advance(1), checkpoint)
        return finite(learner.flat())

    def evaluate(rates: list[float]) -> tuple[list[float | None], int]:
        validation, numbers = validation_of(federation), np.searchsorted(federation.population, users)
        held_out, scores = tuning_examples(validation, numbers, 0), list[float | None]()
        for number, tried in enumerate(rates if len(held_out) else [], 1):
            title = f"{context.name}: trial {number} of {len(rates)}, rate {tried:g}"
            is_finite = train(validation.train(numbers), tried, title)
            scores.append(metric.of(predict(learner, held_out.inputs())[0], held_out.answers) if is_finite else None)
        return scores, len(held_out)

    if options.tune:
        rate, details, _ = federated.search(rate, metric, evaluate)
        record.details |= details
    if not train(pool, rate, context.name):
        raise MethodError("the model is not finite; lower learning_rate")
    if options.train_users != "all":
        record.details["train_users"] = len(users)
    record.costs["upload_bytes"] = uploads = np.zeros(len(federation))  # users send their raw examples
    uploads[access.scored] = access.pooled_bytes(options.max_examples) * np.isin(access.scored, users)
    prior = access.targets.shares(pool.labels) if access.classes and options.class_weights == "none" else None
    return TrainedModel(public, learner, training=record, label_prior=prior)


def pooled_encoding(access: Access, options: CentralOptions) -> encoding.Encoding:
    """Return the encoding of everyone's pooled rows."""
    loss = Loss(access.targets)
    return encoding.fit_to(encoding.Rows.of(access.pool(options.max_examples), loss), loss)


def for_training_alone(access: Access, options: AloneOptions, public: PublicModel) -> TrainedModel:
    """Return the model of `local-only`: the public weights, pretrained or seeded, which each user trains alone."""
    parts = {"own examples": access.train_inputs(options.max_examples), "test inputs": access.test_inputs()}
    learner = _untrained(public, parts)
    return TrainedModel(public, learner, _Alone(options, public.context), Training(options.max_examples))


class _Alone:
    """Training in one place. It also serves as a way to personalise."""

    def __init__(self, options: AloneOptions, context: Context) -> None:
        self._options, self._context = options, context
        self.max_examples, self.optimizer, self.batch_size = options.max_examples, options.optimizer, options.batch_size

    def train(self, learner: Learner, user: str, examples: Examples, state: Weights, *watching: Any) -> int:
        """Train the learner in place. `user` seeds the batches, and `watching` goes to `train_in_one_place`."""
        random = generator(self._context.seed, "batches alone", user)
        shuffled = examples.take(random.permutation(len(examples)))
        with seeded(self._context.device, self._context.seed, "dropout alone", user):
            optimisation.train_in_one_place(learner, shuffled, self._options, random, *watching)
        return self._options.epochs * len(examples)


def _untrained(public: PublicModel, parts: dict[str, Examples]) -> Learner:
    learner = public.learner_for(parts)
    with untimed():
        torch.optim.AdamW(learner.parameters())  # the first optimiser takes seconds to import PyTorch's compiler
    return learner
