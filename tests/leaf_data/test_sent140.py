import gzip
import json
import random
import zipfile

import pytest

from silo_core.errors import InputError
from tests.support import tweets

ROWS = [*tweets.rows(3, 4), (4, "007", 'café, "quoted"; NA'), (0, "7", "NA")]


@pytest.fixture
def clean(tmp_path):
    return tweets.write(tmp_path / "clean.csv", ROWS)


def test_text_and_users_are_kept_as_written(clean):
    examples = tweets.load(clean).examples
    assert list(zip(examples.users, examples.texts, examples.labels, strict=True))[:2] == [
        ("007", 'café, "quoted"; NA', "positive"),
        ("7", "NA", "negative"),
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\r\n", "\r").encode("latin-1"),
        lambda text: text.replace('","', '";"').encode("latin-1"),
        lambda text: ("My tweets\n\npolarity,id,date,query,user,text\n" + text + ",,,,,\n\n").encode(),
        lambda text: text.replace('"4",', '"4.00",').encode(),
        lambda text: gzip.compress(text.encode("latin-1")),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(clean, tmp_path, save):
    (tmp_path / "saved.csv").write_bytes(save(clean.read_bytes().decode("latin-1")))
    assert tweets.load(tmp_path / "saved.csv").fingerprint == tweets.load(clean).fingerprint


def test_the_official_archive_gives_only_its_training_file(clean, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tweets.write(tmp_path / "other.csv", tweets.rows(seed=1)), "testdata.manual.csv")
        archive.write(clean, "training.1600000.csv")
    assert tweets.load(tmp_path / "all.zip").fingerprint == tweets.load(clean).fingerprint


def test_the_order_of_rows_changes_nothing(clean, tmp_path):
    shuffled = tweets.write(tmp_path / "shuffled.csv", random.Random(1).sample(ROWS, len(ROWS)))
    assert tweets.load(shuffled).examples.table == tweets.load(clean).examples.table


def test_a_rewritten_file_is_read_again(clean):
    assert len(tweets.load(clean)) == 5
    assert len(tweets.load(tweets.write(clean, ROWS[:8]))) == 2


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ('"4","1","d","q","ann"', "line 15: the row has 5 fields"),
        ('"9","1","d","q","ann","hi"', "line 15: the polarity is '9'"),
        ('"4","1","d","q","ann","hi', "line 15: a quotation mark is not closed"),
    ],
)
def test_a_broken_row_is_named_by_line(clean, row, fault):
    clean.write_bytes(clean.read_bytes() + row.encode() + b"\n")
    with pytest.raises(InputError, match=fault):
        tweets.load(clean)


def test_a_leaf_folder_keeps_its_split_whatever_it_claims(tmp_path):
    for side, users in {
        "train": {"ann": ["a", "b"], "bob": ["c"]},
        "test": {"ann": ["d"], "cy": ["e"]},
    }.items():
        data = {u: {"x": [[1, "d", "q", u, t] for t in texts], "y": [1] * len(texts)} for u, texts in users.items()}
        (tmp_path / "leaf" / side).mkdir(parents=True)
        (tmp_path / "leaf" / side / "a.json").write_text(json.dumps({"num_samples": 9, "user_data": data}))
    federation = tweets.load(tmp_path / "leaf")
    assert (federation.train_sizes.tolist(), federation.test_sizes.tolist()) == ([2, 1, 0], [1, 0, 1])
    assert tweets.load(tmp_path / "leaf", test_fraction=0.5, sampling="leaf").test_sizes.tolist() == [2, 0, 0]


def test_real_files_have_their_known_counts(real_data):
    whole = tweets.load(real_data("sent140"))
    assert (len(whole), whole.class_counts["negative"], (whole.test_sizes >= 5).sum()) == (68233, 40837, 603)
    leaf = tweets.load(real_data("formats/leaf_sent140"))
    assert (len(leaf), leaf.train_sizes.sum(), leaf.test_sizes.sum()) == (39, 1701, 447)
    mixed = tweets.load(real_data("formats/sent140_with_neutral.csv"))
    assert (len(mixed.examples), mixed.dropped) == (359, {"neutral": 139})


def test_the_demo_has_many_users_with_skewed_labels():
    demo = tweets.load("demo")
    shares = [demo.test([user]).labels.count("positive") / n for user, n in enumerate(demo.test_sizes) if n >= 5]
    assert len(demo) >= 300 and len(shares) >= 150
    assert min(shares) == 0 and max(shares) == 1
