import hashlib
import json
import threading
import time
from dataclasses import replace

import pytest

from leaf_data import downloads
from leaf_data.datasets import sent140
from leaf_data.downloads import DownloadError, HubFiles, WebFile
from tests.support.servers import serving

pytestmark = pytest.mark.usefixtures("empty_cache")
MAJORITY = ["run", "sent140", "--methods", "majority", "--out", "out"]


@pytest.fixture
def published(tweet_file, monkeypatch):
    """The bytes that the source's checksum is for."""
    content = tweet_file.read_bytes()
    home = replace(sent140.SOURCE.home, filename="training.csv", sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(sent140, "SOURCE", replace(sent140.SOURCE, home=home))
    return content


def test_fetch_downloads_once_for_an_offline_run(published, cli, monkeypatch, tmp_path):
    with serving(lambda request: (200, published)) as (address, asked):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        status, _, bars = cli("fetch", "sent140", "--methods", "majority")
        assert status == 0 and "training.csv:   0%" in bars
        assert cli("fetch", "sent140", "--methods", "majority")[0] == 0
        assert cli(*MAJORITY, "--offline")[0] == 0
    assert asked == ["/training.csv"]
    assert json.loads((tmp_path / "out/results.json").read_text())["data"]["users"] == 12


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, b"<html>log in</html>"), "checksum"),
        ((404, b""), "404"),
        ((200, b"half", {"Content-Length": 99}), "broke off"),
    ],
)
def test_a_bad_download_is_named_and_not_kept(published, cli, monkeypatch, empty_cache, answer, cause):
    with serving(lambda request: answer) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        status, _, message = cli("fetch", "sent140", "--methods", "majority")
    assert status == 2 and cause in message
    assert not [file for file in empty_cache.rglob("*") if file.is_file() and file.stat().st_size]


@pytest.mark.page
def test_without_a_download_a_quick_run_goes_on_with_the_demo(cli, tmp_path):
    status, table, _ = cli(*MAJORITY)
    assert status == 0 and "synthetic" in table and "fetch sent140" in table
    for name in ["report.html", "figures/users.csv"]:
        assert "synthetic" in (tmp_path / "out" / name).read_text()


@pytest.mark.parametrize("more", [["--offline"], ["--preset", "paper"], ["--data", "absent.csv"]])
def test_the_demo_never_stands_in_for_data_that_was_asked_for(cli, tmp_path, more):
    assert cli(*MAJORITY, *more)[0] == 2
    assert not (tmp_path / "out").exists()


def test_a_repeat_of_a_real_run_refuses_the_demo(cli, tweet_file, tmp_path, monkeypatch):
    (tmp_path / "data/sent140").mkdir(parents=True)
    tweet_file.rename(tmp_path / "data/sent140/training.csv")
    monkeypatch.setenv("SILOBENCH_DATA", str(tmp_path / "data"))
    assert cli(*MAJORITY)[0] == 0
    monkeypatch.delenv("SILOBENCH_DATA")
    status, _, message = cli("run", "--config", "out/run.toml")
    assert status == 2 and "Cannot get the sent140 data" in message


def test_a_busy_server_is_asked_again_and_a_broken_download_goes_on(monkeypatch):
    content, starts = bytes(range(256)) * 1024, []
    home = WebFile("http://127.0.0.1/a.bin", "a.bin", hashlib.sha256(content).hexdigest())

    def answer(request):
        starts.append(start := int(request.headers.get("Range", "bytes=0-")[6:-1]))
        if len(starts) == 1:
            return 503, b""
        return 206 if start else 200, content[start : start + 2**17], {"Content-Length": len(content) - start}

    with serving(answer) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        assert home.fetch("source").read_bytes() == content
    assert starts == [0, 0, 2**17]


@pytest.mark.parametrize("task", ["sent140", "cifar10"])
def test_the_hubs_offline_variable_forbids_every_download(cli, monkeypatch, task):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with serving(lambda request: (404, b"")) as (address, asked):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        status, _, message = cli("run", task, "--methods", "majority")
    assert status == 2 and "HF_HUB_OFFLINE forbids" in message and not asked


def test_a_hub_that_never_lists_the_files_is_given_up(monkeypatch):
    monkeypatch.setattr(downloads, "_LISTING_SECONDS", 0.2)
    given_up = threading.Event()

    def answer(request):
        if "/tree/" in request.path:
            given_up.wait(20)
        return 200, b"[]"

    with serving(answer) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        with pytest.raises(DownloadError, match="TimeoutError"):
            HubFiles("a/b").fetch("source")
        given_up.set()


def test_an_unreachable_hub_is_given_up_at_once(monkeypatch):
    with serving(lambda request: (200, b"")) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
    start = time.monotonic()
    with pytest.raises(DownloadError, match="cannot be reached"):
        HubFiles("a/b").fetch("source")
    assert time.monotonic() - start < 15


@pytest.mark.parametrize(
    ("answer", "cause"), [((404, b""), "404"), ((200, b"<html>"), "no list"), ((200, b"[]"), "has no file")]
)
def test_a_bad_list_of_files_is_a_failed_download(monkeypatch, answer, cause):
    with serving(lambda request: answer) as (address, _):
        monkeypatch.setenv("SILOBENCH_MIRROR", address)
        with pytest.raises(DownloadError, match=cause):
            HubFiles("a/b").fetch("source")
