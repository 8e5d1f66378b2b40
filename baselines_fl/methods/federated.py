"""Fit a model by federated averaging (McMahan et al. 2017): weigh the classes, choose the learning rate, and train."""

from functools import partial

from baselines_fl.config.options import FedAvgOptions
from baselines_fl.methods import rate_search
from baselines_fl.models.learner import balancing
from baselines_fl.sites import Sites
from baselines_fl.trained_model import TrainedModel, Watch


def fit(sites: Sites, options: FedAvgOptions, metric: str, watch: Watch) -> TrainedModel:
    """Return the model that the sites train together. `metric` is what the search for a learning rate maximises."""
    class_weights = _class_weights(sites) if options.class_weights == "balanced" else None

    def tune_and_train() -> TrainedModel:
        if not options.tune:
            return sites.train(class_weights, options.learning_rate, watch)
        evaluate = partial(sites.evaluate, class_weights)
        rate, details, warnings = rate_search.search(options.learning_rate, sites.targets.metric(metric), evaluate)
        model = sites.train(class_weights, rate, watch)
        assert model.training
        model.training.details |= details
        model.training.warnings += warnings
        return model

    return sites.connected(tune_and_train)


def _class_weights(sites: Sites) -> list[float]:
    """Return the weights with which every class counts the same in the loss."""
    counts = sites.label_counts()
    if not sites.budget:
        return balancing(counts)
    counts = counts.clip(min=sites.budget.counts_noise or 0)  # a count below the noise would give a huge weight
    return list((counts.mean() / counts).tolist())
