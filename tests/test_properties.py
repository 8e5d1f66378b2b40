"""Seeded property tests: what must hold for any readable file, split, cohort, prompt and set of scores."""

import csv
import gzip
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from baselines_fl.serialisation import deserialise, serialise
from baselines_fl.steps.differential_privacy import NoisyMean, clipped
from baselines_fl.steps.pipeline import Codec
from baselines_fl.steps.step import Aggregator, StepContext
from leaf_data.datasets import sent140
from leaf_data.federation.building import validation_of
from leaf_data.kinds import Kind
from leaf_data.loading import load_corpus, load_federation
from leaf_data.options import DataOptions
from prompts.template import Fitter, Shot, Template
from reports.statistics import uncertainty
from reports.statistics.uncertainty import Measured, joint_intervals
from silo_core.errors import InputError, MethodError
from silo_core.storage.checkpoints import Checkpoint
from tests.support import data, tweets

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
texts = st.text("ab é😀,;\t\"'\n{}=\\#", max_size=12).map(lambda inner: f"x{inner}y")
numbers = st.floats(-100, 100, width=32, allow_subnormal=False)
updates = st.lists(st.tuples(arrays(np.float32, 5, elements=numbers), st.integers(1, 50)), min_size=1, max_size=8)


def loaded(name, content, **options):
    with tempfile.TemporaryDirectory() as folder:
        return data.federation(data.write(Path(folder, name), content), **options)


@seeded
@given(
    st.lists(texts, min_size=4, max_size=12, unique=True),
    st.sampled_from([",", ";", "\t", "json"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_reads_as_it_was_written(written, separator, encoding, line_end):
    rows, stream = [(f"u{n % 2}", text, "ab"[n // 2 % 2]) for n, text in enumerate(written)], io.StringIO()
    if separator == "json":
        stream.writelines(json.dumps({"user": u, "text": t, "label": a}) + line_end for u, t, a in rows)
    else:
        csv.writer(stream, delimiter=separator, lineterminator=line_end).writerows([("user", "text", "label"), *rows])
    federation = loaded("a.jsonl" if separator == "json" else "a.csv", stream.getvalue().encode(encoding), kind="class")
    assert data.content(federation, "user", "text", "label") == sorted(rows)


any_text = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(",;|\t\n\"'"), max_size=20)
examples = st.lists(
    st.tuples(
        st.sampled_from(["007", "7", "Total", "user", "Zoë", "a,b"]),
        any_text.map(lambda inner: unicodedata.normalize("NFC", f"x{inner}y")),
        st.sampled_from(["label", "no way", "請求", "1.5"]),
    ),
    max_size=15,
).map(lambda rows: [("ann", "first", "label"), ("ann", "second", "no way"), *rows])


def saved_as(form, rows):
    frame, saved = pd.DataFrame(rows, columns=["user", "text", "label"]), io.BytesIO()
    if form == "xlsx":
        frame.to_excel(saved, index=False)
        return saved.getvalue()
    if form == "parquet":
        return frame.to_parquet()
    if form in {"json", "jsonl"}:
        return frame.to_json(orient="records", lines=form == "jsonl", force_ascii=False).encode()
    text = frame.to_csv(index=False, sep={"csv": ",", "tsv": "\t", "txt": "|", "csv.gz": ";"}[form])
    return gzip.compress(text.encode()) if form == "csv.gz" else text.encode("utf-16" if form == "tsv" else "utf-8")


@pytest.mark.parametrize("form", ["csv", "csv.gz", "tsv", "txt", "json", "jsonl", "parquet", "xlsx"])
@settings(seeded, max_examples=25)
@given(examples)
def test_any_text_is_read_back_from_every_format(form, rows):
    federation = loaded(f"a.{form}", saved_as(form, rows))
    assert data.content(federation, "user", "text", "label") == sorted(rows) and not federation.dropped


@seeded
@given(
    examples,
    st.floats(0.05, 0.95),
    st.integers(0, 99),
    st.sampled_from(["none", "iid:2", "dirichlet:2:0.5", "shards:2"]),
    st.sampled_from(["all", 2]),
)
def test_every_example_is_on_one_side_or_counted_as_dropped(rows, fraction, seed, partition, most):
    rows = [(user, f"{text} {number}", label) for number, (user, text, label) in enumerate(rows)]
    options = {"test_fraction": fraction, "split_seed": seed, "partition": partition, "max_examples": most}
    with tempfile.TemporaryDirectory() as folder:
        whole = data.federation(data.write(Path(folder, "a.csv"), saved_as("csv", rows)), **options)
    held_out = validation_of(whole)
    (train, test), (fit, held) = (
        (one.train(range(len(one))).texts, one.test(range(len(one))).texts) for one in (whole, held_out)
    )
    assert len({*train, *test}) == len(train + test) == len(rows) - sum(whole.dropped.values())
    assert {*train, *test} <= {text for _, text, _ in rows} and sorted(fit + held) == sorted(train)


@seeded
@given(
    st.lists(st.integers(1, 9), max_size=6),
    st.floats(0.05, 0.95),
    st.integers(0, 99),
    st.randoms(use_true_random=False),
)
def test_a_split_loses_nothing_and_a_users_own_does_not_depend_on_others(sizes, fraction, seed, random):
    rows = tweets.rows(1 + len(sizes), lambda user: [12, *sizes][user])
    options = DataOptions(test_fraction=fraction, split_seed=seed)

    def sides(some):
        with tempfile.TemporaryDirectory() as folder:
            corpus = load_corpus(sent140.SOURCE, Kind.TEXT_CLASS, tweets.write(Path(folder, "a.csv"), some), options)
        found = load_federation(corpus, ["negative", "positive"], options)
        return [(set(found.train([user]).texts), set(found.test([user]).texts)) for user in range(len(found))]

    whole = sides(rows)
    assert sorted(text for train, test in whole for text in [*train, *test]) == sorted(row[2] for row in rows)
    assert all(
        train and abs(len(test) - fraction * (len(train) + len(test))) <= 1
        for train, test in whole
        if len(train | test) > 1
    )
    assert sides(random.sample(rows, len(rows))) == whole and sides(rows[:12])[0] == whole[0]


@seeded
@given(updates, st.integers(0, 8))
def test_the_running_mean_is_the_weighted_mean_however_it_is_grouped(drawn, cut):
    weighted = [(torch.tensor(update), count) for update, count in drawn]
    mean = Aggregator().aggregate
    grouped = mean(filter(None, [mean(weighted[:cut], None), mean(weighted[cut:], None)]), None)
    expected = np.average([update for update, _ in drawn], axis=0, weights=[count for _, count in drawn])
    assert grouped[0].numpy() == pytest.approx(expected, abs=1e-3) and grouped[1] == sum(count for _, count in drawn)


@seeded
@given(updates, st.floats(0.01, 10))
def test_one_user_moves_a_noisy_sum_by_at_most_the_bound(drawn, bound):
    short = [(clipped(torch.tensor(update), bound), count) for update, count in drawn]
    noisy = NoisyMean(1, lambda number: 1, 1, np.random.default_rng)
    where = StepContext(1, "", short[0][0], 0, "text class", [])
    sums = [noisy.aggregate(some, where)[0] for some in (short, short[1:])]
    assert float((sums[0] - sums[1]).norm()) == pytest.approx(min(bound, np.linalg.norm(drawn[0][0])), abs=1e-4)


@seeded
@given(arrays(np.float32, st.integers(1, 40), elements=numbers), st.sampled_from([2, 4, 8]))
def test_rounding_moves_no_value_by_more_than_a_step(update, bits):
    codec = Codec(len(update), None, bits)
    found = codec.decode(codec.encode(update, np.random.default_rng(0)))
    assert np.abs(found - update).max() <= 2 * np.abs(update).max() / (2**bits - 2) + 1e-4


class Words:
    def count(self, text):
        return len(text.split())

    def clip(self, text, most, keep_end=False):
        return " ".join(text.split()[-most:] if keep_end else text.split()[:most])


@settings(seeded, max_examples=200)
@given(
    st.lists(st.lists(texts, min_size=1, max_size=9).map(" ".join), min_size=1, max_size=5),
    st.integers(1, 12),
    st.integers(1, 50),
)
def test_a_prompt_fits_and_keeps_its_instruction_its_cue_and_the_last_demonstrations(written, longest, room):
    template, fitter = Template(instruction="Do this."), Fitter(Words(), longest, room)
    shots = [fitter.clip(Shot(text=text, label="a")) for text in written[1:]]
    try:
        fitted = fitter.fit(lambda some, query: template.prompt(some, query, ["a"]), shots, Shot(text=written[0]))
    except MethodError:
        assert room < 5
        return
    shown, whole = fitted.query.text.split(), written[0].split()
    assert Words().count(fitted.prompt) <= room and fitted.prompt.startswith("Do this.\n\n")
    assert fitted.prompt.endswith(f"Text: {fitted.query.text}\nLabel:") and shown == whole[: len(shown)]
    assert fitted.shots == shots[len(shots) - len(fitted.shots) :] and fitted.clipped == (shown != whole)
    assert not fitted.shots or len(shown) == min(longest, len(whole))


@seeded
@given(arrays(float, st.tuples(st.integers(2, 40), st.just(2)), elements=st.floats(0, 1)))
def test_intervals_stay_in_range_follow_a_shift_and_widen_for_many_comparisons(scores):
    own, users = scores[:, 0], len(scores)
    assume(np.ptp(own) > 1e-6)
    low, high = uncertainty.mean_interval(own)
    assert own.min() - 1e-9 <= low <= own.mean() + 1e-9 and own.mean() - 1e-9 <= high <= own.max() + 1e-9
    assert uncertainty.mean_interval(1 - own) == pytest.approx((1 - high, 1 - low), abs=1e-8)
    means, resampled = scores.mean(axis=0), uncertainty.resampled_sums(scores) / users
    figures = [Measured(means[n], resampled[:, n], users) for n in range(2)]
    both, alone = joint_intervals(figures)[0], joint_intervals(figures[:1])[0]
    assert both[0] <= alone[0] + 1e-9 and both[1] >= alone[1] - 1e-9


@seeded
@given(
    st.recursive(
        st.none()
        | st.integers()
        | texts
        | arrays(st.sampled_from(["f4", "f8", "i8", "?"]), st.sampled_from([(), (0,), (2, 3)])),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers() | st.just("__array__"), inner),
        max_leaves=8,
    )
)
def test_a_state_comes_back_from_a_checkpoint_as_it_was(state):
    with tempfile.TemporaryDirectory() as folder:
        Checkpoint(folder, "a").save(serialise(state))
        assert repr(deserialise(Checkpoint(folder, "a").load())) == repr(state)


@settings(seeded, max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 30)), min_size=12, max_size=60),
    st.sampled_from(["text", "thread"]),
    st.sampled_from([{}, {"partition": "iid:3"}, {"max_examples": 9}, {"test_fraction": 0.5, "split_seed": 7}]),
)
def test_no_group_is_on_both_sides_and_no_user_moves_anothers_split(drawn, column, options):
    def split_of(rows):
        federation = loaded("a.csv", "\n".join(["user,text,label,thread", *rows]), group_column=column, **options)
        return federation, data.content(federation, "user", "text", "label", "test")

    rows = [
        f"u{user},{'Tt'[n % 2]}ext {group},{'ab'[n % 2]},{group}{'.0' * (n % 2)}"
        for n, (user, group) in enumerate(drawn)
    ]
    try:
        federation, content = split_of(rows)
    except InputError as error:
        assert "groups of --group-column fell on the" in str(error)
        return
    assert len(content) + sum(federation.dropped.values()) == len(rows)
    for view in (federation, validation_of(federation), validation_of(validation_of(federation))):
        sides = {(text.split()[1], is_test) for text, is_test in data.content(view, "text", "test")}
        groups = {group for group, _ in sides}
        assert len(sides) == len(groups) or len(groups) == 1  # a single group is divided by example
    if "partition" not in options:
        others = ["new,Text 3,a,3", "new,Text 77,b,77"]
        assert [row for row in split_of(rows + others)[1] if row[0] != "new"] == content
