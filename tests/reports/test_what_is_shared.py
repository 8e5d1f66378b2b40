"""A page may be passed on, so it gives no real id away. A run folder has them, so only its owner can open it."""

import os
import shutil
import stat

import pytest

import benchmarks
from reports.analysis.comparison import Comparison
from reports.store.run import StoredRun
from tests.support import reviews, runs
from tests.support.command_line import output_of

METHODS = ["majority", "user-majority"]


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_pseudonyms_follow_from_a_secret_that_stays_in_the_run_folder(tmp_path):
    methods = {"icl": ("few-shot", "local", 0.7)}
    first, second = (Comparison([runs.write(tmp_path / name, methods, 30)]).pseudonyms for name in "ab")
    assert sorted(first) == sorted(second) and (first == second).mean() < 0.5

    shutil.move(tmp_path / "a", tmp_path / "moved")
    assert Comparison([StoredRun("moved")]).pseudonyms.equals(first)
    output_of("report", "moved")
    key = (tmp_path / "moved/pseudonyms.key").read_bytes().strip()
    holders = [file.name for file in (tmp_path / "moved").rglob("*.*") if key in file.read_bytes()]
    assert holders == ["pseudonyms.key"]


def test_only_the_owner_can_read_a_run_its_seeds_and_an_export(usual_umask, tmp_path):
    reviews.frame().drop(columns="tags").to_csv("a.csv", index=False)
    (tmp_path / "made before").mkdir()
    output_of("run", "a.csv", "--methods=user-majority", "--out", "made before")
    output_of("run", "a.csv", "--methods=user-majority", "--seeds=0", "--out=seeds")
    output_of("data", "export", "a.csv", "--out=export")
    for path in ["made before", "made before/predictions.parquet", "seeds/seed-0", "export"]:
        assert stat.S_IMODE((tmp_path / path).stat().st_mode) & 0o077 == 0, path


def test_no_real_id_is_shown_without_show_users():
    data = reviews.frame().replace({"user": {"u0": "Marlowe", "u1": "marlowe"}})
    data = data.assign(key=data["user"] + "-" + data["key"], label=data["user"].map({"Marlowe": "good"}).fillna("bad"))
    run = benchmarks.run(data, id_column="key", methods=METHODS)
    assert "Marlowe" in " ".join(run.results["data"]["notes"])
    output_of("report", run.folder, "--examples")
    for page in (run._repr_html_(), (run.folder / "report.html").read_text()):
        assert "differ only by case" in page and "marlowe" not in page.lower()
    output_of("report", run.folder, "--examples", "--show-users")
    assert "Marlowe-r" in (run.folder / "report.html").read_text()
