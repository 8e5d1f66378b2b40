"""What a real server will not do on demand, from a small one on loopback."""

import json
import threading
import time

import numpy as np
import pytest

import benchmarks
from foundation_models.language.options import LanguageModelOptions
from foundation_models.language.served import Connection, StatusError, first_token_scores
from prompts.template import first_words_differ, spellings, summed
from tests.support import tweets
from tests.support.apis import api, error, hosted, ignores_echo, truth, vllm
from tests.support.servers import serving

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def run(tmp_path):
    path = tweets.write(tmp_path / "a.csv", tweets.rows(2, 10))

    def call(base_url, method="zero-shot", out=None, **options):
        options = {method: {"base_url": base_url, "model": "any", "retries": 1, **options}}
        return benchmarks.run("sent140", data=path, methods=[method], options=options, out=out)

    return call


@pytest.mark.parametrize(
    ("server", "scoring"), [(vllm, "likelihood"), (ignores_echo, "first-token"), (hosted, "generate")]
)
def test_the_probe_finds_the_most_exact_mode(run, server, scoring):
    seen = []
    with api(server, seen) as address:
        (result,) = run(address, input_price=2, output_price=10).results["methods"]
    details = result["details"]
    assert (details["scoring"], result["score"], result["privacy"]) == (scoring, 1, "local")
    assert 10 < details["requests"] <= len(seen) and details["input_tokens"] == 100 * details["requests"]
    assert details["money"] == pytest.approx(details["requests"] * (200 + 10) / 1e6)


def test_echoed_scores_sum_a_labels_spellings(run):
    with api(vllm) as address:
        scores = run(address).predictions["label_scores"][0]
    assert sorted(np.exp(scores)) == pytest.approx([2 * np.exp(-9), np.exp(-0.5) + np.exp(-9)])


def test_answers_outside_the_labels_are_wrong_and_listed(run):
    with api(
        lambda path, body: hosted(path, body, lambda p: "**Positive**" if truth(p) == "positive" else "Meh")
    ) as address:
        done = run(address)
    negatives, details = (done.predictions["label"] == "negative").sum(), done.results["methods"][0]["details"]
    assert (details["unparsed"], details["unmatched_answers"]) == (negatives, {"Meh": negatives})
    assert len(done.predictions) == 10 and done.table["score"][0] == 1 - negatives / 10


def after_the_probe(fault, server=hosted):
    return lambda path, body: fault(path, body) if "Sentiment" in json.dumps(body) else server(path, body)


def test_a_429_is_waited_out_and_answers_are_not_bought_twice(run):
    seen = []

    def busy_at_first(path, body):
        is_new = sum(earlier == body for _, earlier in seen) == 1
        return (429, {}, {"Retry-After": "0.01"}) if is_new else hosted(path, body)

    with api(after_the_probe(busy_at_first), seen) as address:
        first, again = run(address, out="a"), run(address, out="b")
    assert first.table["score"][0] == again.table["score"][0] == 1 and again.results["methods"][0]["cached"]
    assert sum("Sentiment" in json.dumps(body) for _, body in seen) == 20


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda path, body: (500, {"error": {"message": "out of memory"}}), "answered 500: out of memory"),
        (lambda path, body: (429, {}), "answered 429"),
        (lambda path, body: time.sleep(2) or (200, {}), "did not answer within 0.5 s"),
        (lambda path, body: hosted(path, body, lambda prompt: None), "without content"),
        (lambda path, body: (200, {"choices": [{"message": {"content": ""}, "finish_reason": "length"}]}), "used up"),
        (lambda path, body: (200, {"error": "later"}), "sent no answer"),
    ],
)
def test_an_error_is_never_scored_as_an_answer(run, fault, cause):
    with api(after_the_probe(fault)) as address:
        done = run(address, timeout=0.5)
    assert cause in done.failures["zero-shot"] and done.predictions.empty


def test_requests_at_once_are_bounded(run):
    active, peaks, lock = [], [], threading.Lock()

    def slow(path, body):
        with lock:
            active.append(1)
            peaks.append(len(active))
        time.sleep(0.1)
        active.pop()
        return hosted(path, body)

    with api(after_the_probe(slow)) as address:
        run(address, concurrency=3)
    assert 1 < max(peaks) <= 3


def test_calibration_needs_a_server_that_scores(run):
    with api(hosted) as address:
        assert "needs the labels' probabilities" in run(address, "calibrated").failures["calibrated"]


def test_a_local_server_gets_no_key_and_no_other_server_gets_the_text(run, monkeypatch):
    seen = []
    with serving(lambda request: (200, b"{}")) as (elsewhere, asked):
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, elsewhere)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
            monkeypatch.setenv(name, "sk-private")
        with api(after_the_probe(lambda path, body: (307, {}, {"Location": elsewhere})), seen) as address:
            assert "answered 307" in run(address).failures["zero-shot"]
    assert not asked and seen and "sk-private" not in str(seen)


def test_a_key_reaches_its_server_and_no_file_or_log(run, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("MY_KEY", "sk-private")
    seen = []
    with api(lambda path, body: (401, {"error": {"message": "Bad key sk-private"}}), seen) as address:
        assert "401: Bad key [key]" in run(address, api_key_env="MY_KEY").failures["zero-shot"]
        for options in ({"api_key_env": "sk-private"}, {"base_url": address.replace("//", "//me:sk-private@")}):
            with pytest.raises(benchmarks.InputError, match=r"^(?!.*sk-private)"):
                run(options.pop("base_url", address), **options)
    assert seen[0][0]["Authorization"] == "Bearer sk-private" and "sk-private" not in "".join(capsys.readouterr())
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"sk-private" in file.read_bytes()]


@pytest.mark.parametrize(
    ("host", "is_remote"),
    [("localhost", False), ("127.0.0.2", False), ("[::1]", False), ("localhost.invalid", True), ("192.0.2.1", True)],
)
def test_only_loopback_counts_as_this_machine(host, is_remote):
    assert bool(LanguageModelOptions(base_url=f"http://{host}:1/v1").remote_host()) == is_remote


def test_a_remote_server_needs_consent_and_changes_the_level(cli, tweet_file, monkeypatch):
    monkeypatch.setattr(LanguageModelOptions, "remote_host", lambda self: "far.invalid")
    seen = []
    with api(hosted, seen) as address:
        command = ["run", "sent140", "--data", tweet_file, "--methods=few-shot", f"--set=few-shot.base_url={address}"]
        for more in (["--out", "out"], ["--dry-run"]):
            status, _, message = cli(*command, *more)
            assert (status, seen) == (2, []) and "60 texts of 12 users" in message and "--allow-remote" in message
        assert cli(*command, "--out", "out", "--allow-remote")[0] == 0
        assert cli("run", "--config", "out/run.toml")[0] == 2
    assert benchmarks.Run("out").table["privacy"][0] == "remote"


def test_another_model_behind_one_address_gets_no_stale_answers(run):
    loaded = {"model": "right.gguf"}

    def server(path, body):
        status, reply = hosted(path, body, truth if loaded["model"] == "right.gguf" else lambda prompt: "Meh")
        return status, reply | loaded

    with api(server) as address:
        first = run(address, out="a")
        loaded["model"] = "other.gguf"
        (second,) = run(address, out="b").results["methods"]
    assert (first.table["score"][0], second["score"], second["details"]["served_model"]) == (1, 0, "other.gguf")


@pytest.mark.parametrize(
    ("address", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.invalid/v1", False),
        ("https://far.invalid/https://api.openai.com/v1", False),
    ],
)
def test_which_addresses_are_openais_own(address, is_openai):
    assert LanguageModelOptions(base_url=address).is_openai() == is_openai  # this only reads the text


@pytest.mark.parametrize(
    ("is_openai", "variable", "sent"),
    [(False, None, None), (False, "MY_KEY", "Bearer mine"), (True, None, "Bearer sk-private")],
)
def test_a_remote_server_gets_the_openai_account_only_if_it_is_openai(monkeypatch, is_openai, variable, sent):
    monkeypatch.setattr(LanguageModelOptions, "remote_server", lambda self: "far.invalid")
    monkeypatch.setattr(LanguageModelOptions, "is_openai", lambda self: is_openai, raising=False)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "sk-private")
    monkeypatch.setenv("MY_KEY", "mine")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    seen = []
    with api(lambda path, body: error(401, "Who are you?"), seen) as address, pytest.raises(StatusError) as raised:
        Connection(LanguageModelOptions(base_url=address, api_key_env=variable)).ask(True, "Hello")
    headers = {name.lower(): value for name, value in seen[0][0].items()}
    assert headers.get("authorization") == sent and ("sk-private" in str(seen)) == is_openai
    assert ("api_key_env" in str(raised.value)) == (sent is None)


@pytest.mark.parametrize(
    ("classes", "listed", "expected"),
    [
        (["reset PIN", "lost card"], {"reset": 0.9, "Reset": 0.05, "lost": 0.01}, [0.95, 0.01]),
        (["New York", "Paris"], {"New": 0.6, "new": 0.1, "Par": 0.2}, [0.7, 0.2]),
        (["USA", "UK"], {"U": 0.5, "US": 0.3, "uk": 0.1}, [0.3, 0.1]),
    ],
)
def test_a_first_token_counts_once_for_the_one_class_that_it_begins(classes, listed, expected):
    forms = list(spellings({name: name for name in classes}).values())
    logs = {token: np.log(probability) for token, probability in listed.items()}
    scores = first_token_scores(logs, [text for own in forms for text in own])
    assert np.exp(summed(np.array(scores), forms)) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [["Reset PIN", "reset card"], ["Mc", "MC"]])
def test_first_words_that_differ_only_in_case_do_not_tell_classes_apart(classes):
    assert not first_words_differ(spellings({name: name for name in classes}))
