"""Servers that reason, cap, filter or forward, imitated on loopback."""

import json

import pytest

import benchmarks
from foundation_models.language.options import LanguageModelOptions
from tests.support import tweets
from tests.support.apis import api, chat_answer, error, hosted, listing, truth, vllm

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def run(tmp_path):
    """Runs a method on ten test tweets against this server, and gives its result and the bodies of its requests."""
    path = tweets.write(tmp_path / "a.csv", tweets.rows(2, 10))

    def call(server, method="zero-shot", allow_remote=False, **options):
        seen = []
        with api(server, seen) as address:
            options = {method: {"base_url": address, "model": "any", "retries": 0, **options}}
            done = benchmarks.run("sent140", data=path, methods=[method], options=options, allow_remote=allow_remote)
        assert not done.failures
        return done.results["methods"][0], [body for _, body in seen]

    return call


def is_a_tweet(body):
    return "Sentiment" in json.dumps(body)


@pytest.mark.parametrize(
    ("model", "host"),
    [
        ("gpt-oss:120b-cloud", "ollama.com"),
        ("glm-4.6:cloud", "ollama.com"),
        ("Kimi-K2:1T-Cloud", "ollama.com"),
        ("gpt-oss:120b", None),
        ("word-cloud:latest", None),
        ("weather:cloudy", None),
    ],
)
def test_ollamas_cloud_tags_count_as_another_machine(model, host):
    assert LanguageModelOptions(base_url="http://127.0.0.1:1/v1", model=model).remote_host() == host


def test_a_cloud_model_behind_a_local_server_needs_consent_and_gets_no_openai_key(cli, tweet_file, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    seen = []
    with api(hosted, seen) as address:
        command = ["run", "sent140", "--data", tweet_file, "--methods=zero-shot", "--users=2", "--out=out"]
        command += [f"--set=zero-shot.base_url={address}", "--set=zero-shot.model=gpt-oss:120b-cloud"]
        status, _, message = cli(*command)
        assert (status, seen) == (2, []) and "to ollama.com" in message
        assert cli(*command, "--allow-remote")[0] == 0
    assert benchmarks.Run("out").table["privacy"][0] == "remote" and seen and "sk-private" not in str(seen)


def always_thinking(path, body):
    if "chat" not in path:
        return error(404, "This is a chat model")
    return chat_answer("<think>", {"<think>": 0.0, "positive": -25.0, "negative": -26.0}, "length")


def test_a_chat_template_is_told_not_to_think(run):
    def server(path, body):
        told = body.get("chat_template_kwargs") == {"enable_thinking": False}
        return (listing if told else always_thinking)(path, body)

    result, _ = run(server, chat=True)
    assert (result["details"]["scoring"], result["score"], result["warnings"]) == ("first-token", 1, [])


@pytest.mark.parametrize("method", ["zero-shot", "calibrated"])
def test_labels_with_almost_no_probability_get_a_warning(run, method):
    (warning,) = run(always_thinking, method)[0]["warnings"]
    assert "almost no probability after 10 of 10 prompts" in warning and "scoring=generate" in warning


@pytest.mark.parametrize("where", ["in the answer", "beside it"])
def test_a_model_that_must_think_is_given_the_tokens_and_its_answer_is_read(run, where):
    def server(path, body):
        if "chat" not in path or body["max_tokens"] < 300:
            return always_thinking(path, body)
        label = truth(body["messages"][0]["content"])
        if where == "beside it":
            return chat_answer(label, reasoning="Negative or not?")
        return chat_answer(f"<think>\nNegative or not?\n</think>\n\n{label}")

    result, _ = run(server)
    assert (result["details"]["scoring"], result["score"]) == ("generate", 1)


def reasoning(
    thoughts, out_of_tokens="Could not finish the message because max_tokens or model output limit was reached."
):
    """OpenAI's reasoning models. `thoughts` gives the tokens that a request needs before its answer."""

    def server(path, body):
        if "chat" not in path:
            return error(404, "This is a chat model")
        if unknown := body.keys() & {"max_tokens", "temperature", "chat_template_kwargs"}:
            return error(400, f"Unsupported parameter: {unknown}")
        reasons = body.get("reasoning_effort") != "none"
        if reasons and body.get("logprobs"):
            return error(403, "You are not allowed to request logprobs from this model")
        if body["max_completion_tokens"] <= (thoughts(body) if reasons else 3):
            return error(400, out_of_tokens)
        return listing(path, body)

    return server


@pytest.mark.parametrize(
    "server",
    [
        reasoning(lambda body: 0),
        reasoning(lambda body: 900),
        reasoning(lambda body: 900, "Too few tokens"),
        reasoning(lambda body: 900 if is_a_tweet(body) else 0),
    ],
    ids=["briefly", "at length", "in other words", "only about real prompts"],
)
def test_a_reasoning_model_generates_its_labels(run, server):
    result, _ = run(server)
    assert (result["details"]["scoring"], result["score"]) == ("generate", 1)
    assert result["options"]["reasoning_effort"] is None


@pytest.mark.parametrize(("effort", "scoring"), [("low", "generate"), ("none", "first-token")])
def test_the_reasoning_effort_is_in_every_request(run, effort, scoring):
    result, bodies = run(reasoning(lambda body: 900), reasoning_effort=effort)
    assert (result["details"]["scoring"], result["score"]) == (scoring, 1)
    assert {body["reasoning_effort"] for body in bodies} == {effort}


def test_answers_at_another_reasoning_effort_are_not_reused(tweet_file):
    with api(reasoning(lambda body: 900)) as address:
        shared = {"method": "zero-shot", "base_url": address, "model": "any"}
        efforts = {"first": "low", "again": "low", "other": "high"}
        options = {name: shared | {"reasoning_effort": effort} for name, effort in efforts.items()}
        done = benchmarks.run("sent140", data=tweet_file, users=1, methods=list(options), options=options)
    assert [result["cached"] for result in done.results["methods"]] == [False, True, False]


def test_a_server_that_lists_only_five_tokens_can_still_be_calibrated(run):
    def server(path, body):
        if body.get("top_logprobs", 0) > 5:
            return error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
        return listing(path, body)

    result, bodies = run(server, "calibrated")
    assert (result["details"]["scoring"], result["score"], bodies[-1]["top_logprobs"]) == ("first-token", 1, 5)


@pytest.mark.parametrize(
    ("server", "method"), [(hosted, "zero-shot"), (listing, "zero-shot"), (listing, "calibrated"), (vllm, "zero-shot")]
)
def test_a_prompt_that_a_filter_stops_is_a_wrong_answer_and_the_others_count(run, server, method):
    stopped = []

    def filtering(path, body):
        if "day q " in json.dumps(body) and not stopped:
            stopped.append(body)
            return error(400, "The response was filtered", "content_filter")
        return server(path, body)

    result, _ = run(filtering, method, concurrency=1)
    assert (result["score"], result["details"]["unparsed"]) == (0.9, 1)
