"""Fit a model by federated averaging (McMahan et al. 2017): weigh the classes, choose the learning rate, and train.

The learning rate comes from a small search on held-out training examples.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from baselines_fl.config.options import FedAvgOptions
from baselines_fl.models.learner import balancing
from baselines_fl.sites import Sites
from baselines_fl.trained_model import TrainedModel, Watch
from silo_core.metrics import Metric

FACTORS = (1, 1 / 3, 3, 1 / 10, 10)
"""The multiples of the given learning rate that are tried. Of two with the same score, the earlier wins."""


def search(
    rate: float, metric: Metric, evaluate: Callable[[list[float]], tuple[list[float | None], int]]
) -> tuple[float, dict[str, Any], list[str]]:
    """Return the best learning rate, and the details of the search and its warnings. `evaluate` is as in `Sites`."""
    rates = [rate if factor == 1 else float(f"{rate * factor:.3g}") for factor in FACTORS]
    found, examples = evaluate(rates)
    if not examples:
        return rate, {"tuning": []}, ["no user has two training examples, so the learning rate was not tuned"]
    scores = dict(zip(rates, found, strict=True))
    best = max(scores, key=lambda tried: -math.inf if scores[tried] is None else metric.sign * (scores[tried] or 0))
    trials = [{"learning_rate": tried, "score": scores[tried]} for tried in sorted(scores)]
    warnings = ["the best learning rate is at the end of the search"] if best in (min(rates), max(rates)) else []
    return best, {"tuned_learning_rate": best, "tuning": trials, "tuning_examples": examples}, warnings


def fit(sites: Sites, options: FedAvgOptions, metric: str, watch: Watch) -> TrainedModel:
    """Return the model that the sites train together. `metric` is what the search for a learning rate maximises."""
    class_weights = None
    if options.class_weights == "balanced" and sites.budget:
        counts = sites.label_counts().clip(min=sites.budget.counts_noise or 0)  # a lower one would give a huge weight
        class_weights = (counts.mean() / counts).tolist()
    elif options.class_weights == "balanced":
        class_weights = balancing(sites.label_counts())

    def tune_and_train() -> TrainedModel:
        if not options.tune:
            return sites.train(class_weights, options.learning_rate, watch)
        evaluate = partial(sites.evaluate, class_weights)
        rate, details, warnings = search(options.learning_rate, sites.targets.metric(metric), evaluate)
        model = sites.train(class_weights, rate, watch)
        assert model.training
        model.training.details |= details
        model.training.warnings += warnings
        return model

    return sites.connected(tune_and_train)
