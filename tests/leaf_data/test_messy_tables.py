"""Tables with rows that are no data, things spelt in two ways, and structure beyond rows and columns."""

import gzip
import io
import json
import tarfile
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from leaf_data import limits
from leaf_data.readers.own_data.row_reader import RowReader
from silo_core.errors import InputError
from tests.support.data import content, federation, loaded, write

ROWS = [
    (user, f"{user} wrote {'abcd'[n]}", label) for user in ("ann", "bob") for n, label in enumerate(["low", "high"] * 2)
]
HEAD, LINES = "user,text,label", [",".join(row) for row in ROWS]
COLUMNS = ("user", "text", "label")


def csv_of(tmp_path, *lines):
    return write(tmp_path / "a.csv", "\n".join(lines) + "\n")


def notes(path, **options):
    data = loaded(path, **options)
    return " ".join(data.facts([data.sample()]).notes)


@pytest.mark.parametrize(
    ("above", "between", "below", "said"),
    [
        (['"Urgent" tickets, March'], [], [], ""),
        ([], ["=====,=====,=====", "-------------------"], [], ""),
        ([], ["USER , Text,LABEL"], [], ""),
        ([], ["ann Total,4,4"], ["Grand total,8,100%"], "totals were left out, such as line 6 of a.csv"),
        ([], [], ["Summe,8"], "totals"),
        ([], ["Total ann,4,4", "ann,Subtotal,4", "...,...,..."], ["Min,1,1", "Max,9,9"], "4 with totals"),
        ([], ["Customer,Message,Category"], [], ""),
        ([], ["ann,a,#Н/Д", "ann,b,########", "#¡VALOR!,c,low"], [], "3 with a spreadsheet's error value"),
        ([], [], ["", "Printed on Monday", "by us, on 1 May, 2024, at noon", '"Draft" only'], "footer"),
        ([], ["#N/A,text,low", "ann,#REF!,low", "ann,text,#DIV/0!"], [], "3 with a spreadsheet's error value"),
    ],
)
def test_rows_that_are_no_data_are_left_out(tmp_path, above, between, below, said):
    path = csv_of(tmp_path, *above, HEAD, *LINES[:4], *between, *LINES[4:], *below)
    assert content(federation(path), *COLUMNS) == sorted(ROWS)
    assert said in notes(path) and bool(said) == bool(notes(path))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*LINES, "bob,cut off he"], "line 10: the row has 2 fields"),
        ([*LINES, "eve,one, two,low"], "line 10: the row has 4 fields"),
        ([*LINES[:4], "a remark", *LINES[4:]], "line 6: the row has 1 fields"),
        ([*LINES[:4], 'ann,"half" quoted,low', *LINES[4:]], "line 6: a quotation mark"),
        ([*LINES, "text,user,label", "hello,eve,low"], "line 10: the header is repeated in another order"),
    ],
)
def test_a_broken_row_is_never_taken_for_a_footer(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        federation(csv_of(tmp_path, HEAD, *lines))


def test_a_text_that_reads_like_a_total_is_kept(tmp_path):
    found = federation(csv_of(tmp_path, "text,label,user", "so mean,0,1", "average,1,1", "Total,2,2"))
    assert content(found, "text") == [("average",), ("so mean",)]
    rows = ["average,1,10", "sum,1,2 + 3", "sum,2,#WIN!"]
    assert len(federation(csv_of(tmp_path, "label,user,text", *rows)).examples) == 3


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (["Exported on May 1, 2024, by us"], "Only one row has the label 'by us'"),
        (["ann,x,N/A", "bob,y,?"], "2 rows have the label '?' or 'N/A'"),
        (["ann,x,-1", "bob,y,-1"], "2 rows have the label '-1'"),
        (["ann,x,very low", "bob,y,very-low"], "'very low' and 'very-low' look alike"),
        (["Ann,x,low"], "user 'Ann' and user 'ann'"),
        (["1.23457E+17,x,low"], "rounded"),
        (["123456789012345000,x,low", "123456789012346000,y,low"], "rounded"),
        (["anonymous,x,low"], "user 'anonymous' count as one person's"),
    ],
)
def test_what_may_be_misread_is_kept_with_a_note(tmp_path, extra, said):
    path = csv_of(tmp_path, HEAD, *LINES, *extra)
    assert said in notes(path) and len(federation(path).examples) == len(ROWS) + len(extra)


def test_exact_long_ids_and_a_scale_around_zero_get_no_note(tmp_path):
    rows = [f"123456789012345{user},text {user} {n},{n % 2 * 2 - 1}" for user in (671, 673) for n in range(8)]
    assert "rounded" not in (said := notes(csv_of(tmp_path, HEAD, *rows))) and "placeholder" not in said


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["1", "1", "1.00", '"1,0"', "0", "0", "0.000000"], ["0", "1"]),
        (["1", "1", "TRUE", "0", "0", "false"], ["0", "1"]),
        (["sale", "sale\u200b", "\u200esa\xadle", "other"], ["other", "sale"]),
        (["1.1", "1.10", "1", "1.000", "2", "true"], ["1", "1.000", "1.1", "1.10", "2", "true"]),
    ],
)
def test_one_label_spelt_in_two_ways_is_one_class(tmp_path, spellings, classes):
    rows = [f"ann,text {n},{label}" for n, label in enumerate(spellings)]
    assert sorted(federation(csv_of(tmp_path, HEAD, *rows)).classes) == classes


@pytest.mark.parametrize(
    "form",
    [
        "%a %d/%m/%Y %H:%M",
        "%H:%M %d/%m/%Y",
        "%d. %m. %Y",
        "%d %m %Y",
        "%A, %m-%d-%y",
        "%I:%M %p %m/%d/%Y",
        "%d.%m.%Y.",
        "%d-%b-%y",
        "%Y:%m:%d %H:%M:%S",
        "%Y%m%d %I:%M %p",
        "%Y/%m/%d",
        "%H:%M %Y-%m-%d",
        "%d %b %Y",
        "%d/%m/%Y, %H:%M:%S",
        "%Y. %m. %d. %H:%M",
    ],
)
def test_dates_in_any_form_give_the_same_order(tmp_path, form):
    # With day and month swapped, the second would be the latest.
    days = pd.to_datetime(["2023-12-20", "2024-01-11", "2024-03-02"])
    rows = [f'ann,text {n},{"xy"[n % 2]},"{day.strftime(form)}"' for n, day in enumerate(days)]
    assert federation(csv_of(tmp_path, f"{HEAD},when", *rows), time_column="when").test([0]).texts == ["text 2"]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["20/12 09:00", "05/11 09:00"], "not a clear date"),
        (["2024-01-01", "45300"], "partly"),
        (["1700000000", "1600000000000"], "milliseconds"),
    ],
)
def test_times_whose_order_is_not_clear_are_refused(tmp_path, times, message):
    rows = [f"ann,text {n},{'xy'[n]},{time}" for n, time in enumerate(times)]
    with pytest.raises(InputError, match=message):
        federation(csv_of(tmp_path, f"{HEAD},when", *rows), time_column="when")


@pytest.mark.parametrize("hidden", ["-1", "?", ""])
def test_a_test_file_without_labels_gives_way_to_the_validation_file(tmp_path, hidden):
    for name, rows in {"train": LINES[:6], "validation": LINES[6:], "test": [f"ann,new,{hidden}"] * 3}.items():
        write(tmp_path / f"set/{name}.csv", "\n".join([HEAD, *rows]))
    assert federation(tmp_path / "set").test([1]).texts == ["bob wrote c", "bob wrote d"]
    assert "those of 'validation.csv', unless" in notes(tmp_path / "set")


def test_a_class_that_only_test_examples_have_is_named(tmp_path):
    rows = [f"{line},train" for line in LINES] + ["ann,x,medium,test", "bob,y,medium,test", "bob,z,low,test"]
    said = notes(csv_of(tmp_path, f"{HEAD},split", *rows))
    assert "2 of 3 test examples are of a class with no training example ('medium')" in said


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Посылка не пришла"),
        ("cp932", "荷物がまだ届きません"),
        ("gb18030", "我的包裹还没到"),
        ("cp1252", "São João"),
        ("cp1252", "la città è già qui"),
        ("cp1252", "Hyvää päivää this is"),
    ],
)
def test_a_legacy_encoding_is_read_and_named_however_late_it_shows(cli, tmp_path, encoding, text):
    path = write(tmp_path / "a.csv", "\n".join([HEAD, *LINES * 2000, f"eve,{text},low"]).encode(encoding))
    assert (text,) in content(federation(path), "text") and f"is read as {encoding}" in notes(path)
    assert json.loads(cli("data", "info", path, "--json")[1])["encoding"] == encoding


def test_one_cut_letter_does_not_garble_a_utf8_file(tmp_path):
    rows = [f"{line.replace('wrote', 'didn’t')}" for line in LINES]
    path = write(tmp_path / "a.csv", "\n".join([HEAD, *rows, "eve,"]).encode("utf-8-sig") + "😍".encode()[:2] + b",low")
    assert ("ann didn’t a",) in content(federation(path), "text") and "not plain UTF-8" in notes(path)


def test_an_encoding_can_be_named_and_a_wrong_one_is_refused(tmp_path):
    path = write(tmp_path / "a.csv", "\n".join([HEAD, *LINES, "eve,zażółć,low"]).encode("cp1250"))
    assert ("zażółć",) in content(federation(path, encoding="windows-1250"), "text")
    with pytest.raises(InputError, match=r"line 10: this is not utf-8 text.*--encoding"):
        federation(path, encoding="utf8")
    with pytest.raises(InputError, match="name an encoding that Python knows"):
        federation(path, encoding="base64")


def test_the_chosen_columns_are_shown_and_sentences_as_ids_are_questioned(cli, tmp_path):
    rows = [f"could you tell me about order {n % 4},of course {n},{'xy'[n % 3 > 0]}" for n in range(12)]
    out = cli("data", "info", csv_of(tmp_path, "user,content,label", *rows))[1]
    assert "user from 'user', text from 'content', label from 'label'" in out and "look like sentences" in out


def test_a_long_quoted_cell_does_not_decide_the_delimiter(tmp_path):
    log = "\n".join(["at;line;one"] * 500)
    found = federation(csv_of(tmp_path, HEAD, f'eve,"{log}",low', *LINES))
    assert content(found, *COLUMNS) == sorted([*ROWS, ("eve", log, "low")])


def book(path, sheets, merged=(), hidden=()):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for name, rows in sheets.items():
        sheet = made.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        made.worksheets[0].merge_cells(cells)
    made.save(path)
    return path


def test_a_merged_cell_holds_for_its_rows_in_any_column(tmp_path):
    rows = [["Report"], ["text", "user", "label"], ["a", "ann", "x"], ["b"], ["c", None, "y"], ["d", "bob"], ["e"]]
    path = book(tmp_path / "a.xlsx", {"data": rows}, merged=["A1:C1", "B3:B5", "C3:C4", "C5:C6"])
    found = federation(path)
    assert content(found, "text", "user", "label") == [
        tuple(row.split()) for row in ["a ann x", "b ann x", "c ann y", "d bob y"]
    ]
    assert found.dropped == {"without a user": 1}


@pytest.mark.parametrize("with_users", [True, False])
def test_side_sheets_are_left_out_with_a_note_wherever_they_stand(tmp_path, with_users):
    data = [row[0 if with_users else 1 :] for row in [COLUMNS, *ROWS]]
    legend = [["Label", "Description"], ["low", "can wait"], ["high", "cannot"]]
    sheets = {"legend": legend, "data": data, "other": [["Label", "Note", "Comment"]], "old": data}
    path, options = book(tmp_path / "a.xlsx", sheets, hidden=["old"]), {} if with_users else {"partition": "iid:2"}
    assert content(federation(path, **options), "text") == [row[1:2] for row in ROWS]
    assert all(f"'{name}'" in notes(path, **options) for name in ("legend", "other", "old"))


def test_a_small_sheet_with_more_roles_never_replaces_the_data(tmp_path):
    data, changes = [COLUMNS, *ROWS * 3], [["Author", "Note", "Category"], ["eve", "a", "edit"], ["eve", "b", "edit"]]
    path = book(tmp_path / "a.xlsx", {"changes": changes, "data": data})
    assert len(federation(path).examples) == 24 and "'changes' has other columns than 'data'" in notes(path)
    with pytest.raises(InputError, match=r"Only one of .* has a split column"):
        federation(book(tmp_path / "b.xlsx", {"one": data, "two": [[*COLUMNS, "split"], [*ROWS[0], "test"]]}))


def test_a_key_that_few_records_have_does_not_take_a_role(tmp_path):
    records = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
    records[-1] |= {"note": "check this", "split": "test"}
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    assert content(federation(path), *COLUMNS) == sorted(ROWS) and "no key 'split'" in notes(path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_nested_and_late_keys_are_columns(tmp_path, name):
    records = [{"by": {"account": {"id": "eve"}}, "text": "not labelled yet"}] * 1500
    records += [{"by": {"account": {"id": user}}, "text": text, "label": [label]} for user, text, label in ROWS]
    if name == "a.parquet":
        pd.DataFrame(records).to_parquet(tmp_path / name)
    else:
        write(tmp_path / name, json.dumps(records) if name == "a.json" else "\n".join(map(json.dumps, records)))
    found = federation(tmp_path / name, user_column="by.account.id")
    assert content(found, *COLUMNS) == sorted(ROWS) and found.dropped == {"without a label": 1500}


def parquet(column):
    saved = io.BytesIO()
    pq.write_table(pa.table({"user": ["a"] * len(column), "text": column, "label": ["x"] * len(column)}), saved)
    return saved.getvalue()


def zip_of_gzips():
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        for number in range(4):
            archive.writestr(f"{number}.csv.gz", gzip.compress((HEAD + "\na,b,c" * 400_000).encode()))
    return saved.getvalue()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.csv.gz", lambda: gzip.compress((HEAD + "\na,b,c" * 1_000_000).encode())),
        ("a.parquet", lambda: parquet(["x" * 5000] * 1000)),
        ("b.parquet", lambda: parquet(pa.array(["x" * 5000] * 1000).dictionary_encode())),
        ("a.zip", zip_of_gzips),
    ],
)
def test_what_expands_too_far_is_refused_before_any_row_is_read(tmp_path, monkeypatch, name, make):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", 4_000_000)
    monkeypatch.setattr(RowReader, "add", lambda *arguments, **values: pytest.fail("a row was read"))
    with pytest.raises(InputError, match="expands to more than"):
        federation(write(tmp_path / name, make()))


def test_a_compressed_tar_is_not_unpacked_again_for_each_file(tmp_path, monkeypatch):
    for number in range(30):
        write(tmp_path / f"posts/sci.med/{number}", f"post {number} " * 2000)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "posts", "posts")
    rewinds, rewind = [], gzip._GzipReader._rewind
    monkeypatch.setattr(gzip._GzipReader, "_rewind", lambda self: rewinds.append(1) or rewind(self))
    assert len(federation("20news", data=tmp_path / "a.tar.gz", partition="iid:1").examples) == 30 and len(rewinds) < 4


@pytest.mark.parametrize("other", ["kim.", "ｋｉｍ"])
def test_ids_that_look_like_one_person_are_named(tmp_path, other):
    rows = [f"{user},note {n} of {len(user)},{'ab'[n % 2]}" for user in ("kim", other) for n in range(4)]
    assert f"user {other!r}" in loaded(write(tmp_path / "a.csv", "\n".join(["user,text,label", *rows]))).notes[0]
