"""Splits by a time column that no option names, splits by groups, and what is said about columns and splits."""

import pandas as pd
import pytest

import benchmarks
from benchmarks.config.config_file import read_config, write_config
from silo_core.errors import InputError
from tests.support.data import counts, federation, loaded, write

LATEST = {"entry 6", "entry 7"}


def diary(tmp_path, name="a.csv", **columns):
    """Five users have the entries 0 to 7. Each keyword is a column, given as the cells of those eight."""
    own = pd.DataFrame({"text": [f"entry {n}" for n in range(8)], "label": ["up", "down"] * 4, **columns})
    rows = pd.concat([own.assign(user=user) for user in "abcde"])
    return write(tmp_path / name, rows.to_csv(index=False))


def texts_tested(found):
    return set(found.test(range(len(found))).texts)


DAYS = [f"2021-05-{day}" for day in range(11, 19)]


@pytest.mark.parametrize(
    "columns",
    [
        {"Created At": DAYS},
        {"date": [f"17-06-2019 {hour}.05" for hour in range(5, 13)]},
        {"date": [f"2019-06-17 {hour}.05.59" for hour in range(5, 13)]},
        {"date": [f"01/{month:02}/2020" for month in range(1, 9)]},  # both readings give this order
        {"time": [1_600_000_000 + n for n in range(8)]},
        {"time": [f"{hour}:30" for hour in range(5, 13)], "date": ["2020-01-15"] * 8},
        {"time": ["slow"] * 8, "posted_at": DAYS},
        {"date": ["", "#N/A", "unknown", *DAYS[3:]]},
    ],
)
def test_a_column_of_dates_decides_the_split_and_loses_no_row(tmp_path, columns):
    found = federation(diary(tmp_path, **columns))
    assert texts_tested(found) == LATEST and counts(found) == (5, 30, 10)


def test_the_split_by_time_is_named_and_can_be_turned_off(tmp_path):
    path = diary(tmp_path, date=DAYS)
    assert loaded(path).columns["time"] == "date" and "latest examples by 'date'" in loaded(path).notes[0]
    assert federation(path, time_column="none").fingerprint == federation(diary(tmp_path, "b.csv")).fingerprint


@pytest.mark.parametrize("cells", [["noon"] * 8, [3.5, 12] * 4, ["09:15", "10:00"] * 4, [""] * 8])
def test_a_time_column_without_dates_leaves_the_split_random(tmp_path, cells):
    found = loaded(diary(tmp_path, time=cells))
    assert found.federation.fingerprint == federation(diary(tmp_path, "b.csv")).fingerprint
    assert "time" not in found.columns and "no clear date" in found.notes[0]


def test_the_files_own_split_comes_before_dates(tmp_path):
    path = diary(tmp_path, date=DAYS, split=["test"] + ["train"] * 7)
    assert texts_tested(federation(path)) == {"entry 0"} and "time" not in loaded(path).columns
    assert texts_tested(federation(path, test_fraction=0.25)) == LATEST


UNCLEAR = [f"{1 + n % 3}/{1 + n // 3}/2020" for n in range(8)]


def test_dates_with_two_orders_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"column 'date' .* day or the month first.*--time-column none"):
        federation(diary(tmp_path, date=UNCLEAR))


@pytest.mark.parametrize("dates", [DAYS, UNCLEAR])
def test_a_stored_run_with_a_random_split_finds_it_again(tmp_path, dates):
    run = benchmarks.run(diary(tmp_path, date=dates), methods=["majority"], time_column="none")
    config = read_config(run.folder / "run.toml")
    del config.data["time_column"]
    write_config(config, file := run.folder / "run.toml")
    file.write_text(file.read_text().replace("format = 2", ""))  # as 26fbbe5 wrote it
    assert benchmarks.Run(run.folder).examples["text"].tolist() == run.examples["text"].tolist()


def test_groups_that_are_the_users_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"no training example, because --group-column.*--holdout-users"):
        federation(diary(tmp_path), group_column="user", test_fraction=0.5)


def test_each_row_without_a_group_is_counted_as_one(tmp_path):
    notes = federation(diary(tmp_path, thread=["", *"pqrstuv"]), group_column="thread", test_fraction=0.5).warnings
    assert "Each of 12 groups" in notes[0]


def test_a_split_by_folders_names_the_folder(tmp_path):
    for side in ("train", "test"):
        diary(tmp_path, f"all/{side}/rows.csv")
    assert "the test examples are those of 'test', unless" in loaded(tmp_path / "all").notes[0]


def test_all_missing_columns_are_named_at_once(tmp_path):
    path = write(tmp_path / "a.csv", "who,said,desk\nann,hello,sales\n")
    with pytest.raises(InputError, match=r"no user column, no label column.*--label-column"):
        federation(path)
    with pytest.raises(InputError, match=r"has no label column"):
        federation(path, partition="iid:1")


def test_numbers_as_texts_are_questioned(tmp_path):
    path = diary(tmp_path, amount=[f"${n}.50" for n in range(8)])
    assert "only numbers" in loaded(path, text_column="amount").notes[0] and not loaded(path).notes
