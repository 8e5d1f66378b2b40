"""The residual: each user's regression on the shared model's errors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import benchmarks
from baselines_icl.personal import regression
from tests.support import tweets


@pytest.mark.parametrize("examples", [1, 4, 30])
def test_it_is_the_mean_of_gaussian_processes_weighted_by_their_likelihoods(examples):
    random = np.random.default_rng(0)
    vectors, outputs, new = (
        random.normal(size=(examples, 8)),
        random.normal(1, 1, (examples, 3)),
        random.normal(size=(5, 8)),
    )
    weights, predictions, likelihoods = random.uniform(0.5, 2, examples), [], []
    for penalty, intercept_penalty in [(0.5, 1), (0.5, 9), (20, 1), (20, 9)]:
        covariance = vectors @ vectors.T / penalty + 1 / intercept_penalty + np.diag(1 / weights)
        solved = np.linalg.solve(covariance, outputs)
        predictions.append((new @ vectors.T / penalty + 1 / intercept_penalty) @ solved)
        likelihoods.append(-(np.linalg.slogdet(covariance)[1] + examples * np.log((outputs * solved).sum())) / 2)
    found, intercept = regression(vectors, outputs, np.sqrt(weights), [0.5, 20], [1, 9])
    np.testing.assert_allclose(new @ found + intercept, np.tensordot(softmax(likelihoods), predictions, 1), atol=1e-8)


@pytest.mark.parametrize("kind", ["class", "ordinal", "multi-label"])
def test_it_learns_a_users_habit_and_without_examples_it_is_the_shared_model(kind, tiny_encoder):
    """Each user gives one label, whatever the text. Two hundred users have one example."""
    users = np.concatenate([np.repeat(range(30), 16), range(30, 230)])
    texts = [tweets.in_letters(str(7919 * number)) for number in range(len(users))]
    frame = pd.DataFrame({"user": users, "text": texts, "label": (1 + users % 3).astype(str)})
    options = {name: {"model": tiny_encoder} for name in ("fed-ridge", "fed-ridge-personal")} | {
        "residual": {"encoder": tiny_encoder}
    }
    run = benchmarks.run(frame, kind=kind, methods=list(options), options=options)
    made = run.predictions.pivot(
        index=["user", "example", "label"], columns="method", values="prediction"
    ).reset_index()
    alone, others = (made[(made["user"].astype(int) >= 30) == wanted] for wanted in (True, False))
    assert made["residual"].equals(made["fed-ridge-personal"].rename("residual"))
    assert len(alone) > 20 and (alone["residual"] == alone["fed-ridge"]).all()
    assert (others["residual"] == others["label"]).mean() > 0.9 > 0.6 > (others["fed-ridge"] == others["label"]).mean()

    saved, own = benchmarks.Model(run.folder / "models/fed-ridge-personal"), frame[frame["user"] == 2]
    assert saved.for_user(own["text"], own["label"]).predict(texts[:5]) == ["3"] * 5
