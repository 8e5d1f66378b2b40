"""Who is scored, and the budgets of test examples."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import benchmarks
from benchmarks.config.settings import resolve
from benchmarks.data import task_data
from benchmarks.runner import plan
from tests.benchmarks.test_defaults import table
from tests.support import tweets


def test_cheap_methods_are_scored_on_thousands_and_the_largest_users_are_capped(tmp_path):
    path = table(tmp_path / "a.csv", [8, 40, 12_000, 20_000])

    def sizes(**given):
        return benchmarks.run(path, methods=["majority"], **given).users["test_examples"].tolist()

    assert sizes() == [2, 10, 1994, 1994]
    assert sizes(test_budget=3) == [1, 1, 1, 1] and sizes(test_budget="all") == [2, 10, 3000, 5000]
    assert sizes(max_test_examples=2500) == [2, 10, 2500, 2500]


@pytest.mark.page
@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy"])
def test_a_slow_method_gets_a_part_of_the_same_users_examples(tmp_path, tiny_lm, monkeypatch, cli, metric):
    monkeypatch.setattr(plan, "_SLOW_BYTES", 1000)
    options = {"zero-shot": {"model": tiny_lm}, "fedavg": {"rounds": 2, "hidden": 4, "tune": False, "curve_points": 1}}
    path, methods = table(tmp_path / "a.csv", [8, 40, 40]), ["zero-shot", "adapted", "fedavg"]
    run = benchmarks.run(path, methods=methods, options=options, slow_test_budget=10, metric=metric, population="fixed")
    slow, wrapped, cheap = (run.predictions.query(f"method == '{name}'") for name in methods)
    assert slow["user"].value_counts().sort_index().tolist() == [2, 4, 4] and len(cheap) == 22
    assert set(slow["example"]) == set(wrapped["example"]) < set(cheap["example"])
    assert 'data-label="examples" class="n">10<' in (run.folder / "report.html").read_text()
    if metric == "accuracy":  # the pooled difference is taken on the examples that both have
        shared = cheap[cheap["example"].isin(slow["example"])]["score"].mean()
        assert run.results["methods"][0]["difference"]["score"] == pytest.approx(slow["score"].mean() - shared)
    assert cli("check", run.folder, "--against", "expected.json", "--update")[0] == 0


def skewed_users(tmp_path):
    """1,000 users with one example, 100 with four and 10 with forty. Only the first say "yes"."""
    sizes = np.repeat([1, 4, 40], [1000, 100, 10])
    users = np.repeat(range(len(sizes)), sizes)
    texts = [tweets.in_letters(str(number)) for number in range(len(users))]
    pd.DataFrame({"user": users, "text": texts, "label": np.where(users < 1000, "yes", "no")}).to_csv(
        tmp_path / "a.csv", index=False
    )
    return tmp_path / "a.csv"


@pytest.mark.parametrize("users", [60, "all"])
def test_the_scored_users_stand_for_all_those_with_one_example_too(tmp_path, users):
    run = benchmarks.run(skewed_users(tmp_path), methods=["user-majority"], users=users)
    # A user without examples answers "no", so it is right for exactly the users who have several.
    assert run.table["user_mean"][0] == pytest.approx(110 / 1110)
    assert set(run.users["train_examples"]) == {0, 3, 30} and run.results["data"]["narrowed"] == ""
    assert (run.users["examples"] == 40).mean() > 2 * 10 / 1110


@pytest.mark.parametrize(
    ("given", "who"),
    [
        ({"min_test_examples": 5}, "have 5 or more test examples"),
        ({"min_examples": 4}, "have 4 or more examples"),
        ({"sampling": "leaf"}, "have a test example"),
        ({"holdout_users": 0.5}, "take no part in training"),
    ],
)
def test_the_headline_says_if_the_users_are_narrowed(tmp_path, cli, tiny_encoder, given, who):
    options = {"fed-ridge": {"model": tiny_encoder}}
    benchmarks.run(
        skewed_users(tmp_path), methods=["user-majority", "fed-ridge"], options=options, out="run", looks=1, **given
    )
    assert f", for users who {who}: " in cli("report", "run", "--out", "table.md")[1]


def test_each_sample_is_a_part_of_every_larger_one(tmp_path):
    data = task_data.load(resolve(skewed_users(tmp_path), given={"users": 7, "test_budget": 12}), offline=True)
    samples = [data.sampler.sample(2**power) for power in range(8)]
    examples = [set(sample.federation.test(sample.users).ids) for sample in samples]
    assert all(smaller <= larger for smaller, larger in pairwise(examples))
    assert [len(sample.users) for sample in samples[:3]] == [7, 14, 28] and len(examples[-1]) == data.sampler.examples
