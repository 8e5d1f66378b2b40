"""Labels whose meaning is in how they are written: lists, vectors, marks, units, thousands, codes and orders."""

import json

import pandas as pd
import pytest

import benchmarks
from benchmarks.config.config_file import read_config, write_config
from silo_core.errors import InputError
from tests.support import data


def table(tmp_path, cells, name="a.csv"):
    """`cells` has the label of each row, or a dictionary of its label columns."""
    rows = pd.DataFrame([cell if isinstance(cell, dict) else {"label": cell} for cell in cells], dtype=object)
    rows = rows.assign(user=[f"u{n % 2}" for n in rows.index], text=[f"text {n}" for n in rows.index])
    written = rows.to_json(orient="records", lines=True) if name.endswith("jsonl") else rows.to_csv(index=False)
    return data.write(tmp_path / name, written)


def labels(path, **options):
    rows = data.content(data.federation(path, **options), "text", "label")
    return [label for _, label in sorted(rows, key=lambda row: int(row[0][5:]))]


SETS = [["rain"], ["rain", "strong wind"], ["fog"], ["strong wind"], ["fog", "rain"], []]
WITH_COMMAS = {"rain": "Rain, hail or snow", "strong wind": "Wind (gale, storm)", "fog": "Fog"}


@pytest.mark.parametrize(
    "write",
    [
        *(separator.join for separator in ["#", " / ", "+", "::", "、", "；", "\t", " & ", " and "]),
        lambda own: "{" + ",".join(f'"{name}"' if " " in name else name for name in own) + "}",
        lambda own: json.dumps([{"id": 7, "name": name} for name in own]),
        lambda own: str([{"weather": name, "sure": True} for name in own]),
        lambda own: json.dumps({"choices": own}),
        lambda own: str({name: name in own for name in WITH_COMMAS}),
        lambda own: "[" + ", ".join(f"np.str_('{name}')" for name in own) + "]",
        lambda own: "c(" + ", ".join(f'"{name}"' for name in own) + ")",
        lambda own: str(set(own)),
    ],
)
def test_a_list_reads_alike_however_it_is_written(tmp_path, write):
    assert labels(table(tmp_path, map(write, SETS)), kind="multi-label") == list(map("|".join, SETS))


@pytest.mark.parametrize("separator", ["|", "; ", "#", ", "])
def test_a_comma_inside_a_label_stays(tmp_path, separator):
    sets = [sorted(WITH_COMMAS[name] for name in own) for own in SETS]
    assert labels(table(tmp_path, map(separator.join, sets)), kind="multi-label") == list(map("|".join, sets))


def test_punctuation_that_joins_no_labels_stays(tmp_path):
    cells = ["I/O", "R&D, I/O", "C#, very slow", "slow", "R&D", "C#"]
    classes = data.federation(table(tmp_path, cells), kind="multi-label").classes
    assert classes == ["C#", "I/O", "R&D", "slow", "very slow"]


VECTORS = [[1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jsonl", list),
        ("a.jsonl", lambda own: list(map(bool, own))),
        ("a.csv", lambda own: str(list(map(float, own)))),
        ("a.csv", lambda own: "[" + " ".join(f"{mark}." for mark in own) + "]"),
        ("a.csv", lambda own: " ".join(map(str, own))),
        ("a.csv", lambda own: "".join(map(str, own))),
    ],
)
def test_a_vector_has_a_class_for_each_position(tmp_path, name, write):
    assert labels(table(tmp_path, [*map(write, VECTORS), None], name), kind="multi-label") == ["0", "1|2", "", "0|2"]


def marked(yes, no, rows=VECTORS):
    return [{f"is_{name}": yes if mark else no for name, mark in zip("abc", row, strict=True)} for row in rows]


@pytest.mark.parametrize(
    "marks", [("oui", "non"), ("Да", "Нет"), ("✓", "✗"), ("Selected", "Not selected"), ("kyllä", ""), ("tick", "0")]
)
def test_marks_in_any_language_give_the_names_of_their_columns(tmp_path, marks):
    assert labels(table(tmp_path, marked(*marks)), kind="multi-label", label_column="is_*") == ["a", "b|c", "", "a|c"]


def test_the_mark_that_each_row_has_once_is_its_class(tmp_path):
    rows = marked("ndiyo", "hapana", [[1, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]])
    assert labels(table(tmp_path, rows), label_column="is_*") == ["a", "c", "b", "a"]


@pytest.mark.parametrize("blank", ["", "NA"])
def test_a_blank_row_among_ones_and_zeros_is_unlabelled(tmp_path, blank):
    path = table(tmp_path, marked("1", "0") + marked(blank, blank)[:2])
    found = data.federation(path, kind="multi-label", label_column="is_*")
    assert found.dropped == {"without a label": 2} and found.examples.labels.count("") == 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (marked("ndiyo", "hapana"), "'hapana' and 'ndiyo', which look like marks"),
        (marked("✓", "x"), "Every row has the labels 'a', 'b' and 'c'"),
        (["[1, -1, -1]", "[-1, 1, 1]"] * 2, "look like marks"),
        (["[0.9, 0.1]", "[0.3, 0.7]"] * 2, "marks or scores"),
        (["[1, 0, 0]", "[0, 1, 1, 0]"] * 2, "look like marks"),
        (["a|b", "b|a"] * 2, "Every row has the labels 'a' and 'b'"),
        (["a~b", "a~c", "b~c", "a~d", "b~d", "c~d"], "lists with '~' between"),
        (['[{"a": "x1", "b": "y1"}]'] * 4, "line 2: it is not clear which parts"),
    ],
)
def test_label_sets_that_would_be_misread_are_refused(tmp_path, cells, message):
    column = "is_*" if isinstance(cells[0], dict) else None
    with pytest.raises(InputError, match=message):
        data.federation(table(tmp_path, cells), kind="multi-label", label_column=column)


def test_too_many_labels_are_refused_at_the_row_that_passes_the_limit(tmp_path):
    with pytest.raises(InputError, match=r"line 1002: .* limit of 1,000 classes"):
        data.federation(table(tmp_path, [f"tag{n}, other" for n in range(1100)]), kind="multi-label")


def test_too_many_label_columns_are_refused_before_any_row_is_read(tmp_path):
    path = table(tmp_path, [{f"c{n}": "not a mark" for n in range(1001)}])
    with pytest.raises(InputError, match="1,001 columns, above the limit of 1,000 classes"):
        data.federation(path, label_column="c*")


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["10 points", "9 points", "8 points"], ["8 points", "9 points", "10 points"]),
        (["3 - good", "2", "1 - bad"], ["1 - bad", "2", "3 - good"]),
        (["★★☆", "★☆☆", "★★★"], ["★☆☆", "★★☆", "★★★"]),
        (["11-100", "1-10", "101+"], ["1-10", "11-100", "101+"]),
        (["1 star", "2 stars", "5 stars"], ["1", "2", "5"]),
        (["4,5 von 5", "2 von 5", "N/A"], ["2", "4.5"]),
        (["tier-1", "tier-2", "tier-5"], ["1", "2", "5"]),
        (["100%", "5 %", "25%"], ["5", "25", "100"]),
        (["$1,200.50", "$80", "$2,400"], ["80", "1200.5", "2400"]),
        (["300", "750", "1,250"], ["300", "750", "1250"]),
        (["300", "750", "1.250"], ["300", "750", "1250"]),
        (["12 500", "1'000", "40"], ["40", "1000", "12500"]),
        (["2,125", "1,000,000", "7"], ["7", "2125", "1000000"]),
        (["1", "5,667", "7"], ["1", "5.667", "7"]),
        (["150", "233.333", "66.667"], ["66.667", "150", "233.333"]),
        (["1", "2", "3", "5", "8", "13", "40", "100"], ["1", "2", "3", "5", "8", "13", "40", "100"]),
        (["12", "40", "99"], ["12", "40", "99"]),
    ],
)
def test_ratings_are_ordered_by_their_numbers(tmp_path, cells, classes):
    assert data.federation(table(tmp_path, cells * 2), kind="ordinal").classes == classes


def test_many_numbers_with_a_unit_are_rounded_like_plain_ones(tmp_path):
    plain, timed = (table(tmp_path, [f"{n}{unit}" for n in range(1200)], f"{unit}a.csv") for unit in ("", " min"))
    assert data.federation(timed, kind="ordinal").fingerprint == data.federation(plain, kind="ordinal").fingerprint


def test_a_file_of_classes_may_name_ratings_with_their_unit(tmp_path):
    path, classes = (
        table(tmp_path, ["10%", "50%"] * 2),
        data.write(tmp_path / "c.toml", '"10%" = "few"\n"50%" = "half"'),
    )
    assert data.loaded(path, kind="ordinal", classes=classes).template.classes == {"10": "few", "50": "half"}


SCALE = list("12345") * 3


@pytest.mark.parametrize("codes", [["99"], ["98", "99", "99"], ["-99"], ["999.0"], ["77"] * 20])
def test_codes_for_no_answer_are_left_out(tmp_path, codes):
    found = data.loaded(table(tmp_path, SCALE + codes), kind="ordinal")
    assert found.federation.classes == list("12345") and sum(found.federation.dropped.values()) == len(codes)
    assert f"'{codes[0]}'" in found.notes[0]


@pytest.mark.parametrize("stray", ["9", "-1", "44"])
def test_a_rating_apart_from_the_scale_is_refused_unless_it_is_declared(tmp_path, stray):
    path = table(tmp_path, [*SCALE, stray])
    with pytest.raises(InputError, match=f"ratings are '{stray}', apart from the scale.*--classes"):
        data.federation(path, kind="ordinal")
    classes = data.write(tmp_path / "c.toml", f'"{stray}" = "{stray}"')
    assert stray in data.federation(path, kind="ordinal", classes=classes).classes


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2 hours", "30 minutes", "1 day"], "order is not known"),
        (["1", "2", "0", "1-"], "some are '1-'"),
        (["500", "800", "900", "2k"], "some are '2k'"),
        (["1,500", "2,000", "3,500"], "decimal comma or mean thousands"),
    ],
)
def test_numbers_of_unclear_size_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        data.federation(table(tmp_path, cells * 2), kind="ordinal")


def test_columns_in_the_order_of_the_alphabet_give_no_scale(tmp_path):
    def dummies(names):
        return table(tmp_path, pd.get_dummies(names * 2, prefix="is", dtype=int).to_dict("records"), f"{names[0]}.csv")

    with pytest.raises(InputError, match=r"by the alphabet.*--classes"):
        data.federation(dummies(["cold", "warm", "hot"]), kind="ordinal", label_column="is_*")
    right = ["negative", "neutral", "positive"]
    assert data.federation(dummies(right), kind="ordinal", label_column="is_*").classes == right


def test_a_stored_run_finds_data_that_a_new_run_refuses(tmp_path):
    classes = data.write(tmp_path / "c.toml", '"9" = "9"')
    run = benchmarks.run(table(tmp_path, [*SCALE, "9"]), kind="ordinal", classes=classes, methods=["majority"])
    config = read_config(run.folder / "run.toml")
    del config.data["classes"]
    write_config(config, file := run.folder / "run.toml")
    file.write_text(file.read_text().replace("format = 2", ""))  # as 26fbbe5 wrote it
    assert benchmarks.Run(run.folder).examples["text"].tolist() == run.examples["text"].tolist()


@pytest.mark.parametrize(
    ("kind", "cells", "own", "expected"),
    [
        ("multi-label", ["Fees, tax|Post", "Post", "Fees, tax", "App"], "Fees, tax", "Fees, tax"),
        ("multi-label", ["a#b", "b", "a", "c"], "a#c", "a|c"),
        ("multi-label", list(map(str, VECTORS)), "[0, 1, 1]", "1|2"),
        ("ordinal", ["$300", "$750", "$1,250"], "$1,250", "1250"),
    ],
)
def test_a_history_of_one_row_is_read_as_the_run_read_its_data(tmp_path, cli, kind, cells, own, expected):
    run = benchmarks.run(table(tmp_path, cells * 2), kind=kind, methods=["user-majority"])
    model, history = run.folder / "models/user-majority", table(tmp_path, [own], "history.csv")
    assert cli("predict", model, history, "--history", history, "--out", "out.csv")[0] == 0
    assert pd.read_csv("out.csv", dtype=str)["prediction"].tolist() == [expected]
    assert benchmarks.Model(model).for_user(["earlier"], [own]).predict(["new"]) == [expected]
