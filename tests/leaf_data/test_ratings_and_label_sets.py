"""Ratings, several labels, contexts, groups and ids in a user's own table."""

import json

import pandas as pd
import pytest

from silo_core.errors import InputError
from tests.support import data


def table(tmp_path, header, cells, name="a.csv", separator=","):
    rows = [separator.join([f"u{n % 2}", f"text {n}", cell]) for n, cell in enumerate(cells)]
    return data.write(tmp_path / name, "\n".join([separator.join(["user", "text", header]), *rows]))


def labels(federation):
    return [label for _, label in sorted(data.content(federation, "text", "label"), key=lambda row: int(row[0][5:]))]


def test_numeric_labels_sort_as_numbers_and_name_ordinal(tmp_path):
    path = table(tmp_path, "label", ["10", "-2", "1.5", "-10", "2", "1.25"] * 2)
    found = data.loaded(path)
    assert found.federation.classes == ["-10", "-2", "1.25", "1.5", "2", "10"]
    assert any("--kind ordinal" in note for note in found.notes)
    assert not any("ordinal" in note for note in data.loaded(table(tmp_path, "label", ["0", "1"] * 3, "b.csv")).notes)


def test_ratings_get_one_spelling_and_placeholders_are_left_out(tmp_path):
    cells = ["1", "1.0", "2,5", "2.50", "\u22121", "N/A", "+1", "?"]
    found = data.federation(table(tmp_path, "label", cells, separator=";"), kind="ordinal")
    assert labels(found) == ["1", "1", "2.5", "2.5", "-1", "1"] and found.classes == ["-1", "1", "2.5"]
    assert found.dropped == {"with a placeholder for a rating": 2}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3", "five"], "Most ratings are numbers, but some are 'five'"),
        (["1", "2", "3", "12,500"], "labels '12,500' could have a decimal comma"),
        (["low", "high", "mid", "low"], "their order is not known.*--classes"),
    ],
)
def test_unclear_ratings_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        data.federation(table(tmp_path, "label", cells, separator=";"), kind="ordinal")


def test_ratings_in_words_take_the_order_of_the_classes_file(tmp_path):
    order = data.write(tmp_path / "c.toml", 'Low = "poor"\nmid = "fair"\nhigh = "good"\ntop = "best"')
    found = data.loaded(table(tmp_path, "label", ["top", "low", "mid", "low"]), kind="ordinal", classes=order)
    assert found.template.classes == {"low": "poor", "mid": "fair", "high": "good", "top": "best"}


def test_many_numbers_are_rounded_to_levels_and_kept_exactly(tmp_path):
    found = data.federation(table(tmp_path, "label", [f"{1 + n / 250:g}" for n in range(1501)]), kind="ordinal")
    assert found.classes == [f"{1 + n / 2:g}" for n in range(13)]
    assert ("text 70", "1.5", ["1.28"]) in data.content(found, "text", "label", "answers")


@pytest.mark.parametrize("named", ["abuse.*", "abuse.1,abuse.0,abuse.-1", ["abuse.1", "ABUSE.0", "abuse.-1"]])
def test_one_hot_columns_give_one_label(tmp_path, named):
    path = table(tmp_path, "abuse.1,abuse.0,abuse.-1", ["1,0,0", "FALSE,TRUE,FALSE", ",,x", "0,0,0", "1.0,0.0,0.0"])
    found = data.loaded(path, label_column=named, kind="ordinal")
    assert labels(found.federation) == ["1", "0", "-1", "1"] and found.federation.classes == ["-1", "0", "1"]
    assert found.federation.dropped == {"without a label": 1}


def test_one_hot_columns_in_words_keep_their_order(tmp_path):
    path = table(tmp_path, "is_low,is_mid,is_high", ["1,0,0", "0,1,0", "0,0,1", "1,0,0"])
    assert data.federation(path, label_column="is_*", kind="ordinal").classes == ["low", "mid", "high"]
    assert data.federation(path, label_column="is_*").classes == ["high", "low", "mid"]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1,0", "1,1"], {}, "line 3: both 'a' and 'b' are marked. Try --kind multi-label"),
        (["1,0", "2,1"], {"kind": "multi-label"}, "line 3: the label column for 'a' has '2'"),
        (["1,0", "ja,0"], {"kind": "multi-label"}, "line 3: the label columns have both '1' and 'ja'"),
        (["1,0", "0,1"], {"label_column": "kind.*"}, "has no column 'kind.*'"),
        (["0,0", "0,0"], {"kind": "multi-label"}, "No example of a.csv has a label"),
    ],
)
def test_unclear_label_columns_are_refused(tmp_path, cells, options, message):
    with pytest.raises(InputError, match=message.replace("*", "[*]")):
        data.federation(table(tmp_path, "t.a,t.b", cells), **{"label_column": "t.*"} | options)


def test_several_labels_read_alike_from_columns_and_from_lists(tmp_path):
    wanted = ["bill|café", "", "café", "bill|café", "bill", ""]
    sets = [label.split("|") if label else [] for label in wanted]
    frame = pd.DataFrame({"user": ["u0", "u1"] * 3, "text": [f"text {n}" for n in range(6)]})
    frame.assign(labels=sets).to_parquet(tmp_path / "list.parquet")
    frame.assign(labels=sets).to_json(tmp_path / "list.jsonl", orient="records", lines=True)
    frame.assign(labels=sets).to_csv(tmp_path / "python.csv")
    pd.read_parquet(tmp_path / "list.parquet").to_csv(tmp_path / "numpy.csv")
    frame.assign(labels=list(map(json.dumps, sets))).to_csv(tmp_path / "json.csv")
    frame.assign(labels=["café, Bill", "", "café;", "bill | café | bill", "bill", "none"]).to_excel(tmp_path / "a.xlsx")
    for name in ["list.parquet", "list.jsonl", "python.csv", "numpy.csv", "json.csv", "a.xlsx"]:
        assert labels(data.federation(tmp_path / name, kind="multi-label")) == wanted, name
    marks = table(tmp_path, "tag_bill,tag_café", ["1,1", "0,0", "no,yes", "x,x", "TRUE,", ","], "marks.csv")
    names = table(tmp_path, "tag1,tag2", ["café,bill", ",", "café,", "bill,café", ",bill", ","], "names.csv")
    for path in (marks, names):
        assert labels(data.federation(path, kind="multi-label", label_column="tag*")) == wanted


def test_lists_read_as_classes_name_multi_label(tmp_path):
    notes = data.loaded(table(tmp_path, "label", ["a", "b", "a;b"] * 2)).notes
    assert any("--kind multi-label" in note for note in notes)


def test_a_context_joins_the_text_only_if_it_is_named(tmp_path):
    path = table(tmp_path, "label,context", ["a,before", "b,", "a,other", "b,x"])
    assert data.content(data.federation(path), "text")[0] == ("text 0",)
    texts = data.content(data.federation(path, context_column="context"), "text")
    assert texts[:2] == [("text 0\nContext: before",), ("text 1",)]


def test_own_ids_change_no_split_and_must_be_unique(tmp_path):
    path = table(tmp_path, "label,key", [f"{'ab'[n % 3 % 2]},00{n}" for n in range(12)])
    plain, with_ids = data.federation(path), data.federation(path, id_column="key")
    assert data.content(plain, "text", "test") == data.content(with_ids, "text", "test")
    assert dict(zip(with_ids.examples.texts, with_ids.examples.ids, strict=True))["text 7"] == "007"
    with pytest.raises(InputError, match=r"8 rows of .* have the id 'a'.*--group-column"):
        data.federation(path, id_column="label")


def test_groups_keep_the_files_split_only_if_it_keeps_them(tmp_path):
    cells = [f"{'ab'[n % 3 % 2]},{['train', 'test'][n >= 36]},g{n // 2},g{n % 20}" for n in range(40)]
    path = table(tmp_path, "label,split,kept,divided", cells)
    assert data.federation(path, group_column="kept").test_sizes.sum() == 4
    found = data.loaded(path, group_column="divided")
    assert len(set(data.content(found.federation, "group", "test"))) == 20 and "replaces it" in found.notes[-1]
    with pytest.raises(InputError, match="each decide the split"):
        data.federation(path, group_column="kept", time_column="divided")


def test_an_export_keeps_ratings_groups_and_ids(tmp_path, cli):
    path = table(tmp_path, "label,key,thread", [f"{n / 7:.3f},k{n},g{n // 2}" for n in range(40)])
    flags = ["--kind", "ordinal", "--id-column", "key", "--group-column", "thread"]
    assert cli("data", "export", path, *flags, "--out", tmp_path / "out")[0] == 0
    first = data.federation(path, kind="ordinal", id_column="key", group_column="thread")
    assert data.federation(tmp_path / "out").fingerprint == first.fingerprint
