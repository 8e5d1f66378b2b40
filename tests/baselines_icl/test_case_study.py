import re

import pytest

import benchmarks
from baselines_icl import patterns
from silo_core.metrics import METRICS
from tests.support import data


@pytest.mark.parametrize("value", ["phone", "price"])
def test_the_patterns_undo_training_disguises_but_not_all_new_ones(value):
    ads, mark = data.federation(f"ads-{value}"), METRICS[f"{value}-match"].mark

    def right(examples):
        return sum(map(mark, map(getattr(patterns, value), examples.texts), examples.answers)) / len(examples)

    assert right(ads.train(range(len(ads)))) == 1 and 0.6 < right(ads.test(range(len(ads)))) < 0.9


def test_phone_numbers_are_fictional():
    assert all(re.fullmatch(r"\d{3}-555-01\d\d", label) for label in data.federation("ads-phone").examples.labels)


@pytest.mark.parametrize(
    ("metric", "prediction", "answer", "mark"),
    [
        ("phone-match", "+1 (202) 555 0143", "202-555-0143", 1),
        ("phone-match", "555-0143", "202-555-0143", 0),
        ("price-match", "$1,200.00 each", "1200", 1),
        ("price-match", "12.50", "1250", 0),
        ("price-match", "", "none", 0),
    ],
)
def test_answers_are_compared_by_value(metric, prediction, answer, mark):
    assert METRICS[metric].mark(prediction, [answer]) == mark


def test_a_users_own_table_runs_the_same_way(tmp_path, tiny_lm):
    rows = "".join(f'"Lamp {n}, was $90, now ${n}",{n}.00\n' for n in range(20, 60))
    table = data.write(tmp_path / "ads.csv", f"text,price\n{rows}")
    options = {"few-shot": {"model": tiny_lm}, "fedavg": {"rounds": 2}, "personalised": {"rounds": 2}}
    as_task = benchmarks.run("ads-price", data=table, label_column="price", options=options)
    settings = {"kind": "answer", "label_column": "price", "partition": "iid:4", "methods": ["regex"]}
    as_own = benchmarks.run(table, metric="price-match", **settings)
    custom = benchmarks.run(table, metric="price-match", options={"regex": {"pattern": r"Lamp (\d+)"}}, **settings)
    assert not as_task.results["data"]["demo"] and as_task.table["method"].tolist()[:2] == ["regex", "few-shot"]
    assert [run.table["score"][0] for run in (as_task, as_own, custom)] == [1, 1, 1]
