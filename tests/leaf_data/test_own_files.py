import csv
import gzip
import io
import json
import tarfile
import zipfile

import openpyxl
import pandas as pd
import pytest
from PIL import Image

from leaf_data import limits
from leaf_data.images import decode, png
from silo_core.errors import InputError
from tests.support.data import content, counts, federation, loaded, picture, picture_folder, write

HEADER = ["user", "text", "label"]
ROWS = [
    ["007", "NA", "billing"],
    ["007", 'a "quoted", two-line\ntext; café', "billing"],
    ["7", "=1+1", "log_in"],
    ["7", "null", "log_in"],
    ["7", "0012", "billing"],
]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row):
            if cell.value == "007":
                cell.value, cell.number_format = 7, "000"
            elif cell.data_type == "f":
                cell.data_type = "s"
    book.save(saved)
    return saved.getvalue()


FRAME = pd.DataFrame(ROWS, columns=HEADER)
SLOPPY = [[*ROWS[0][:2], " Billing "], *ROWS[1:3], [*ROWS[3][:2], "LOG_IN"], ROWS[4]]
SAVED = {
    "semicolons.csv": delimited([HEADER, *ROWS], delimiter=";").encode("cp1252"),
    "unicode.txt": delimited([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "title.csv": delimited([["Text"], [], ["Exported by", "me"], HEADER, *ROWS, ["", "", ""]]).encode("utf-8-sig"),
    "crlf.csv": delimited([HEADER, *ROWS], lineterminator="\n").replace("\n", "\r\n"),
    "names.csv.gz": gzip.compress(delimited([[" User ID", "Message", "Category"], *SLOPPY]).encode()),
    "joined.csv": delimited([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "typed.csv": delimited([HEADER, *ROWS[:4], [*ROWS[4][:2], "ｂｉｌｌｉｎｇ."]]),
    "two-boms.csv": b"".join(delimited([HEADER, *part]).encode("utf-8-sig") for part in (ROWS[:2], ROWS[2:])),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "records.json": json.dumps({"data": FRAME.to_dict("records")}, indent=1),
    "columns.json": FRAME.to_json(),
    "table.parquet": FRAME.to_parquet(),
    "table.parquet.gz": gzip.compress(FRAME.to_parquet()),
    "book.xlsx": workbook([["Notes"]], [["Tickets"], [], HEADER, *ROWS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_examples(tmp_path, name):
    found = federation(write(tmp_path / name, SAVED[name]))
    assert content(found, *HEADER) == sorted(map(tuple, ROWS)) and found.dropped == {}


def test_tabs_without_quoting_keep_their_quotes(tmp_path):
    path = write(tmp_path / "a.tsv", 'user\ttext\tlabel\na\t"open\tx\na\tclosed"\ty\n')
    assert content(federation(path), "text") == [('"open',), ('closed"',)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,text,body,label\n", {}, "could be in 'text' or 'body'. Name it with --text-column"),
        ("user,label\n", {}, "no text column. Its columns are 'user' and 'label'"),
        ("user,text,label\n", {"label_column": "tag"}, "no column 'tag'"),
        ("who,text,label\na,b,c\n", {}, "among 'who', 'text' and 'label'. Name it with --user-column"),
        ("user,text,label\na,b,c\na,x,y,z\n", {}, "line 3: the row has 4 fields and the header 3"),
        ("user,text,label,remark\na,hello, world,x,\na,b,y,\n", {}, "line 2: the row has more fields"),
        ("user,text,label\na,b,c\na,x,C\n", {}, "has the label 'c'"),
        ("user,text,label\n", {}, "no usable example"),
        ("", {}, "It is empty"),
        ("user,text,label,split\na,b,c,maybe\n", {}, "line 2: the split is 'maybe'"),
        ("user,text,label,t\na,b,c,soon\n", {"time_column": "t"}, "line 2: the time 'soon'"),
        ("user,text,label,t\na,b,c,1/2/2024\na,d,e,2/1/2024\n", {"time_column": "t"}, "day or the month first"),
        ('{"user": 1, "text": "a", "label": 2}\n{"user": 1,\n', {}, "line 2: not valid JSON"),
        ('{"text": ' + "[" * 40 + "]" * 40 + "}", {}, "nested deeper"),
        ("user,text,label\na," + "x" * 1_000_001 + ",c\n", {}, "line 2: .* above the limit of 1,000,000"),
        ("user,text,label\n" + "".join(f"a,b,{n}\n" for n in range(1001)), {}, "line 1002: .* 1,000 classes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_read_is_explained(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        federation(write(tmp_path / "a.txt", text), **options)


def test_dropped_rows_are_counted_by_reason(tmp_path):
    path = write(tmp_path / "a.csv", "user,text,label\na,b,x\na,c,y\n,d,x\na,,x\na, ,x\na,e,\n")
    assert federation(path).dropped == {"without a user": 1, "without a text": 2, "without a label": 1}


def test_a_split_column_is_kept_and_validation_rows_train(tmp_path):
    path = write(tmp_path / "a.csv", "user,text,label,split\na,b,x,Train\na,c,y,dev\na,d,y,TEST\n")
    assert content(federation(path), "text", "test") == [("b", False), ("c", False), ("d", True)]


@pytest.mark.parametrize(
    "times",
    [
        ["2023-12-31", "2024-01-02 09:00", "2024-01-02T12:00+02:00"],
        ["9", "10", "100"],
        ["25/12/2023", "02/01/2024", "01/02/2024"],
        ["12/25/2023 9:00 PM", "1/2/2024 9:00 AM", "1/2/2024 1:00 PM"],
        ["Mon Apr 06 22:19:45 PDT 2009", "Fri May 01 10:00:00 PDT 2009", "1 June 2009"],
    ],
)
def test_the_latest_examples_are_tested(tmp_path, times):
    rows = [[user, f"{9 - n}", "xy"[n % 2], time] for user in "abcd" for n, time in enumerate(times)]
    path = write(tmp_path / "a.csv", delimited([[*HEADER, "date"], *rows]))
    assert federation(path, time_column="date").test(range(4)).texts == ["7"] * 4
    assert federation(path).test(range(4)).texts == ["7"] * 4


def test_partitions_make_users_with_more_or_less_skew(tmp_path):
    path = write(tmp_path / "a.csv", delimited([["text", "label"], *([n, "abcd"[n % 4]] for n in range(800))]))

    def commonest_share(partition):
        frame = federation(path, partition=partition).examples.table.to_pandas()
        assert len(frame) == 800 and frame["example"].is_unique
        return frame.groupby("user")["label"].agg(lambda labels: labels.value_counts().max()).sum() / 800

    assert counts(federation(path, partition="iid:10")) == (10, 600, 200)
    assert commonest_share("iid:10") < 0.4 and commonest_share("dirichlet:10:0.05") > 0.6


def test_classes_are_described_by_their_labels_or_a_file(tmp_path):
    path = write(tmp_path / "a.csv", delimited([HEADER, *ROWS]))
    assert loaded(path).template.classes == {"billing": "billing", "log_in": "log in"}
    words = (
        'instruction = "Which desk?"\n[classes]\nBilling = "money"\n[[demonstrations]]\ntext = "Hi"\nlabel = "LOG_IN"'
    )
    template = loaded(path, classes=write(tmp_path / "a.toml", words)).template
    assert template.classes == {"billing": "money", "log_in": "log in"}
    assert (template.instruction, template.demonstrations[0].label) == ("Which desk?", "log_in")
    with pytest.raises(InputError, match="Did you mean 'billing'"):
        loaded(path, classes=write(tmp_path / "a.toml", '[classes]\nbiling = "money"'))


def test_an_image_folder_reads_alike_from_an_archive_that_points_outside(tmp_path):
    folder = picture_folder(tmp_path / "in/pictures", users=2, each=1)
    write(folder / "user0/red/.DS_Store", "litter")
    with tarfile.open(tmp_path / "in/a.tar.gz", "w:gz") as archive:
        archive.add(folder, "../../escaped")
    assert content(federation(folder), "user", "label")[:3] == [("user0", "blue"), ("user0", "green"), ("user0", "red")]
    assert federation(tmp_path / "in/a.tar.gz").fingerprint == federation(folder).fingerprint
    assert not list(tmp_path.parent.glob("**/escaped"))
    write(folder / "user0/red/bad.png", "not a picture")
    with pytest.raises(InputError, match=r"bad\.png: the image is damaged"):
        federation(folder)


def test_images_are_decoded_as_a_viewer_shows_them():
    assert decode(png(Image.new("RGBA", (2, 2), (0, 0, 0, 0)))).getpixel((0, 0)) == (255, 255, 255)
    assert decode(png(Image.new("I;16", (2, 2), 0x8000))).getpixel((0, 0)) == (128, 128, 128)


def test_what_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", 1000)
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 100)
    text = "user,text,label\n" + "a,b,c\n" * 500_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    for path in (tmp_path / "a.zip", write(tmp_path / "a.csv.gz", gzip.compress(text.encode()))):
        with pytest.raises(InputError, match="expands to more than"):
            federation(path)
    with pytest.raises(InputError, match="100 pixels"):
        federation(write(tmp_path / "big/ann/red/a.png", picture("red")).parents[2])


def test_a_pickle_is_never_opened(tmp_path):
    FRAME.to_pickle(tmp_path / "a.pkl")
    with pytest.raises(InputError, match="is a pickle"):
        federation(tmp_path / "a.pkl")


def test_commas_in_quoted_lines_do_not_pass_for_the_delimiter(tmp_path):
    rows = [["a", f"Hi {n},\nplease see\nThanks,\nBob", "xy"[n % 2]] for n in range(4)]
    path = write(tmp_path / "a.csv", delimited([HEADER, *rows], delimiter=";"))
    assert content(federation(path), *HEADER) == list(map(tuple, rows))


def test_a_header_with_pandas_nameless_index_is_found(tmp_path):
    path = write(tmp_path / "a.csv", ",text\n0,good day\n1,bad day\n")
    assert len(federation(path, kind="next-word", partition="iid:1").examples) == 2


def test_no_leaf_file_is_lost_for_its_name_and_no_copy_counts_twice(tmp_path):
    for folder in ("all_data", "sampled_data"):
        for user in ("ann", "val_kilmer"):
            users = {user: {"x": ["a", "b"], "y": ["x", "y"]}}
            write(tmp_path / f"leaf/{folder}/{user}.json", json.dumps({"user_data": users}))
    assert counts(federation(tmp_path / "leaf")) == (2, 2, 2)


def test_what_a_folder_adds_or_leaves_out_is_said(tmp_path, cli):
    for name in ("train.csv", "test.csv", "old.xls", "README.txt"):
        write(tmp_path / "all" / name, f"user,text,label\na,{name} 1,x\na,{name} 2,y\n")
    assert cli("data", "export", "all", "--out", "all/export")[0] == 0
    notes = " ".join(federation(tmp_path / "all").warnings)
    assert "those of 'test.csv'" in notes and "not read: 'old.xls'." in notes
    write(tmp_path / "all/license_requests.csv", "user,text,label\nb,c,x\n")
    mixed = federation(tmp_path / "all")
    assert len(mixed.examples) == 5 and "split is ignored" in " ".join(mixed.warnings)


@pytest.mark.parametrize(("second", "classes"), [("bob/cat", ["cat", "dog"]), ("ann/cat", ["Cat", "cat", "dog"])])
def test_class_folders_that_differ_by_case_are_one_unless_side_by_side(tmp_path, second, classes):
    for number, folder in enumerate(["ann/Cat", second, "bob/dog"]):
        write(tmp_path / "all" / folder / f"{number}.png", picture("red", number))
    assert federation(tmp_path / "all").classes == classes
