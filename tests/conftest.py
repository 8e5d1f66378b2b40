import gc
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

_REAL_DATA = os.environ.get("SILOBENCH_DATA") and Path(os.environ["SILOBENCH_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's cache or data unasked, and every download goes to a closed port of our own."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("SILOBENCH_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("SILOBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SILOBENCH_DATA", raising=False)
        patch.delenv("SILOBENCH_GUARD", raising=False)
        patch.setenv("SILOBENCH_IDENTIFIER_MODEL", "none")  # the default is a download of 2.8 GB
        patch.delenv("SILOBENCH_DEBUG", raising=False)
        yield


_MODULES_AT_FREEZE = [0]


def pytest_runtest_logfinish():
    """Keep the objects of imported libraries out of garbage collections, each of which would take 0.3 s longer."""
    if len(sys.modules) > _MODULES_AT_FREEZE[0] + 100:
        _MODULES_AT_FREEZE[0] = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def page_only_if_marked(request, monkeypatch):
    """Drawing the page takes longer than most tests' runs."""
    if not request.node.get_closest_marker("page"):
        monkeypatch.setattr("benchmarks.runner.execution._write_page", lambda comparison: None)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SILOBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        if not _REAL_DATA or not (_REAL_DATA / name).exists():
            pytest.skip(f"needs {name} in the folder that SILOBENCH_DATA names")
        return _REAL_DATA / name

    return find


@pytest.fixture(scope="session")
def real_model():
    """Gives a model's folder. Without a network the test is skipped, but not in CI, where nobody would notice.

    Any other fault of the download fails the test. `may_be_refused` is for models that mirrors of the hub often lack.
    """
    from foundation_models import hub

    def find(name, may_be_refused=False):
        try:
            return hub.obtain(name, offline=False)
        except hub.HubUnreachable as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(str(error))
        except hub.HubRefused as error:
            if not may_be_refused:
                raise
            pytest.skip(str(error))

    return find


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    from tests.support.tiny_models import language_model

    return language_model(tmp_path_factory.mktemp("lm"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from tests.support.tiny_models import encoder

    return encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    from tests.support.tiny_models import resnet

    return resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="session")
def tiny_guard(tmp_path_factory, isolated):
    from tests.support import guards

    return guards.trained(tmp_path_factory.mktemp("guard"))


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield driver.chromium.launch(executable_path=chromium, args=[rules])


@pytest.fixture
def tweet_file(tmp_path):
    from tests.support import tweets

    return tweets.write(tmp_path / "tweets.csv", tweets.rows(each=10))


@pytest.fixture
def cli(capsys):
    """Run a command in this process; gives (status, standard output, standard error)."""
    from benchmarks.cli.main import main

    def call(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call
