"""Data from pandas, the library datasets, Flower's partitioners and the hub: as objects, and as the files they save."""

import datasets
import pandas as pd
import pytest

import benchmarks
from leaf_data.readers.own_data import library_data
from silo_core.errors import InputError
from tests.support import hubs
from tests.support.data import content, federation, loaded, write

HEAT = ["cold", "warm", "hot"]


def frame():
    """The last six rows are for testing, and lack the class that is first by the alphabet."""
    labels = HEAT * 6 + HEAT[1:] * 3
    users, texts = ["007", "7", "dev/a b"] * 8, ["NA", *(f"day {n}" for n in range(1, 24))]
    return pd.DataFrame({"user": sorted(users[:18]) + users[18:], "text": texts, "label": labels})


def sides():
    return {"train": frame()[:18], "test": frame()[18:]}


def as_datasets():
    parts = {side: datasets.Dataset.from_pandas(rows, preserve_index=False) for side, rows in sides().items()}
    return datasets.DatasetDict(parts)


def rows(found):
    return content(found, "user", "text", "label", "test")


EXPECTED = sorted((*row, place >= 18) for place, row in enumerate(frame().itertuples(index=False)))


@pytest.mark.parametrize("encoded", [["train", "test"], ["train"]])
def test_each_split_keeps_the_names_of_its_own_class_numbers(encoded):
    data = as_datasets()
    data.update({side: data[side].class_encode_column("label") for side in encoded})
    assert rows(federation(library_data.stored(data))) == EXPECTED


def test_a_saved_data_set_is_read_without_its_cached_results_and_other_splits(tmp_path):
    data = as_datasets().class_encode_column("label")
    datasets.DatasetDict(**data, spare=data["train"]).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: row)
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    found = loaded(tmp_path / "saved")
    assert rows(found.federation) == EXPECTED and "not read: 'spare/data-0" in found.notes[0]
    assert len(federation(tmp_path / "saved/train").examples) == 18


@pytest.mark.parametrize("columns", [["user"], ["split", "user"], ["split", "label"]])
def test_columns_in_the_names_of_folders_are_read(tmp_path, columns):
    frame().assign(split=["train"] * 18 + ["test"] * 6).to_parquet(tmp_path / "parts", partition_cols=columns)
    write(tmp_path / "parts/_SUCCESS", "")
    found = loaded(tmp_path / "parts")
    assert rows(found.federation) == EXPECTED and not found.notes


def test_a_folder_s_name_gives_a_text_file_only_the_column_that_it_lacks(tmp_path):
    for user, own in frame()[:12].groupby("user"):
        write(tmp_path / f"parts/topic=sky/user={user}/part.csv", own.drop(columns="user").to_csv(index=False))
    assert content(federation(tmp_path / "parts"), "user", "label") == sorted(
        frame()[:12][["user", "label"]].itertuples(index=False)
    )


@pytest.mark.parametrize("save", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_a_file_keeps_the_order_of_a_category(tmp_path, save):
    scale = ["cold", "mild", "warm", "hot"]
    save(frame().assign(label=pd.Categorical(frame()["label"], scale, ordered=True)), tmp_path / "table")
    assert federation(tmp_path / "table", kind="ordinal").classes == scale


def test_json_with_a_record_for_each_index_is_read(tmp_path):
    frame().to_json(tmp_path / "a.json", orient="index")
    assert content(federation(tmp_path / "a.json"), "user", "text", "label") == [row[:3] for row in EXPECTED]


def test_intervals_are_classes_in_their_order():
    binned = frame().assign(label=pd.cut(range(24), [0, 5, 10, 100]))
    found = federation(library_data.stored(binned), kind="ordinal")
    assert found.class_counts == {"(0, 5]": 5, "(5, 10]": 5, "(10, 100]": 13} and found.classes[1] == "(5, 10]"
    assert found.dropped == {"without a label": 1}


def test_classes_that_a_library_sorted_give_no_scale():
    data = as_datasets()["train"]
    with pytest.raises(InputError, match=r"by the alphabet.*--classes"):
        federation(library_data.stored(data.class_encode_column("label")), kind="ordinal")
    listed = data.cast_column("label", datasets.ClassLabel(names=HEAT))
    assert federation(library_data.stored(listed), kind="ordinal").classes == HEAT


def test_an_index_may_repeat_a_level_but_not_a_name_for_other_values():
    twice = frame().set_index("user").set_index(frame()["user"], append=True)
    assert benchmarks.run(twice, methods=["majority"]).examples["user"].nunique() == 3
    with pytest.raises(InputError, match="index has several levels called 'user'"):
        library_data.stored(frame().set_index(["user", "text"]).rename_axis(["user", "user"]))


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_partitioner_gives_every_user_both_sides_of_the_split(as_frame):
    partitioner = pytest.importorskip("flwr_datasets.partitioner").IidPartitioner(3)
    data = frame().assign(side=["train"] * 18 + ["test"] * 6) if as_frame else as_datasets()
    run = benchmarks.run(data, partitioner=partitioner, split_column="side" if as_frame else None, methods=["majority"])
    assert run.users[["train_examples", "test_examples"]].to_numpy().tolist() == [[6, 2]] * 3


def from_hub(address):
    return federation(library_data.fetch(f"hf://datasets/{address}", offline=False)[1])


@pytest.mark.parametrize("ending", ["", "/data/*.csv"])
def test_hub_files_keep_their_split_and_their_cells_and_stay_in_our_cache(tmp_path, cli, empty_cache, ending):
    files = {f"data/{side}.csv": own.to_csv(index=False).encode() for side, own in sides().items()}
    with hubs.data_hub("lab/days", files, tmp_path):
        assert cli("run", f"hf://datasets/lab/days{ending}", "--methods", "majority", "--out", "run")[0] == 0
        assert sorted(benchmarks.Run("run").examples["text"]) == sorted(sides()["test"]["text"])
        assert rows(from_hub(f"lab/days{ending}")) == EXPECTED
    assert cli("cache", "clear")[0] == 0
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"day 17" in file.read_bytes()]


CARD = """---
configs:
- config_name: sky
  data_files:
  - {split: train, path: first.csv}
  - {split: test, path: second.csv}
  - {split: spare, path: third.csv}
- {config_name: sea, data_files: third.csv}
dataset_info:
- config_name: sea
- config_name: sky
  features:
  - {name: user, dtype: string}
  - {name: text, dtype: string}
  - {name: label, dtype: {class_label: {names: {'0': cold, '1': warm, '2': hot}}}}
---
"""


def test_the_card_of_a_hub_data_set_names_its_splits_and_classes(tmp_path):
    numbered = frame().assign(label=frame()["label"].map(HEAT.index))
    parts = {"first.csv": numbered[:18], "second.csv": numbered[18:], "third.csv": numbered}
    files = {name: own.to_csv(index=False).encode() for name, own in parts.items()} | {"README.md": CARD.encode()}
    with hubs.data_hub("lab/card", files, tmp_path):
        assert rows(from_hub("lab/card/sky")) == EXPECTED
        with pytest.raises(InputError, match="lab/card/CONFIGURATION"):
            from_hub("lab/card")


def test_the_hubs_parquet_branch_is_a_revision(tmp_path):
    files = {
        f"{name}/{side}/0000.parquet": own.to_parquet() for side, own in sides().items() for name in ("sky", "sea")
    }
    with hubs.data_hub("lab/copy", files, tmp_path) as asked:
        assert rows(from_hub("lab/copy@refs/convert/parquet/sky")) == EXPECTED
        assert any("refs%2Fconvert%2Fparquet" in path for path in asked)
        with pytest.raises(InputError, match="configurations 'sea' and 'sky'"):
            from_hub("lab/copy@refs/convert/parquet")


@pytest.mark.parametrize("name", ["saved", "parts"])
def test_predict_keeps_the_columns_of_a_saved_folder(tmp_path, cli, name):
    datasets.Dataset.from_pandas(frame()).save_to_disk(tmp_path / "saved")
    frame().to_parquet(tmp_path / "parts", partition_cols=["user"])
    run = benchmarks.run(tmp_path / name, methods=["user-majority"])
    assert cli("predict", run.folder / "models/user-majority", name, "--history", name, "--out", "out.parquet")[0] == 0
    kept = pd.read_parquet("out.parquet")[["user", "text", "label"]]
    assert sorted(kept.itertuples(index=False)) == [row[:3] for row in EXPECTED]
