"""Budgets of test examples."""

import pytest

import benchmarks
from benchmarks.runner import plan
from tests.benchmarks.test_defaults import table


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
    assert "scored on 10 of the 22 test examples" in (run.folder / "report.html").read_text()
    if metric == "accuracy":  # the pooled difference is taken on the examples that both have
        shared = cheap[cheap["example"].isin(slow["example"])]["score"].mean()
        assert run.results["methods"][0]["difference"]["score"] == pytest.approx(slow["score"].mean() - shared)
    assert cli("check", run.folder, "--against", "expected.json", "--update")[0] == 0
