"""Images that a table names, deep or damaged images, LEAF's other layouts, and words in other scripts."""

import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from leaf_data.images import decode
from silo_core.answers import AFTER_FIRST_WORD, words
from silo_core.errors import InputError
from tests.support.data import content, federation, picture, picture_folder, write


def listed(folder, column="image", form="img/{}.png"):
    """Eight images, and a table that gives them users and labels."""
    rows = [f"u{n % 2},{form.format(n)},{['red', 'blue'][n // 4]}" for n in range(8)]
    for number in range(8):
        write(folder / f"img/{number}.png", picture(["red", "blue"][number // 4], number))
    return write(folder / "labels.csv", "\n".join([f"user,{column},label", *rows]))


def reds(found):
    return sorted(
        (label, image.getpixel((0, 0))[0] > 128) for label, image in zip(found.labels, found.images(), strict=True)
    )


@pytest.mark.parametrize(
    ("named", "column", "form"),
    [
        ("set/labels.csv", "image", "img/{}.png"),
        ("set/labels.csv", "file_name", "img\\{}.png"),
        ("set", "path", "{}.png"),
        ("set.zip", "image", "./img/{}.png"),
    ],
)
def test_a_table_of_paths_gives_its_images(tmp_path, named, column, form):
    listed(tmp_path / "set", column, form)
    shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    found = federation(tmp_path / named)
    assert found.kind == "image class" and reds(found.examples) == [("blue", False)] * 4 + [("red", True)] * 4


def test_a_changed_or_missing_image_of_a_table_is_noticed(tmp_path):
    table = listed(tmp_path)
    before = federation(table).fingerprint
    write(tmp_path / "img/3.png", picture("green"))
    assert federation(table).fingerprint != before
    (tmp_path / "img/3.png").unlink()
    with pytest.raises(InputError, match=r"line 5: the column holds paths of images, and 'img/3.png' is missing"):
        federation(table)


def test_a_list_of_files_beside_folders_of_users_changes_nothing(tmp_path):
    folder = picture_folder(tmp_path / "set", users=2, each=1)
    before = federation(folder).fingerprint
    write(folder / "index.csv", "file,label\nuser0/red/0.png,red\nuser1/red/0.png,red\n")
    assert federation(folder).fingerprint == before


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_an_image_that_is_cut_off_is_named_when_it_is_read(tmp_path, form):
    folder, saved = picture_folder(tmp_path / "set", users=2, each=1), io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(saved, form)
    write(folder / f"user1/red/cut.{form}", saved.getvalue()[:1500])
    with pytest.raises(InputError, match=f"user1/red/cut.{form}: the image is damaged or cut off"):
        federation(folder)


@pytest.mark.parametrize(
    ("values", "kind", "shown"),
    [
        ([0, 0.2, 0.8], "float32", [0, 51, 204]),
        ([-3, -1, 7], "float32", [0, 51, 255]),
        ([np.nan, 0.2, np.inf], "float32", [0, 51, 255]),
        ([0, 20_000, 100_000], "int32", [0, 51, 255]),
        ([0, 51, 204], "float32", [0, 51, 204]),
        ([0, 0x3300, 0xCC00], "uint16", [0, 51, 204]),
    ],
)
def test_a_deep_image_keeps_its_contrast(values, kind, shown):
    saved = io.BytesIO()
    Image.fromarray(np.array([values], kind)).save(saved, "TIFF")
    assert np.asarray(decode(saved.getvalue()))[0, :, 0].tolist() == shown


def leaf(path, x, y):
    return write(path / "train/a.json", json.dumps({"user_data": {"ann": {"x": x, "y": y}}})).parents[1]


def test_leafs_next_character_layout_is_refused_and_one_letter_classes_are_not(tmp_path):
    line = "Tobeornottobe,thatisthequestion"
    windows = leaf(tmp_path / "play", [line[at : at + 10] for at in range(8)], list(line[10:18]))
    with pytest.raises(InputError, match=r"next-character layout.*--kind next-word"):
        federation(windows)
    assert federation(leaf(tmp_path / "grades", ["good", "poor"], ["A", "F"])).classes == ["A", "F"]


def test_leafs_full_reddit_has_texts_as_x(tmp_path):
    folder = leaf(tmp_path / "reddit", ["good morning", "nice day"], [{"subreddit": "a", "score": 1}] * 2)
    for found in (federation("reddit", data=folder), federation(folder)):
        assert content(found, "text", "label") == [("good", "morning"), ("nice", "day")]


@pytest.mark.parametrize("text", ["किताब पढ़नी", "நன்றி வணக்கம்", "مَرْحَبًا بِكُمْ", "می\u200cخواهم بروم", "ধন্যবাদ বন্ধু"])
def test_a_word_keeps_its_marks_in_the_data_and_in_a_generated_answer(tmp_path, text):
    first, second = text.split()
    assert words(f"{text}।") == [first, second]
    assert not re.search(AFTER_FIRST_WORD, f" {first}") and re.search(AFTER_FIRST_WORD, f" {first} ")
    path = write(tmp_path / "a.csv", f"user,text\nann,{text}\n")
    assert content(federation(path, kind="next-word"), "text", "label") == [(first, second)]


def test_next_words_of_a_script_without_spaces_are_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match=r"without spaces between words.*segment"):
        federation(write(tmp_path / "a.csv", "user,text\nann,我的包裹到现在还没有送到\n"), kind="next-word")
