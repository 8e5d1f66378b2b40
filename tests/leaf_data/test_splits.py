import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaf_data.federation.sample import Sampler
from leaf_data.federation.splits import count_test_examples
from leaf_data.options import DataOptions
from silo_core.errors import InputError
from tests.support import data, tweets


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0.1, [0, 1, 1, 1, 2, 3]), (0.5, [0, 1, 5, 5, 6, 15]), (0.99, [0, 1, 8, 9, 10, 29])],
)
def test_counts_worked_out_on_paper(fraction, expected):
    assert count_test_examples(np.array([1, 2, 9, 10, 11, 30]), fraction).tolist() == expected


@given(st.integers(2, 10**6), st.floats(1e-9, 1 - 1e-9))
def test_both_sides_get_an_example(size, fraction):
    assert 0 < count_test_examples(np.array([size]), fraction)[0] < size


def test_a_split_follows_its_seed_and_not_other_users(tmp_path):
    rows = tweets.rows(6, 10)
    everyone, alone = tweets.write(tmp_path / "a.csv", rows), tweets.write(tmp_path / "b.csv", rows[-10:])
    assert tweets.load(everyone).test([5]).table["text"] == tweets.load(alone).test([0]).table["text"]
    assert tweets.load(everyone).test([5]).ids != tweets.load(everyone, split_seed=1).test([5]).ids


def test_small_users_are_dropped_and_large_ones_capped(tmp_path):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(5, lambda user: 2 * user + 1))
    federation = tweets.load(path, min_examples=4, max_examples=6)
    assert (federation.train_sizes + federation.test_sizes).tolist() == [5, 6, 6]
    assert federation.dropped == {"of users below --min-examples": 4, "above --max-examples": 4}


def test_scored_users_have_enough_test_examples(tmp_path):
    federation = tweets.load(tweets.write(tmp_path / "a.csv", tweets.rows(10, lambda user: user + 1)))
    few = Sampler(federation, DataOptions(users=3, min_test_examples=3)).sample().users
    assert len(few) == 3 and set(few) < {4, 5, 6, 7, 8, 9}
    assert Sampler(federation, DataOptions(users=50, min_test_examples=3)).sample().users.tolist() == [4, 5, 6, 7, 8, 9]


def test_equal_training_examples_are_a_subset_and_leave_the_test_examples_alone(tmp_path):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(5, lambda user: 2 * user + 2))
    whole, two, three = (tweets.load(path, train_examples=count) for count in (None, 2, 3))
    assert three.train_sizes.tolist() == [3, 3, 3] and three.test([0, 1, 2]).ids == whole.test([2, 3, 4]).ids
    assert set(two.train([3]).ids) < set(three.train([2]).ids) < set(whole.train([4]).ids)
    assert three.dropped == {"of users below --train-examples": 6, "above --train-examples": 3}
    with pytest.raises(InputError, match="the most is 5"):
        tweets.load(path, train_examples=6)


@pytest.mark.parametrize(("users", "each"), [(40, 1), (7, 3), (10, 20)])
def test_a_partition_by_classes_gives_each_user_so_many_and_loses_no_example(users, each):
    frame = data.federation("20news", data="demo", partition=f"classes:{users}:{each}").examples.table.to_pandas()
    assert frame.groupby("user")["label"].nunique().tolist() == [each] * users and len(frame) == 1700
    holders = frame.groupby("label")["user"].nunique()
    assert len(holders) == 20 and holders.max() - holders.min() <= 1


def test_merged_classes_replace_the_labels_and_their_descriptions():
    plain = data.federation("20news", data="demo").examples
    merged = data.loaded("20news", data="demo", merge_classes="ice = rec.sport.hockey; fun=rec.*; the rest=*;")
    groups = ["ice" if "hockey" in one else "fun" if one.startswith("rec.") else "the rest" for one in plain.labels]
    assert merged.federation.examples.labels == groups and merged.federation.examples.ids == plain.ids
    assert merged.template.classes == {name: name for name in ("ice", "fun", "the rest")}
    assert "baseball" not in merged.template.instruction


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partition": "classes:3:2"}, "3 users cannot have 2 each"),
        ({"partition": "classes:3:21"}, "has 20 classes"),
        ({"partition": "classes:3:0"}, "classes:N:C"),
        ({"merge_classes": "all=*"}, "two groups or more"),
        ({"merge_classes": "fun=rec.*;sci.*"}, "not GROUP=CLASS"),
        ({"merge_classes": "fun=rec.*;science=sci.*"}, "leaves out .*'comp.graphics'"),
        ({"merge_classes": "fun=rec.golf;rest=*"}, "'rec.golf'. The classes are"),
        ({"merge_classes": "rest=*;fun=rec.*"}, "all in earlier groups"),
    ],
)
def test_impossible_classes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        data.federation("20news", data="demo", **options)
