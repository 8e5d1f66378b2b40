"""`fed-ridge`: its equality with central ridge regression, its noise, and what one user can change."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.linear_model import Ridge

import benchmarks
from baselines_fl.config.options import RidgeOptions
from baselines_fl.methods.ridge import ClassSums, Statistic
from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_encoder import TextEncoder
from silo_core.context import Context
from tests.support import reviews, tweets

ROWS = tweets.rows(30, lambda user: 10 + 2 * user)


@pytest.fixture
def run(tmp_path, tiny_encoder):
    def call(rows=ROWS, seed=0, **options):
        path, options = tweets.write(tmp_path / "a.csv", rows), {"fed-ridge": {"model": tiny_encoder, **options}}
        done = benchmarks.run("sent140", data=path, methods=["fed-ridge"], options=options, seed=seed)
        assert done.failures == {}
        return done

    return call


@pytest.fixture
def sums(monkeypatch):
    """What the server had before it solved, in each run."""
    seen = []
    for one in (Statistic, ClassSums):
        monkeypatch.setattr(
            one, "solve", lambda self, total, *rest, to=one.solve: seen.append(total) or to(self, total, *rest)
        )
    return seen


def test_without_noise_it_is_central_ridge_regression_and_its_model_loads(run, tmp_path, tiny_encoder):
    done, federation = run(penalty=0.5), tweets.load(tmp_path / "a.csv")
    train, tests = federation.train(federation.population), federation.test(federation.population)
    vectors = TextEncoder("", tiny_encoder, 128, Context("test")).embed(train, "")
    targets = [[label == name for name in federation.classes] for label in train.labels]
    central = Ridge(0.5, fit_intercept=False).fit(vectors.astype(float), np.array(targets, float))
    # A head multiplies its inputs by 10, and two classes' outputs are doubled to give logits.
    found = load_file(done.folder / "models/fed-ridge/model.safetensors")["linear.weight"]
    np.testing.assert_allclose(found * 10 / 2, central.coef_, atol=1e-3)
    assert (
        benchmarks.Model(done.folder / "models/fed-ridge").predict(tests.texts)
        == done.predictions["prediction"].tolist()
    )
    (result,) = done.results["methods"]
    assert (result["privacy"], result["costs"]["upload_bytes"]) == ("federated", 4 * (32 * 33 / 2 + 32 * 2))


@pytest.mark.parametrize("statistic", ["full", "class-sums"])
def test_the_noise_is_what_epsilon_needs(tiny_encoder, sums, statistic):
    frame = reviews.frame(30, 4)[["user", "text"]].assign(label=[f"c{n // 6}" for n in range(120)])  # a long statistic
    given = {"epsilon": 4, "delta": 1.5e-6, "statistic": statistic, "secret_seed": False, "class_weights": "none"}
    options = {"fed-ridge": {"model": tiny_encoder, "personalise": False, **given}}
    for seed in range(4):
        (result,) = benchmarks.run(frame, methods=["fed-ridge"], options=options, seed=seed).results["methods"]
    assert result["details"]["secure_aggregation"] and np.shape(sums) >= (4, 32 * 20)
    assert result["privacy"] == "federated-dp" and 3.95 < result["epsilon"] <= 4
    # One Gaussian release at this epsilon and delta needs a multiplier of 1.174, and the sensitivity is the root of 2.
    assert np.var(sums, axis=0, ddof=1).mean() ** 0.5 == pytest.approx(1.174 * 2**0.5, rel=0.04)


@pytest.mark.parametrize("statistic", ["full", "class-sums"])
def test_one_user_with_many_examples_moves_the_sum_by_at_most_the_bound(run, sums, statistic):
    for rows in (ROWS, [*ROWS, *[(4, "zealot", "glad glad glad")] * 200]):
        run(rows, epsilon=4, delta=1e-5, secret_seed=False, statistic=statistic)
    assert np.linalg.norm(sums[1] - sums[0]) == pytest.approx(2**0.5, abs=1e-3)


@pytest.mark.parametrize("with_counts", [False, True])
def test_an_honest_users_statistic_is_never_clipped(with_counts):
    vectors = unit(np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32))
    options = RidgeOptions(epsilon=1, class_weights="balanced" if with_counts else "none")
    statistic, bound = Statistic(6, 3, with_counts), options.of_the_sum().clip
    assert np.linalg.norm(statistic.of(vectors[:1], np.eye(3)[[2]])) == pytest.approx(bound)
    assert np.linalg.norm(statistic.of(vectors, np.eye(3)[[0, 1, 2, 0, 0]]) / 5) < bound


def test_a_smaller_cohort_is_a_sample_that_needs_less_noise_and_a_secret_one_is_not_shown(run):
    whole, part = (run(epsilon=1, cohort=cohort).results["methods"][0] for cohort in (30, 6))
    assert part["details"]["noise_multiplier"] < whole["details"]["noise_multiplier"] and part["client_updates"] < 15
    assert run(cohort=6).users["fed-ridge.upload_bytes"].gt(0).sum() == part["client_updates"]
    assert run(epsilon=1, cohort=6, secret_seed=True).users["fed-ridge.upload_bytes"].nunique() == 1


def test_balanced_classes_let_a_rare_class_win():
    vectors, labels = np.float32([[1, 0]] * 90 + [[0.8, 0.6]] * 10), np.eye(2)[[0] * 97 + [1] * 3]
    for with_counts, winner in [(False, 0), (True, 1)]:
        statistic = Statistic(2, 2, with_counts)
        assert (vectors[-1] @ statistic.solve(statistic.of(vectors, labels).astype(float), 0.1, 0)).argmax() == winner


def test_simulated_users_give_the_sum_and_the_noise_of_a_data_set_with_only_those_users(run, sums):
    part = run(simulated_users=8, epsilon=4)
    chosen = set(part.users["user"][part.users["fed-ridge.upload_bytes"] > 0])
    alone = run([row for row in ROWS if row[1] in chosen], epsilon=4, secret_seed=False)
    assert len(chosen) == 8 and sums[0] == pytest.approx(sums[1], abs=1e-4)
    assert part.results["methods"][0]["epsilon"] == alone.results["methods"][0]["epsilon"]
    assert part.results["methods"][0]["remarks"][-1] == "as if the data had only 8 users who can train"
    with pytest.raises(benchmarks.InputError, match="only simulates DP"):
        run(simulated_users=8, epsilon=4, secret_seed=True)


def test_users_send_the_large_matrix_only_if_they_are_many(run):
    few, many = (run(rows, epsilon=4, secure=False).results["methods"][0] for rows in (ROWS[:30], ROWS))
    sent = [result["details"]["participant_upload_bytes"] / 4 for result in (few, many)]
    assert sent == pytest.approx([32 * 2, 32 * 33 / 2 + 32 * 2])


@pytest.mark.parametrize("kind", ["class", "ordinal", "multi-label"])
def test_when_the_noise_hides_all_signal_it_is_the_local_method(tiny_encoder, kind, monkeypatch):
    frame = reviews.frame(users=6, each=30)
    frame["label"] = (1 + frame["label"].factorize()[0]).astype(str)
    # The noise's own variance is taken to be a little higher, so that chance never looks like signal.
    solve = ClassSums.solve
    monkeypatch.setattr(ClassSums, "solve", lambda self, total, start, noise: solve(self, total, start, 2 * noise))
    options = {"local-ridge": {"model": tiny_encoder}, "fed-ridge-dp": {"model": tiny_encoder, "epsilon": 0.1}}
    done = benchmarks.run(
        frame[["user", "text", "label"]], kind=kind, methods=list(options), options=options, users=6, refits=0
    )
    local, private = (
        np.exp(np.stack(rows)) for _, rows in done.predictions.groupby("method", sort=False)["label_scores"]
    )
    np.testing.assert_allclose(private, local, atol=1e-3)
