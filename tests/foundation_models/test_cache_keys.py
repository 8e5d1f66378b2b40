"""What was stored by other code is not used, and what was bought is not thrown away without need."""

import sqlite3

import pytest

import benchmarks
from foundation_models import loading
from silo_core.storage import cache, files
from silo_core.storage.result_cache import ResultCache
from tests.support.apis import api, vllm


@pytest.fixture
def edit(monkeypatch):
    """Makes a source file count as edited, as it would for the next process."""

    def change(ending):
        def checksum(path):
            return files.checksum(path) + ("edited" if path.as_posix().endswith(ending) else "")

        monkeypatch.setattr(cache, "checksum", checksum)
        cache.code_version.cache_clear()
        loading.free_models()

    yield change
    cache.code_version.cache_clear()


@pytest.fixture
def is_cached(tweet_file, empty_cache, tmp_path_factory):
    def run(method, **options):
        settings = {"data": tweet_file, "users": 1, "out": tmp_path_factory.mktemp("run")}
        done = benchmarks.run("sent140", methods=[method], options={method: options}, **settings)
        return done.results["methods"][0]["cached"]

    return run


@pytest.mark.parametrize(
    ("method", "model", "file"),
    [("similarity", "tiny_encoder", "encoders/text_encoder.py"), ("zero-shot", "tiny_lm", "language/tree.py")],
)
def test_a_local_model_works_again_after_its_code_is_edited(request, is_cached, edit, method, model, file):
    folder = request.getfixturevalue(model)
    assert [is_cached(method, model=folder) for _ in range(2)] == [False, True]
    edit(f"foundation_models/{file}")
    assert not is_cached(method, model=folder)


def test_bought_answers_outlast_every_edit_but_of_the_code_that_shapes_them(is_cached, edit):
    found = {}
    with api(vllm) as address:
        assert not is_cached("zero-shot", base_url=address)
        for file in ["language/tree.py", "language/served.py", "language/interface.py"]:
            edit(file)
            found[file] = is_cached("zero-shot", base_url=address)
    assert found == {"language/tree.py": True, "language/served.py": False, "language/interface.py": False}


def test_what_may_not_be_stored_is_computed_once_and_stored_when_it_may_be(empty_cache):
    computed = []

    def ask(store):
        return store.through(["a"], lambda new: computed.append(new) or [b"answer"])

    with (secret := ResultCache("scope", use_cache=True)).read_only():
        assert ask(secret) == ask(secret) == [b"answer"]
    (file,) = empty_cache.glob("results/*.sqlite")
    assert not sqlite3.connect(file).execute("SELECT * FROM answers").fetchall()
    ask(ResultCache("scope", use_cache=True))
    assert len(computed) == len(sqlite3.connect(file).execute("SELECT * FROM answers").fetchall()) == 1
