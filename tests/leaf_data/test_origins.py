"""Each data set's readers, on generated files in the real layouts and on the real ones."""

import hashlib
import json
import pickle
import tarfile

import datasets
import numpy as np
import pytest

from leaf_data.datasets.cifar10 import CLASSES
from leaf_data.federation import measures
from silo_core.errors import InputError
from tests.support.data import content, counts, federation, loaded, picture, write
from tests.support.servers import serving


def parquet(path, columns, **features):
    """Written by `datasets`, as the hub's files are."""
    table = datasets.Dataset.from_dict(columns)
    for name, feature in features.items():
        table = table.cast_column(name, feature)
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path)
    return path


def leaf(path, users):
    return write(path, json.dumps({"users": list(users), "user_data": users}))


def cells(pictures):
    return [{"bytes": image, "path": None} for image in pictures]


def test_newsgroups_show_only_subject_and_body(tmp_path):
    post = "From: a@example.org\nSubject: Orbit {}\nNewsgroups: sci.space\n\nCaf\xe9\n\nBye"
    for number, side in enumerate(["train", "train", "test"]):
        write(tmp_path / f"news/20news-bydate-{side}/sci.space/{number}", post.format(number).encode("latin-1"))
    with tarfile.open(tmp_path / "news.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "news", ".")
    found = federation("20news", data=tmp_path / "news.tar.gz", partition="iid:1")
    assert content(found, "text", "label", "test") == [
        (f"Orbit {n}\nCafé\n\nBye", "sci.space", n == 2) for n in range(3)
    ]
    for side, numbers in {"train": [0, 1], "test": [2]}.items():
        parquet(
            tmp_path / f"hub/{side}.parquet", {"text": list(map(post.format, numbers)), "label": [14] * len(numbers)}
        )
    assert federation("20news", data=tmp_path / "hub", partition="iid:1").fingerprint == found.fingerprint


def test_sentiment140_reads_the_hubs_parquet(tmp_path):
    columns = {"text": ["a", "b"], "date": ["d"] * 2, "user": ["u"] * 2, "sentiment": [0, 4], "query": ["q"] * 2}
    found = federation("sent140", data=parquet(tmp_path / "train/0000.parquet", columns))
    assert content(found, "text", "label") == [("a", "negative"), ("b", "positive")]


def test_mrqa_reads_each_layout_and_keeps_passages_on_one_side(tmp_path):
    passages = [f"Ann met Ann number {n}." for n in range(6)]
    found = {"text": "Ann", "char_spans": [[8, 10]]}
    questions = [{"question": f"Who {n}?", "answers": ["Ann", "her"], "detected_answers": [found]} for n in range(3)]
    lines = [
        {"header": {"dataset": "Tiny", "split": "dev"}},
        *({"context": text, "qas": questions} for text in passages),
    ]
    original = federation("mrqa", data=write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, lines))), partition="none")
    assert counts(original) == (1, 12, 6) and set(original.examples.column("answer_start")) == {8}
    assert not set(original.train([0]).column("context")) & set(original.test([0]).column("context"))
    rows = [(text, question["question"]) for text in passages for question in questions]
    hub = {"subset": ["Tiny"] * 18, "context": [r[0] for r in rows], "question": [r[1] for r in rows]}
    hub |= {
        "answers": [["Ann", "her"]] * 18,
        "detected_answers": [{"text": ["Ann"], "char_spans": [{"start": [8], "end": [10]}]}] * 18,
    }
    x = [{"context": text, "question": question} for text, question in rows]
    for path in [
        parquet(tmp_path / "a.parquet", hub),
        leaf(tmp_path / "a.json", {"Tiny": {"x": x, "y": hub["answers"]}}),
    ]:
        assert federation("mrqa", data=path, partition="none").fingerprint == original.fingerprint


def test_reddit_makes_one_example_of_a_comment(tmp_path):
    rows = [
        ("ann", "Tom &amp; Zoe\u0308"),
        ("ann", "see http://example.org/a/b now"),
        ("[deleted]", "a b"),
        ("bob", "Hi"),
    ]
    path = write(tmp_path / "RC_2006-02", "\n".join(json.dumps({"author": a, "body": b}) for a, b in rows))
    found = federation("reddit", data=path)
    assert content(found, "text", "label") == [("Tom &", "zoë"), ("see", "now")]
    assert found.dropped == {"by a deleted account": 1, "with fewer than two words": 1}
    assert "whole" not in found.test([0]).inputs().table.column_names


def test_leafs_reddit_with_one_file_on_both_sides_gets_a_warning(tmp_path):
    x, y = [["<BOS>", "good"], ["day", "<PAD>"]], {"target_tokens": [["good", "day"], ["<EOS>", "<PAD>"]]}
    for side in ("train", "test"):
        leaf(tmp_path / f"reddit/{side}_data.json", {"ann": {"x": [x], "y": [y]}})
    found = federation("reddit", data=tmp_path / "reddit")
    assert content(found, "text", "label") == [("good", "day")] * 2
    assert "1 of them in the same user's" in measures.notes([(found, [0])])[0][0]


def test_celeba_reads_alike_from_lists_leaf_and_parquet(tmp_path):
    names, pictures = [f"00000{n}.jpg" for n in range(4)], [picture("tan", n) for n in range(4)]
    for folder in ("lists/img_align_celeba", "leaf/raw/img_align_celeba"):
        for name, image in zip(names, pictures, strict=True):
            write(tmp_path / folder / name, image)
    write(tmp_path / "lists/identity_CelebA.txt", "".join(f"{name} {7 + n // 2}\n" for n, name in enumerate(names)))
    rows = "".join(f"{name}  1 {1 if n % 2 else -1:2} -1\n" for n, name in enumerate(names))
    write(tmp_path / "lists/list_attr_celeba.txt", f"4\nBald Smiling Young \n{rows}")
    leaf(tmp_path / "leaf/all_data/a.json", {"7": {"x": names[:2], "y": [0, 1]}, "8": {"x": names[2:], "y": [0, 1]}})
    hub = {"image": cells(pictures), "celeb_id": [7, 7, 8, 8], "Smiling": [False, True] * 2}
    parquet(tmp_path / "hub/train-0.parquet", hub, image=datasets.Image())
    first, *others = (federation("celeba", data=tmp_path / name) for name in ("lists", "leaf", "hub"))
    assert content(first, "user", "label") == [(user, label) for user in "78" for label in ("not smiling", "smiling")]
    assert {other.fingerprint for other in others} == {first.fingerprint}
    (tmp_path / "lists/img_align_celeba" / names[0]).unlink()
    with pytest.raises(InputError, match=f"missing, such as '{names[0]}'"):
        federation("celeba", data=tmp_path / "lists")


def test_cifar10_reads_binary_batches_and_no_pickle(tmp_path):
    planes = np.repeat(np.uint8([200, 100, 0]), 1024).tobytes()
    write(tmp_path / "bin/data_batch_1.bin", b"\x03" + planes)
    write(tmp_path / "bin/test_batch.bin", b"\x09" + planes)
    found = federation("cifar10", data=tmp_path / "bin", partition="iid:1")
    assert content(found, "label", "test") == [("cat", False), ("truck", True)]
    assert next(found.examples.images()).getpixel((5, 5)) == (200, 100, 0)
    with pytest.raises(InputError, match="is a pickle"):
        federation("cifar10", data=write(tmp_path / "data_batch_1", pickle.dumps({})))


def test_femnist_joins_nists_two_trees(tmp_path):
    for number, code in enumerate(["41", "61"]):
        write(tmp_path / f"nist/by_class/{code}/hsf_0/{number}.png", picture("white", number))
        write(tmp_path / f"nist/by_write/hsf_0/f0001_41/u0001_41/{9 - number}.png", picture("white", number))
    assert content(federation("femnist", data=tmp_path / "nist"), "user", "label") == [
        ("f0001_41", "A"),
        ("f0001_41", "a"),
    ]


@pytest.mark.parametrize("tampered", [False, True])
def test_a_hub_data_set_is_downloaded_and_checked(tmp_path, cli, monkeypatch, empty_cache, tampered):
    files = {}
    for side in ("train", "test"):
        columns = {"img": cells(picture("red", n) for n in range(3)), "label": [0, 1, 9]}
        path = parquet(tmp_path / "a.parquet", columns, img=datasets.Image(), label=datasets.ClassLabel(names=CLASSES))
        files[f"plain_text/{side}-00000-of-00001.parquet"] = path.read_bytes()
    listing = [{"type": "directory", "path": "plain_text", "oid": "a"}]
    for name, data in files.items():
        stored = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
        listing.append({"type": "file", "path": name, "oid": "b", "size": len(data), "lfs": stored})

    def hub(request):
        assert "Authorization" not in request.headers
        if request.path.startswith("/api/datasets/uoft-cs/cifar10/tree/main"):
            return 200, json.dumps([{"type": "file", "path": "README.md", "oid": "c", "size": 1}, *listing]).encode()
        if request.path == "/":
            return 404, b""
        return 200, files[request.path.removeprefix("/datasets/uoft-cs/cifar10/resolve/main/")] + b"x" * tampered

    with serving(hub) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        monkeypatch.setenv("HF_TOKEN", "secret")
        status, _, message = cli("fetch", "cifar10", "--methods", "majority")
    if tampered:
        assert status == 2 and "checksum" in message
    else:
        assert counts(federation("cifar10", partition="iid:3")) == (3, 3, 3)


@pytest.mark.parametrize(
    ("task", "name", "options", "expected"),
    [
        ("20news", "20news", {}, (100, 11314, 7532)),
        ("20news-fine", "20news", {}, (100, 1952, 1000)),
        ("cifar10", "cifar10", {}, (100, 10000, 10000)),
        ("femnist", "formats/leaf_femnist", {}, (5, 659, 75)),
    ],
)
def test_real_splits_have_their_known_counts(real_data, task, name, options, expected):
    assert counts(federation(task, data=real_data(name), **options)) == expected


@pytest.mark.slow
def test_real_sets_without_a_split_have_their_known_counts(real_data):
    writers = federation("femnist", data=real_data("femnist"))
    assert (len(writers), len(writers.examples)) == (200, 45033)
    domains = federation("mrqa", data=real_data("mrqa"), partition="none")
    assert (domains.train_sizes + domains.test_sizes).tolist() == [1503, 2948, 10507]
    shifts = federation("mrqa", data=real_data("formats/squad_style.json.gz"))
    assert (len(set(shifts.examples.column("context"))), len(shifts.examples)) == (1581, 7938)
    comments = federation("reddit", data=real_data("reddit"))
    assert comments.dropped["by a deleted account"] == 6386
    assert len(comments.examples) + sum(comments.dropped.values()) == 22954


@pytest.mark.parametrize("task", ["sent140", "20news-coarse", "mrqa", "reddit", "celeba"])
def test_an_export_reads_back_to_the_same_split(cli, tmp_path, task):
    options = {"data": "demo", "split_seed": 3, "users": 7, "holdout_users": 0.5}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert cli("data", "export", task, *flags, "--out", "out")[0] == 0
    first, listed = loaded(task, **options), json.loads((tmp_path / "out/silobench.json").read_text())
    for again in (loaded(task, data=tmp_path / "out"), loaded(tmp_path / "out")):
        found = again.federation.capped(test=again.options.max_test_examples)
        assert (found.fingerprint, again.template, again.demo) == (first.federation.fingerprint, first.template, True)
        assert found.examples.ids == first.federation.examples.ids
        assert found.test(again.sample().users).ids == listed["scored_examples"]
    assert cli("data", "export", task, *flags, "--out", "out")[0] == 2
