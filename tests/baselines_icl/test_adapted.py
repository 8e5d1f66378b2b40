"""`adapted` and `local-ridge`."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import Ridge

import benchmarks
from baselines_icl.options import AdaptedOptions
from baselines_icl.personal import regression, with_votes
from foundation_models.language.local import LocalModel
from tests.support import tweets

SMALL = {"rounds": 2, "cohort": 6, "curve_points": 1, "hidden": 4}


def scores_of(run, method):
    return np.stack(run.predictions.query(f"method == '{method}'")["label_scores"])


def test_the_prior_is_added_to_scores_that_are_computed_once(tweet_file, tiny_lm, monkeypatch):
    asked, score = [], LocalModel.score_with_states
    monkeypatch.setattr(LocalModel, "score_with_states", lambda self, some: asked.extend(some) or score(self, some))
    options = {"zero-shot": {"model": tiny_lm}, "adapted": {"prior_weight": 3}}
    run = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options, no_cache=True)
    federation, expected = tweets.load(tweet_file), []
    for user in range(len(federation)):
        counts = Counter(federation.train([user]).labels)
        expected += [np.log([counts["negative"] + 1.5, counts["positive"] + 1.5])] * 5
    np.testing.assert_allclose(scores_of(run, "adapted"), log_softmax(scores_of(run, "zero-shot") + expected, axis=1))
    assert len(asked) == 60 and set(run.table["privacy"]) == {"local"}


def test_it_keeps_the_inner_level_and_repeats_from_its_own_settings(tweet_file, cli):
    sets = [f"--set=fedavg.{name}={value}" for name, value in (SMALL | {"epsilon": 3, "secret_seed": "false"}).items()]
    words = ["run", "sent140", "--data", tweet_file, "--methods=adapted", "--set=adapted.method=fedavg", *sets]
    assert cli(*words, "--out=first")[0] == 0
    (result,) = (first := benchmarks.Run("first")).results["methods"]
    assert (result["method"], result["privacy"]) == ("adapted", "federated-dp") and 2.9 < result["epsilon"] <= 3
    assert result["options"]["wraps"] == "fedavg" and result["options"]["method_options"]["rounds"] == 2
    again = benchmarks.run(config="first/run.toml", out="again")
    assert (
        again.predictions.equals(first.predictions) and again.results["methods"][0]["signature"] == result["signature"]
    )


def test_a_trained_models_own_prior_is_not_counted_twice(tweet_file):
    options = {"fedavg": SMALL, "adapted": {"method": "fedavg", "prior_weight": 1e-9, "max_examples": 1}}
    run = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options)
    counts = Counter((federation := tweets.load(tweet_file)).train(federation.population).labels)
    prior = run.results["methods"][0]["details"]["label_prior"]
    assert prior[0] == pytest.approx(counts["negative"] / counts.total(), abs=0.15) and prior[0] != 0.5
    options["adapted"] = {"method": "fedavg", "prior_weight": 1e9}
    run = benchmarks.run("sent140", data=tweet_file, methods=list(options), options=options)
    np.testing.assert_allclose(scores_of(run, "adapted"), scores_of(run, "fedavg"), atol=1e-5)


def test_a_method_without_scores_is_named(tweet_file):
    run = benchmarks.run("sent140", data=tweet_file, methods=["adapted"], options={"adapted": {"method": "majority"}})
    assert "majority gives no label scores" in run.failures["adapted"]


def test_neighbours_vote_with_a_weight_that_grows_with_the_users_examples():
    axes, even = np.eye(2, dtype=np.float32), np.log([[0.5, 0.5]])
    options = AdaptedOptions(neighbours=1, neighbour_weight=0.8)
    # Ten examples give the vote half its weight: 0.6 * 0.5 + 0.4 * 1.
    mixed = with_votes(even, axes[:1] @ axes.repeat(5, axis=0).T, axes[::-1].repeat(5, axis=0), options)
    assert np.exp(mixed[0]) == pytest.approx([0.3, 0.7])


@pytest.mark.parametrize("count", [5, 40])
@pytest.mark.parametrize("balanced", [False, True])
def test_local_ridge_is_ridge_regression_on_what_the_descriptions_miss(count, balanced):
    random = np.random.default_rng(0)
    examples, descriptions, labels = (
        random.normal(size=(count, 8)),
        random.normal(size=(3, 8)),
        [0, 0, 0, 1, 2] * (count // 5),
    )
    weights = np.array([5 / 9, 5 / 3, 5 / 3])[labels] if balanced else np.ones(count)
    fitted = Ridge(0.7, fit_intercept=False).fit(examples, np.eye(3)[labels] - examples @ descriptions.T, weights)
    found, _ = regression(examples, np.eye(3)[labels] - examples @ descriptions.T, np.sqrt(weights), [0.7], [np.inf])
    np.testing.assert_allclose(found, fitted.coef_.T)
