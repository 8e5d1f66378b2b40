"""Reading tables of features, and labels that are numbers."""

from pathlib import Path

import numpy as np
import pytest

from leaf_data.examples import EMPTY, Examples
from leaf_data.loading import load_own_corpus
from leaf_data.options import DataOptions
from leaf_data.readers import features
from silo_core.errors import InputError
from tests.support.tables import patients, with_labels

NAN = np.nan


def read(table, name="table.csv", options=None, **saving):
    if name.endswith(".csv"):
        table.to_csv(name, index=saving.pop("index", False), **saving)
    else:
        writers = {"parquet": table.to_parquet, "xlsx": table.to_excel}
        writers.get(name.partition(".")[2], lambda path, index: table.to_json(path, orient="records"))(
            name, index=False
        )
    return load_own_corpus(Path(name).absolute(), DataOptions(**options or {}))


@pytest.fixture
def table():
    table = with_labels(patients(120))
    table.loc[::7, "dose"] = NAN
    return table


@pytest.mark.parametrize(
    ("cells", "mark", "numbers"),
    [
        (["1.5", "-2", "3e2", ".5"], ",", [1.5, -2, 300, 0.5]),
        (["1,5", "2", "1.234,5", "1.350"], ".", [1.5, 2, 1234.5, 1350]),
        (["52,000", "950", "1,234,567"], ".", [52000, 950, 1234567]),
        (["1,350", "2"], ",", [1.35, 2]),
        (["1.350", "2"], ",", [1350, 2]),
        (["1.350", "950", "800"], ".", [1350, 950, 800]),
        (["1.350", "2.125", "3"], ".", [1.35, 2.125, 3]),
        (["$1,200.50", "$3", "?"], ".", [1200.5, 3, NAN]),
        (["(1,200.50)", "3.5-", "\uff12.\uff15", "\u22124"], ".", [-1200.5, -3.5, 2.5, -4]),
        (["($5)", "-$7.50", "$2"], ".", [-5, -7.5, 2]),
        (["45%", "7.5%", "1 200%"], ".", [45, 7.5, 1200]),
        (["TRUE", "no", "Yes", "0"], ".", [1, 0, 1, 0]),
        (["e1", "e2", "<5", "7"], ".", [NAN, NAN, NAN, 7]),
        ([1.5, None, True, "2"], ".", [1.5, NAN, 1, 2]),
    ],
)
def test_numbers_as_people_write_them(cells, mark, numbers):
    np.testing.assert_array_equal(features.read_column(features.as_texts(cells), mark)[0], np.float32(numbers))


def test_missing_cells_share_a_code_and_a_category_ignores_case():
    cells = ["", "?", "NA", "n/a", "#N/A", "#DIV/0!", None, "East", " east ", "west", "None"]
    codes = features.read_column(features.as_texts(cells), ".")[1].tolist()
    assert codes[:7] == [EMPTY] * 7 and codes[7] == codes[8] and len({EMPTY, 0, *codes[8:]}) == 5


def test_every_way_of_saving_gives_the_same_examples(table):
    clean = read(table)
    assert clean.kind == "table class" and clean.features["names"] == ["age", "dose", "smoker", "ward"]
    assert len(clean.table) == 120 and "Features: 'age', 'dose', 'ward', 'smoker'." in clean.warnings
    assert np.nansum(Examples(clean.table).numbers[:, 1]) == pytest.approx(table["dose"].sum())
    others = [read(table, "german.csv", sep=";", decimal=",", na_rep="?"), read(table.iloc[::-1, ::-1], "turned.csv")]
    others += [read(table, f"table.{suffix}") for suffix in ("parquet", "xlsx", "json")]
    others.append(read(table, "indexed.csv", index=True))
    for other in others:
        assert other.table.select(["user", "label", "whole"]) == clean.table.select(["user", "label", "whole"])


def test_a_category_called_max_is_no_totals_row_and_a_short_row_is_refused():
    Path("a.csv").write_text("user,label,level,x\n1,0,max,3\n2,1,mean,4\n2,0,low,4\nTotal,1,,11\n")
    assert load_own_corpus(Path("a.csv"), DataOptions()).table["user"].to_pylist() == ["1", "2", "2"]
    Path("b.csv").write_text("user,label,level,x\n1,0,max,3\n1,1,4\n2,0,low,4\n")
    with pytest.raises(InputError, match="line 3: the row has 3 fields"):
        load_own_corpus(Path("b.csv"), DataOptions())


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ("AGE, ward", ["AGE", "ward"]),
        ("lab_*,age", ["age", "lab_a", "lab_b"]),
        ("*,!lab_*,!dose,!smoker", ["age", "ward", "weight, kg"]),
        (["weight, kg", "age"], ["age", "weight, kg"]),
    ],
)
def test_names_and_patterns_choose_the_features(table, given, names):
    table = table.assign(lab_a=1, lab_b=2, **{"weight, kg": 70})
    assert read(table, options={"feature_columns": given}).features["names"] == names


@pytest.mark.parametrize(
    ("given", "error"), [("agee", "Did you mean.*age"), ("age,label", "another role"), ("!age", "leaves no")]
)
def test_wrong_features_are_named(table, given, error):
    with pytest.raises(InputError, match=error):
        read(table, options={"feature_columns": given})


def test_ids_and_copies_of_the_label_are_left_out_or_refused_by_name(table):
    random, is_ill = np.random.default_rng(0), table["label"] == "ill"
    suspects = {
        "number": np.arange(120) + 1000,
        "code": [f"P-{n:x}x" for n in random.permutation(5000)[:120]],
        "visit_id": random.integers(10**6, size=120),
        "stage": is_ill * random.integers(1, 5, 120),
        "outcome": np.where(is_ill, "treated", "sent home"),
        "billed": is_ill * 500 + random.random(120),
    }
    table = table.assign(**suspects, income=random.integers(10**5, size=120))
    corpus = read(table)
    assert corpus.features["names"] == ["age", "dose", "income", "smoker", "ward"]
    for place, name in enumerate(suspects):
        assert f"'{name}' {'looks like an id' if place < 3 else 'gives the label away'}" in corpus.warnings[0]
    assert "'stage' gives the label away" in read(table, options={"feature_columns": "age,stage"}).doubts[0]
    assert "stage" in read(table, options={"feature_columns": "*,+stage"}).features["names"]


def test_a_copy_of_a_number_in_another_unit_is_left_out():
    table = with_labels(patients(200), "number")
    corpus = read(table.assign(in_cents=100 * table["label"]), options={"kind": "number"})
    assert corpus.kind == "table number" and corpus.features["names"] == ["age", "dose", "smoker", "ward"]


def test_when_a_column_is_the_text(table):
    notes = [f"the patient has had pain for {n} days" for n in range(120)]
    assert read(table.assign(note=notes)).kind == "text class"
    assert "note" in read(table.assign(note=table["age"] % 6)).features["names"]  # a grade, in German
    assert "'story' holds free text. Name it with --text-column" in read(table.assign(story=notes)).doubts[0]
    assert not read(table.assign(story=notes), options={"text_column": "none"}).doubts
    with pytest.raises(InputError, match="'story' holds free text"):
        read(table.assign(story=notes), options={"group_column": "story"})
    with pytest.raises(InputError, match="If the inputs are texts, name their column with --text-c"):
        read(table.assign(story=notes).drop(columns="label"))
    assert "'age' holds numbers" in read(table, options={"text_column": "age"}).doubts[0]
    both = read(table.assign(note=["", *notes[1:]]), options={"feature_columns": "*"})
    assert both.kind == "table class" and sorted(both.table["text"].to_pylist()) == sorted(["", *notes[1:]])


def test_numbers_are_not_rounded_and_placeholders_are_dropped(table):
    labels = ["12,345", "0,5", "?", "-999", *map(str, range(116))]
    corpus = read(table.assign(label=labels), options={"kind": "number"})
    assert {"12.345", "0.5", "115"} < set(corpus.labels()) and corpus.dropped == {"with a placeholder for a number": 2}
    german = read(table.assign(label=np.arange(120) + 10.125), sep=";", decimal=",", options={"kind": "number"})
    assert "10.125" in german.labels() and not german.doubts  # only the features show that the comma is decimal
    with pytest.raises(InputError, match="needs numbers, and some labels are 'ill' or 'well'"):
        read(table, options={"kind": "number"})
