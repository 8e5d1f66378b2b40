"""`predict` returns every row and cell of its input, replaces only its own files, and refuses wrong shapes."""

import csv
import datetime
import io
import json
import os
import re
import tempfile
from base64 import b64decode
from contextlib import redirect_stdout
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import benchmarks
from benchmarks import InputError, Model
from benchmarks.cli.main import main
from reports.tables import spreadsheet_safe_csv
from tests.support import data

pytestmark = pytest.mark.xdist_group("predict")
OWN_LABEL = {"kim": "+1", "lou": "-1"}
OUTPUTS = ["out.csv", "out.jsonl", "out.parquet", None]


def saved(folder, frame, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.runner.execution._write_page", lambda run: None)
        return (
            benchmarks.run(frame, methods=["user-majority"], out=folder / "run", **options).folder
            / "models/user-majority"
        )


@pytest.fixture(scope="module")
def votes(tmp_path_factory):
    """A saved method and a history, with which each user's prediction is their `OWN_LABEL`."""
    folder = tmp_path_factory.mktemp("votes")
    rows = [(user, f"vote {n} of {user}", label) for user, label in OWN_LABEL.items() for n in range(5)]
    pd.DataFrame(rows, columns=["user", "text", "label"]).to_csv(folder / "history.csv", index=False)
    return saved(folder, folder / "history.csv"), folder / "history.csv"


@pytest.fixture
def predict(votes, cli):
    return lambda file, *more: cli("predict", votes[0], file, *more)


def parsed(text):
    """JSON with each number as its digits."""
    return json.loads(text, parse_float=lambda digits: ("number", digits), parse_int=lambda digits: ("number", digits))


def csv_rows(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def predicted(votes, name, content, out):
    """The output's header and rows. Standard output has an encoding and line ends that cannot hold the table."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["predict", votes[0], data.write(Path(folder, name), content), "--history", votes[1]]
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", newline="\r\n")) as printed:
            assert main(list(map(str, arguments + (["--out", Path(folder, out)] if out else [])))) == 0
        result = Path(folder, out).read_bytes() if out else printed.buffer.getvalue()
    if out == "out.parquet":
        return pq.ParquetFile(io.BytesIO(result)).read()
    return list(map(parsed, result.splitlines())) if out == "out.jsonl" else csv_rows(result.decode())


def in_csv(text):
    """The one change that CSV makes."""
    is_formula = text.strip()[:1] in list("=+-@") and text.strip().strip("+-")
    return "'" + text if is_formula and not re.fullmatch(r"[-+][\d.,]*\d[.,]?(e[-+]?\d+)?", text.strip()) else text


def expected(users, texts):
    return [OWN_LABEL[user] if (text or "").strip() else None for user, text in zip(users, texts, strict=True)]


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)
AWKWARD = ["", " ", "Total", "Sum", "-----", "...", "007", "1.10", "1e5", "NA", "null", "#N/A", "TRUE", " padded "]
AWKWARD += ["+1", "-2.50", "=1+1", "@kim", "'=x", "\t=x", "9007199254740993", "1" + "0" * 25]
AWKWARD += ["a\nb", "a\r\nb", "a\rb", '"hi" x']
words = st.sampled_from(AWKWARD) | st.text("xé😀 ,;|\t\n\"'\\{-1\u2028", max_size=6)
names = st.sampled_from(["", "n", "n", " n ", "n_2", "a.b", "=n", "prediction", "prediction_source", "é,\n"])
users = st.sampled_from(list(OWN_LABEL))
whole_numbers = st.sampled_from([2**53 + 1, -(2**63), 2**63 - 1, 0, 1]) | st.integers(-(2**63), 2**63 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)


@st.composite
def grids(draw, cells):
    header = draw(st.lists(names, max_size=4))
    row = st.tuples(users, words, *[cells] * len(header)).map(list)
    return ["user", "text", *header], draw(st.lists(row, min_size=1, max_size=6))


def check_names(written, header, distinct):
    """A name changes only if it is `prediction`, or is repeated in a format that needs each once."""
    assert len(written) == len(header) + 1 and written[-1] == "prediction" and written.count("prediction") == 1
    for place, (new, old) in enumerate(zip(written, header, strict=False)):
        may_change = old == "prediction" or (distinct and old in header[:place])
        assert new.startswith(old) if may_change else new == (old if distinct else in_csv(old))


@pytest.mark.parametrize("out", OUTPUTS)
@seeded
@given(grids(words), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_every_row_and_cell_of_delimited_text_comes_back(votes, out, grid, delimiter, encoding):
    header, rows = grid
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows([header, *rows])
    result = predicted(votes, "in.csv", stream.getvalue().encode(encoding), out)
    rows = [[*row, made] for row, made in zip(rows, expected(*list(zip(*rows, strict=True))[:2]), strict=True)]
    if out in ("out.csv", None):
        check_names(result[0], header, distinct=False)
        assert result[1:] == [[in_csv(cell or "") for cell in row] for row in rows]
    else:
        records = result.to_pylist() if out == "out.parquet" else result
        check_names(list(records[0]), header, distinct=True)
        assert [list(record.values()) for record in records] == rows


class Digits(str):
    """A JSON number, as it is written."""


def as_json(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{as_json(own)}" for name, own in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_json, value)) + "]"
    return value if isinstance(value, Digits) else json.dumps(value)


def by_value(value):
    """A value whose numbers are compared by their exact size."""
    return json.loads(as_json(value), parse_float=lambda n: [Decimal(n)], parse_int=lambda n: [Decimal(n)])


digits = st.sampled_from(["19.90", "1E3", "0.12345678901234567890123", "1e999", "1" + "0" * 30]).map(Digits)
keys = st.sampled_from(["", "a", "b", "a.b", "=n"])
values = st.recursive(
    st.none() | st.booleans() | whole_numbers | floats | digits | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
records = st.builds(
    lambda more, user, text: more | {"text": text, "user": user},
    st.dictionaries(keys, values | st.none() | whole_numbers, max_size=3),
    users,
    words | st.none(),
)


@pytest.mark.parametrize("out", OUTPUTS)
@seeded
@given(st.lists(records, min_size=2, max_size=5), st.sampled_from(["in.jsonl", "in.json"]))
def test_every_record_and_value_of_json_comes_back(votes, out, rows, name):
    result = predicted(votes, name, as_json(rows) if name == "in.json" else "\n".join(map(as_json, rows)), out)
    made = expected([row["user"] for row in rows], [row["text"] for row in rows])
    rows = [row | {"prediction": own} for row, own in zip(rows, made, strict=True)]
    if out == "out.jsonl":
        assert [list(row.items()) for row in result] == [list(parsed(as_json(row)).items()) for row in rows]
        return
    is_csv, columns = out != "out.parquet", {name for row in rows for name in row}
    written = [dict(zip(result[0], row, strict=True)) for row in result[1:]] if is_csv else result.to_pylist()
    for old, new in zip(rows, written, strict=True):
        assert len(new) == len(columns)
        for column in columns:
            before, after = old.get(column), new[in_csv(column) if is_csv else column]
            if before is None:
                assert after == ("" if is_csv else None)
            elif type(before) is str:
                assert after == (in_csv(before) if is_csv else before)
            elif isinstance(after, str):
                assert parsed(after) == parsed(as_json(before))
            else:
                assert by_value(after) == by_value(before)


# For each type: its values, and how to read one back from its text.
TYPES = {
    pa.int64(): (whole_numbers, int),
    pa.uint64(): (st.just(2**64 - 1), int),
    pa.float64(): (floats, float),
    pa.bool_(): (st.booleans(), json.loads),
    pa.decimal128(30, 2): (st.decimals(-(10**20), 10**20, places=2), Decimal),
    pa.binary(): (st.binary(max_size=4), lambda text: b64decode(text.removeprefix("'"))),
    pa.date32(): (st.dates(), datetime.date.fromisoformat),
    pa.timestamp("ns", "UTC"): (st.integers(0, 2**62).map(lambda n: pd.Timestamp(n, tz="UTC")), pd.Timestamp),
    pa.list_(pa.int64()): (st.lists(whole_numbers | st.none(), max_size=2), json.loads),
    pa.struct({"id": pa.int64()}): (st.fixed_dictionaries({"id": whole_numbers | st.none()}), json.loads),
}


@st.composite
def arrow_tables(draw):
    count = draw(st.integers(1, 4))

    def column(cells, kind):
        return pa.array(draw(st.lists(cells, min_size=count, max_size=count)), kind)

    kinds = draw(st.lists(st.sampled_from(list(TYPES)), max_size=4))
    more = {f"c{place}": column(TYPES[kind][0] | st.none(), kind) for place, kind in enumerate(kinds)}
    return pa.table({"user": column(users, pa.string()), "text": column(words | st.none(), pa.string()), **more})


@pytest.mark.parametrize("out", OUTPUTS)
@seeded
@given(arrow_tables())
def test_every_row_and_cell_of_parquet_comes_back(votes, out, table):
    pq.write_table(table, stream := io.BytesIO(), row_group_size=2)
    result = predicted(votes, "in.parquet", stream.getvalue(), out)
    made = expected(table["user"].to_pylist(), table["text"].to_pylist())
    if out == "out.parquet":
        assert result.drop_columns("prediction").equals(table) and result["prediction"].to_pylist() == made
        return
    is_csv = out != "out.jsonl"
    written = [dict(zip(result[0], row, strict=True)) for row in result[1:]] if is_csv else result
    assert [row.pop("prediction") or None for row in written] == made
    for old, new in zip(table.to_pylist(), written, strict=True):
        assert list(new) == list(old)
        for field in table.schema:
            before, after = old[field.name], new[field.name]
            if before is None or isinstance(before, str):
                assert after == (in_csv(before or "") if is_csv else before)
            elif isinstance(after, str | tuple):
                assert TYPES[field.type][1](after[1] if isinstance(after, tuple) else after) == before
            else:
                assert after == parsed(json.dumps(before))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("out", OUTPUTS)
@settings(seeded, max_examples=10)
@given(grids(st.none() | st.integers(-(10**15), 10**15) | st.sampled_from([0.25, "007", "Total", " a\nb "])))
def test_every_row_and_cell_of_a_sheet_comes_back(votes, out, grid):
    header = [name or "unnamed" for name in grid[0]]
    rows = [[user, text.replace("\r", "") or None, *rest] for user, text, *rest in grid[1]]
    result = predicted(votes, "in.xlsx", workbook(only=[header, *rows]), out)
    rows = [[*row, made] for row, made in zip(rows, expected(*list(zip(*rows, strict=True))[:2]), strict=True)]
    if out == "out.jsonl":
        assert [list(record.values()) for record in result] == parsed(json.dumps(rows))
    elif out == "out.parquet":
        for column, cells in zip(result.columns, zip(*rows, strict=True), strict=True):
            as_texts = [cell if cell is None else str(cell) for cell in cells]
            assert column.to_pylist() in (list(cells), as_texts)
    else:
        assert result[1:] == [[in_csv("" if cell is None else str(cell)) for cell in row] for row in rows]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("id,text\n1,Total\n,\n--,--\nid,text\nSum,12\n", ["1,Total", ",", "--,--", "id,text", "Sum,12"]),
        ("text\nfirst\n\n...\ntext\nlast;\na|b\n\n", ["first", "", "...", "text", "last;", "a|b"]),
        ('id, text\n\n1, "a, b"\n\n2,  c\n', ["1,a, b", "2,  c"]),
    ],
)
def test_rows_that_a_run_skips_are_kept(predict, content, rows):
    written = csv_rows(predict(data.write(Path("in.csv"), content))[1])[1:]
    assert [",".join(row[:-1]) for row in written] == rows
    assert [bool(row[-1]) for row in written] == [bool(row.strip(",")) for row in rows]


def test_a_sheet_keeps_empty_rows_and_cells_without_a_name(predict):
    file = data.write(Path("in.xlsx"), workbook(only=[["text"], ["one"], [], ["two", "aside"]]))
    assert [row[:2] for row in csv_rows(predict(file)[1])] == [["text", ""], ["one", ""], ["", ""], ["two", "aside"]]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "user,text\nkim,fine\nnew,yes, really\n", "line 3: the row has 3 fields"),
        ("a.csv", 'user,text\nkim,fine\nnew,"Quoted" start\n', "line 3: a quotation mark"),
        ("a.csv", "user,text\nkim,fine\ncut off\n", "line 3: the row has 1 fields"),
        ("a.csv", "n,text\n1,fine\nuser,text\n3,more\n", "could be the header"),
        ("a.csv", "n,file\n1,a.png\n2,b.png\n", "lists images"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b", "n": 1, "n": 2}\n', "two values for 'n'"),
        ("a.jsonl", '{"text": "a"}\n{"text": ["b", "c"]}\n', "line 2: expected one value"),
        ("a.json", '{"columns": ["text", "n", "n"], "data": [["a", 1, 2]]}', "two values for 'n'"),
        ("a.xlsx", workbook(a=[["user", "text"], ["kim", "a"], ["lou", "b"]], b=[["text"], ["c"]]), "sheet b"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_table_that_would_lose_something_is_refused(predict, name, content, said):
    status, printed, errors = predict(data.write(Path(name), content))
    assert (status, printed) == (2, "") and said in errors.splitlines()[-1]


def test_the_files_of_a_folder_are_joined_by_their_columns(predict):
    data.write(Path("in/a.csv"), "text,zip\none,007\n")
    pq.write_table(pa.table({"n": [2**60 + 1], "text": ["two"]}), "in/b.parquet")
    assert predict("in", "--out", "out.parquet")[0] == 0
    written = pq.read_table("out.parquet").drop_columns("prediction").to_pydict()
    assert written == {"text": ["one", "two"], "zip": ["007", None], "n": [None, 2**60 + 1]}


def test_parquet_keeps_what_pandas_and_datasets_know_of_its_columns(predict):
    import datasets

    frame = pd.DataFrame({"text": ["a", "b"], "n": pd.array([2**60 + 1, None])}, pd.Index([5, 3], name="key"))
    frame.to_parquet("frame.parquet")
    numbered = datasets.Dataset.from_dict({"text": ["a", "b"], "tag": [1, -1]})
    numbered.cast_column("tag", datasets.ClassLabel(names=["x", "y"])).to_parquet("numbered.parquet")
    assert [predict(f"{name}.parquet", "--out", f"{name}2.parquet")[0] for name in ("frame", "numbered")] == [0, 0]
    pd.testing.assert_frame_equal(pd.read_parquet("frame2.parquet").drop(columns="prediction"), frame)
    written = datasets.Dataset(pq.read_table("numbered2.parquet"))
    assert list(written["tag"]) == [1, -1] and written.features["tag"].names == ["x", "y"]


def test_half_an_emoji_is_predicted_for_and_written_as_its_escape(predict, votes):
    file = data.write(Path("in.jsonl"), '{"user": "\\ud83d", "text": "cut \\ud83d", "\\udc00": ["\\ud83d"]}\n' * 2)
    assert [predict(file, "--out", out)[0] for out in OUTPUTS[:3]] == [0, 0, 0]
    assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["text"] == "cut \ud83d"
    assert pd.read_csv("out.csv")["text"][0] == pd.read_parquet("out.parquet")["text"][0] == "cut \\ud83d"
    assert Model(votes[0]).for_user(["\ud83d"], ["-1"], user="\ud83d").predict(["\ud83d"]) == ["-1"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_predict_reads_its_own_output_again_and_again(predict, suffix):
    file = data.write(Path("in.csv"), "text,prediction\n@kim hello,mine\n")
    for number in range(3):
        assert predict(file, "--out", f"{number}{suffix}")[0] == 0
        file = f"{number}{suffix}"
    header, row = csv_rows(predict(file)[1])
    assert header == ["text", *(f"prediction{'_source' * count}" for count in (1, 2, 3, 4, 0))]
    assert row[:2] == ["'@kim hello", "mine"]


def test_the_table_is_printed_to_a_stream_of_text_too(votes):
    with redirect_stdout(io.StringIO()) as printed:
        assert main(["predict", str(votes[0]), str(votes[1]), "--history", str(votes[1])]) == 0
    assert printed.getvalue().startswith("user,text,label,prediction\nkim,vote 0 of kim,+1,+1\n")


@pytest.mark.parametrize("out", OUTPUTS[:3])
def test_only_a_file_that_predict_wrote_and_nobody_changed_is_replaced(predict, out):
    first, second = data.write(Path("a.csv"), "text\nfirst\n"), data.write(Path("b.csv"), "text\nsecond\n")
    assert predict(first, "--out", out)[0] == predict(second, "--out", out)[0] == 0
    content = Path(out).read_bytes()
    assert b"second" in content and "is an input" in predict(out, "--out", out)[2]
    for name, own in {f"copy of {out}": content, out: content.replace(b"second", b"edited")}.items():
        status, _, said = predict(first, "--out", data.write(Path(name), own))
        assert status == 2 and "already exists" in said and Path(name).read_bytes() == own


def test_a_runs_own_predictions_are_not_replaced(predict, votes):
    before = (stored := votes[0].parents[1] / "predictions.parquet").read_bytes()
    assert predict(votes[1], "--out", stored)[0] == 2 and stored.read_bytes() == before


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("out", OUTPUTS[:3])
def test_only_its_owner_can_read_the_output(predict, votes, out):
    before = os.umask(0o022)
    try:
        predict(votes[1], "--out", out)
    finally:
        os.umask(before)
    assert Path(out).stat().st_mode & 0o777 == 0o600


def test_no_csv_takes_a_signed_number_for_a_formula():
    plain = ["+1", "-1", "+0.5", "-.5", "+1,5", "-1,200.50", "+1e-3", "-5%", "+", "--", "a-1", "a\r=1", '"\r\n']
    formulas = ["+1+1", "-A1", "+e1", "=1", "@a", " =1", "\t=1", "\r\n-1+a()", "＝1", "+1\n=a()"]
    written = csv_rows(spreadsheet_safe_csv(pd.DataFrame({"+1": plain + formulas}), False))
    assert [row[0] for row in written] == ["+1", *plain, *("'" + text for text in formulas)]


def test_a_file_without_the_runs_context_is_refused(cli, tmp_path):
    rows = [(f"u{n % 2}", f"reply {n}", f"post {n}", "ab"[n // 2 % 2]) for n in range(12)]
    model = saved(tmp_path, pd.DataFrame(rows, columns=["user", "text", "before", "label"]), context_column="before")
    status, _, said = cli("predict", model, file := data.write(Path("in.csv"), "text\nreply\n"))
    assert status == 2 and "no column 'before'" in said
    assert cli("predict", model, file, "--context-column", "none")[0] == 0


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pd.Series, np.array, lambda own: np.array(own)[:, None], pa.array, tuple, iter]
)
def test_a_column_in_any_form_gives_a_prediction_for_each_row(votes, form):
    model = Model(votes[0]).for_user(form(["a", "b", "c"]), form(["-1", "+1", "-1"]))
    assert model.predict(form(["d", "e", "f", "g"])) == ["-1"] * 4


@pytest.mark.parametrize(
    "wrong",
    [
        pd.DataFrame({"+1": ["a", "b"], "-1": ["c", "d"]}),
        pa.table({"+1": ["a", "b"], "-1": ["c", "d"]}),
        {"+1": ["a", "b"], "-1": ["c", "d"]},
        {"+1", "-1"},
        np.array([["a", "b"], ["c", "d"]]),
        "ab",
        7,
    ],
)
def test_inputs_labels_and_passages_of_another_shape_are_refused(votes, wrong):
    model, two = Model(votes[0]), ["a", "b"]
    for call, *arguments in [(model.predict, wrong), (model.predict, two, wrong), (model.for_user, two, wrong)]:
        with pytest.raises(InputError):
            call(*arguments)


@pytest.fixture(scope="module")
def stars(tmp_path_factory):
    import datasets

    rows = {"user": list("aaaaabbbbb"), "text": [f"review {n}" for n in range(10)], "label": [0, 1, 2, 3, 4] * 2}
    own = datasets.Dataset.from_dict(rows).cast_column("label", datasets.ClassLabel(names=list("12345")))
    return own, saved(tmp_path_factory.mktemp("stars"), own, kind="ordinal")


def test_a_history_from_datasets_is_read_by_its_class_names(stars):
    own = stars[0].select([2, 3, 4])  # its class numbers are all ratings too
    assert Model(stars[1]).for_user(own["text"], own["label"]).predict(["new"]) == ["4"]


@pytest.mark.parametrize("rating", [0, 6, -1, 99])
def test_a_history_with_a_rating_off_the_scale_is_refused(stars, cli, rating):
    with pytest.raises(InputError, match="from 1 to 5"):
        Model(stars[1]).for_user(["a", "b"], [3, rating])
    file = data.write(Path("in.csv"), f"text,label\na,3\nb,{rating}\n")
    assert "from 1 to 5" in cli("predict", stars[1], file, "--history", file)[2]
    assert Model(stars[1]).for_user(["a"], [5.4]).predict(["b"]) == ["5"]
