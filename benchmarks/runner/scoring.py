"""Score a method's predictions against the test labels, which the method itself never sees."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leaf_data.examples import Examples
from leaf_data.federation.measures import label_entropies, seen_in_training, shared_groups, training_labels
from leaf_data.federation.sample import Sample
from leaf_data.kinds import VALUE_METRICS
from reports.statistics.scores import Estimate
from reports.store.results import CurvePoint
from silo_core.errors import MethodError
from silo_core.metrics import METRICS, Metric, number_in
from silo_core.outcome import Outcome
from silo_core.storage.checkpoints import Checkpoint

if TYPE_CHECKING:
    from baselines_fl.costs import Training

_USEFUL_GAIN = 0.25
"""The least gain that counts as useful, as a share of the gap between the commonest label's score and 1."""


@dataclass(frozen=True)
class Scores:
    """A method's scores, in the form that the run folder stores."""

    predictions: pd.DataFrame
    """One row for each test example, with its prediction and its score."""
    figures: dict[str, Any]
    """Values for the fields of a `MethodResult`: the scores and the mean costs."""
    details: dict[str, Any]
    """Further scores, which are added to the result's details."""
    estimate: Estimate


class Curve:
    """A learning curve. It is on test examples, so it is only shown: a method learns none of its scores."""

    def __init__(self, sample: Sample, metric: Metric, checkpoints: str | None) -> None:
        self._federation, self._test, self._metric = sample.federation, sample.federation.test(sample.users), metric
        self._checkpoint = Checkpoint(checkpoints, "curve")
        self._scores: dict[str, float] = self._checkpoint.load() or {}

    def add(self, number: int, predict: Callable[[Examples], list[str]]) -> None:
        """Score the model after this round."""
        self._scores[str(number)] = self._metric.of(predict(self._test.inputs()), self._test.answers)
        self._checkpoint.save(self._scores)

    def finish(
        self, training: "Training | None", outcome: Outcome, scored: Scores, epsilon: float | None
    ) -> tuple[list[CurvePoint], list[str]]:
        """Return the points, which end with the shared model's score, and a warning if the training learnt nothing."""
        if not (training and training.last_round):
            return [], []
        self.add(training.last_round, lambda inputs: outcome.before or outcome.predictions)
        points = [CurvePoint(round=int(number), score=score) for number, score in self._scores.items()]
        if outcome.details.get("attacking_updates"):  # under attack, that is an expected result
            return points, []
        return points, self._warnings(outcome, epsilon, scored.estimate)

    def _warnings(self, outcome: Outcome, epsilon: float | None, estimate: Estimate) -> list[str]:
        """Return a warning if always answering with the commonest training label would have done as well.

        Under DP the test is stricter, since noise alone can lift a score. It also warns if the score's interval
        reaches that of the commonest label, or if a metric such as balanced accuracy gains little and accuracy nothing.
        """
        federation, test, metric = self._federation, self._test, self._metric
        counts = training_labels(federation)
        commonest = [counts.most_common(1)[0][0] if counts else ""] * len(test)
        if federation.kind.target in ("ordinal", "number"):  # the best constant is the median
            commonest = [federation.targets.usual(list(counts.elements()))] * len(test)
        score, floor = metric.sign * estimate.score.value, metric.sign * metric.of(commonest, test.answers)
        if epsilon is None:
            advice = "it ended no better than the commonest label, so try more rounds or another learning_rate"
            return [advice] if score <= floor else []
        lowest = min(metric.sign * end for end in estimate.score.interval() or [estimate.score.value])
        accuracy = METRICS["accuracy"].of(outcome.predictions, test.answers)
        floor_accuracy = METRICS["accuracy"].of(commonest, test.answers)
        # A model may give up accuracy for rare classes, but then the metric must show a useful gain.
        gains_little = metric.by_class and accuracy <= floor_accuracy and score - floor < _USEFUL_GAIN * (1 - floor)
        if lowest > floor and not gains_little:
            return []
        users = outcome.details.get("train_users", len(federation.population))
        cohort = round(users * outcome.details.get("sampling_rate", 1))
        remedy = f"more users{'' if cohort == users else ', a larger cohort'} or a larger epsilon"
        return [
            f"it ended no better than the commonest label by any useful amount. {users:,} users, {cohort:,} in a "
            f"round, are too few to outweigh the noise of ε={epsilon:.3g}, which takes {remedy}"
        ]


def describe_users(samples: Sequence[Sample]) -> pd.DataFrame:
    """Return one row for each scored user, with their numbers of examples and the entropy of their training labels.

    Of several folds, the training examples are those of the first in which the user is tested.
    """
    tables = []
    for sample in samples:
        federation, scored = sample.federation, sample.users
        train, test = federation.train_sizes[scored], federation.test_sizes[scored]
        sizes = {"examples": train + test, "train_examples": train, "test_examples": test}
        tables.append(pd.DataFrame({"user": federation.names(scored), **sizes}, scored))
        tables[-1]["label_entropy"] = label_entropies(federation, scored)
    table = pd.concat(tables)
    table["test_examples"] = table.groupby(level=0)["test_examples"].transform("sum")
    return table[~table.index.duplicated()].sort_index().reset_index(drop=True)


def score(name: str, outcome: Outcome, samples: Sequence[Sample], metric: Metric, marks_seen: bool) -> Scores:
    """Score the outcome of the method `name`, which has the predictions for these samples, one after the other.

    With `marks_seen`, the predictions get the column `seen`: whether the input is also in the training data.
    """
    federation, tests = samples[0].federation, [sample.federation.test(sample.users) for sample in samples]
    test = replace(tests[0], table=pa.concat_tables([one.table for one in tests]))
    answers = test.answers
    labels = [accepted[0] for accepted in answers] if federation.classes else test.labels  # a rating is not rounded
    base = pd.DataFrame({"method": name, "user": test.users, "example": test.ids, "label": labels})
    if any(sample.weights is not None for sample in samples):
        weights = [np.ones(len(sample.users)) if sample.weights is None else sample.weights for sample in samples]
        sizes = [sample.federation.test_sizes[sample.users] for sample in samples]
        base["weight"] = np.repeat(np.concatenate(weights), np.concatenate(sizes))
    if any(groups := shared_groups(federation, test)):
        base["group"] = pd.array(groups, "str")
    if len(samples) > 1:
        base["fold"] = np.repeat(range(len(samples)), list(map(len, tests)))

    def scored_rows(predictions: list[str]) -> pd.DataFrame:
        return base.assign(prediction=predictions, score=metric.marks(predictions, answers))

    rows = scored_rows(outcome.predictions)
    if marks_seen:
        rows["seen"] = np.concatenate(list(map(seen_in_training, [sample.federation for sample in samples], tests)))
    if any(len(accepted) > 1 for accepted in answers):
        rows["answers"] = answers
    if outcome.label_scores is not None:
        rows["label_scores"] = list(np.asarray(outcome.label_scores, np.float64))
    if outcome.prompts is not None:
        rows["prompt"] = [prompts[-1] for prompts in outcome.prompts]  # the last one decided the answer
        if any(len(prompts) > 1 for prompts in outcome.prompts):
            rows["other_prompts"] = [prompts[:-1] for prompts in outcome.prompts]
    estimate = Estimate.of(rows, metric)
    costs = {cost: float(np.mean(by_user)) for cost, by_user in outcome.user_costs.items()}
    usual = [other for other in federation.kind.metrics if other not in VALUE_METRICS]
    metrics = {one: federation.targets.metric(one).of(outcome.predictions, answers) for one in usual}
    details: dict[str, Any] = {"metrics": metrics}
    if outcome.before is not None:  # a personalised method also gives the predictions of its shared model
        shared = Estimate.of(scored_rows(outcome.before), metric)
        gains = metric.sign * estimate.minus(shared).by_user.round(10)
        details |= {"shared_score": shared.score.value, "shared_user_mean": shared.user_mean.value}
        details |= {"users_worse": float((gains < 0).mean()), "users_better": float((gains > 0).mean())}
    if outcome.triggered is not None:  # a backdoor attack also gives predictions for inputs with its trigger
        target = outcome.details["attack_target"]
        hits = [made == target for made, right in zip(outcome.triggered, answers, strict=True) if target not in right]
        details["attack_success"] = float(np.mean(hits)) if hits else None
    return Scores(rows, estimate.figures() | {"costs": costs}, details, estimate)


def check_outcome(outcome: Outcome, sample: Sample) -> None:
    """Raise `MethodError` for an outcome of the wrong shape, which a user's own method may return."""
    examples, classes, users = sample.examples, len(sample.federation.classes), len(sample.users)
    if len(outcome.predictions) != examples:
        raise MethodError(f"it gave {len(outcome.predictions):,} predictions for {examples:,} test examples")
    if not all(isinstance(prediction, str) for prediction in outcome.predictions):
        raise MethodError("its predictions must be texts, such as the names of classes")
    if sample.federation.kind.target == "number" and None in map(number_in, outcome.predictions):
        raise MethodError("its predictions must be finite numbers, written as texts")
    if outcome.label_scores is not None and np.shape(outcome.label_scores) != (examples, classes):
        raise MethodError("its label_scores need a row for each test example and a column for each class")
    if any(len(by_user) != users for by_user in outcome.user_costs.values()):
        raise MethodError("its user_costs need a number for each scored user")
    try:
        json.dumps([outcome.details, outcome.warnings])
    except (TypeError, ValueError) as error:
        raise MethodError(f"its details must fit in JSON: {error}") from error
