from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, f1_score, mean_absolute_error

from leaf_data.kinds import Kind
from leaf_data.targets import Targets
from reports.statistics.scores import Estimate
from reports.statistics.uncertainty import draw_counts
from silo_core.answers import exact_match, f1, first_word
from silo_core.metrics import METRICS


@pytest.mark.parametrize(
    ("prediction", "answers", "match", "overlap"),
    [
        ("The  Denver Broncos!", ["denver broncos"], 1, 1),
        ("Broncos of Denver", ["Denver Broncos"], 0, 0.8),  # precision 2/3, recall 1
        ("cat cat dog", ["cat"], 0, 0.5),  # a repeated word matches once
        ("in 1990", ["1990s", "June 1990", "in June 1990"], 0, 0.8),  # the best answer counts
        ("1,400", ["1400"], 1, 1),
        ("well-known", ["well known"], 0, 0),  # punctuation is removed, not turned into a space
        ("theatre", ["atre"], 0, 0),
        ("1990–1995", ["19901995"], 0, 0),  # only ASCII punctuation goes
        ("the", ["a"], 1, 0),
        ("", ["Paris"], 0, 0),
    ],
)
def test_mrqa_rules_on_worked_examples(prediction, answers, match, overlap):
    assert (exact_match(prediction, answers), f1(prediction, answers)) == pytest.approx((match, overlap))


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_class_metrics_agree_with_scikit_learn_for_each_user():
    random = np.random.default_rng(0)
    labels, guesses, users = random.choice(list("aaabc"), 60), random.choice(list("abcd"), 60), np.arange(60) % 10
    for name, reference in [("balanced-accuracy", balanced_accuracy_score), ("macro-f1", f1_score)]:
        metric, more = METRICS[name], {"average": "macro"} if name == "macro-f1" else {}
        ratios = metric.ratios(labels, guesses, (labels == guesses).astype(float), users)
        expected = [reference(labels[users == user], guesses[users == user], **more) for user in range(10)]
        assert ratios.scores() == pytest.approx(expected)
        assert ratios.pooled().mean() == pytest.approx(reference(labels, guesses, **more))


def test_a_word_is_the_same_for_every_method():
    assert list(map(first_word, [" Don’t go", ', "Café"', "...", " 42nd_x"])) == ["don't", "café", "", "42nd"]


def scored(kind, classes, name, labels, predictions, users):
    metric = Targets(kind, classes).metric(name)
    ratios = metric.ratios(labels, predictions, metric.marks(predictions, [[label] for label in labels]), users)
    assert metric.of(predictions, [[label] for label in labels]) == pytest.approx(ratios.pooled().mean())
    return ratios.pooled().mean(), ratios.scores()


@pytest.mark.parametrize("classes", [["-3", "-2", "-1", "0", "1"], ["worst", "poor", "fair", "good", "best"]])
def test_ordinal_metrics_agree_with_scikit_learn(classes):
    random, users = np.random.default_rng(0), np.arange(200) % 4
    true = random.integers(5, size=200)
    guessed = (true + random.integers(-1, 3, size=200)).clip(0, 4)
    labels, predictions = ([classes[number] for number in row] for row in (true, guessed))
    kappa = partial(cohen_kappa_score, weights="quadratic", labels=range(5))
    for name, reference in [("mae", mean_absolute_error), ("quadratic-kappa", kappa)]:
        pooled, by_user = scored(Kind.TEXT_ORDINAL, classes, name, labels, predictions, users)
        assert pooled == pytest.approx(reference(true, guessed))
        assert by_user == pytest.approx([reference(true[users == user], guessed[users == user]) for user in range(4)])


def test_a_rating_between_classes_is_exact_and_no_answer_is_the_worst():
    metric = Targets(Kind.TEXT_ORDINAL, ["1", "2", "5"]).metric("mae")
    assert metric.marks(["2", "", ""], [["2.25"], ["2"], ["5"]]).tolist() == [0.25, 3, 4]


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_multi_label_metrics_agree_with_scikit_learn(average):
    random, users, classes = np.random.default_rng(0), np.arange(120) % 3, list("abcde")
    true, guessed = (random.random((120, 5)) < [0.5, 0.3, 0.2, 0.2, 0] for _ in range(2))  # nobody has e
    labels, predictions = (["|".join(np.array(classes)[row]) for row in rows] for rows in (true, guessed))
    pooled, by_user = scored(Kind.TEXT_MULTI_LABEL, classes, f"{average}-f1", labels, predictions, users)
    assert pooled == pytest.approx(f1_score(true, guessed, average=average, zero_division=0))
    own = [f1_score(true[users == user, :4], guessed[users == user, :4], average=average) for user in range(3)]
    assert by_user == pytest.approx(own)


def test_kappas_interval_is_that_of_resampling_users_exactly():
    random, classes, users = np.random.default_rng(0), list("12345"), np.repeat(np.arange(60), 6)
    true = (random.integers(5, size=60)[users] + random.integers(-1, 2, size=360)).clip(0, 4)
    guessed = (true + random.integers(-2, 2, size=360)).clip(0, 4)
    rows = pd.DataFrame({"user": users, "label": np.array(classes)[true], "prediction": np.array(classes)[guessed]})
    estimate = Estimate.of(rows.assign(score=0.0), Targets(Kind.TEXT_ORDINAL, classes).metric("quadratic-kappa"))
    weights = next(iter(draw_counts(60)))[:200, users]
    exact = [cohen_kappa_score(true, guessed, weights="quadratic", sample_weight=row) for row in weights]
    assert np.abs(estimate.score.resampled[:200] - exact).mean() < 0.15 * np.std(exact)
