"""The official client, through a real proxy, to servers on loopback."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import openai
import pytest

from inference_guard.model.scorer import Scorer
from inference_guard.proxy.server import Restorer
from tests.inference_guard.test_rewriting import Scripted
from tests.support import guards
from tests.support.servers import serving

pytestmark = pytest.mark.xdist_group("proxy")
TEXT, SENT = "I was a nurse in Leeds, ann@example.org", "I was a [OCCUPATION_1] in [LOCATION_1], [EMAIL_1]"
STREAM = {"Content-Type": "text/event-stream"}


def user(text):
    return {"role": "user", "content": text}


def whole(**message):
    answer = {"choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}]}
    return 200, json.dumps(answer).encode(), {"Content-Type": "application/json", "Set-Cookie": "visitor=1"}


def events(deltas, end=b"data: [DONE]\n\n"):
    chunks = (json.dumps({"choices": [{"index": 0, "delta": delta}]}, ensure_ascii=False) for delta in deltas)
    return b": waiting\r\n\r\n" + "".join(f"data: {chunk}\r\n\r\n" for chunk in chunks).encode() + end


def echo(body, _):
    text = body["messages"][-1]["content"]
    return (200, events({"content": sign} for sign in text), STREAM) if body.get("stream") else whole(content=text)


@pytest.fixture(scope="module")
def started():
    state = SimpleNamespace()

    def answer(handler):
        body = json.loads(handler.rfile.read(int(handler.headers.get("Content-Length", 0))) or "{}")
        state.seen.append(body)
        state.headers = handler.headers
        return state.behave(body, handler)

    with serving(answer) as (state.address, state.paths):
        yield state


@pytest.fixture
def upstream(started):
    started.seen, started.behave, started.release = [], echo, threading.Event()
    yield started
    started.release.set()


@pytest.fixture(scope="module")
def client(tiny_guard, started):
    with guards.server(
        "proxy", "--model", tiny_guard, "--upstream", f"{started.address}/v1", "--timeout", 2
    ) as address:
        direct = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"{address}/v1", api_key="a key", max_retries=0, http_client=direct) as client:
            yield client


def ask(client, *messages, **more):
    return client.chat.completions.create(model="any", messages=list(messages), **more)


def streamed(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_placeholders_go_out_and_real_values_come_back(client, upstream):
    answer = client.chat.completions.with_raw_response.create(model="any", messages=[user(TEXT)], temperature=0.5)
    assert upstream.seen == [{"model": "any", "temperature": 0.5, "messages": [user(SENT)]}]
    assert answer.parse().choices[0].message.content == TEXT and upstream.headers["Authorization"] == "Bearer a key"
    assert answer.headers["x-guard-placeholders"] == "3" and "names" in answer.headers["x-guard-unchecked"]


def test_a_placeholder_split_across_chunks_comes_back_whole(client, upstream):
    text = f"{TEXT}\u2028 tea[0] [EMAIL_7] [EMAIL_"
    assert streamed(ask(client, user(text), stream=True)) == text and "ann@" not in str(upstream.seen)


def test_a_stream_arrives_before_it_ends_and_a_hang_in_it_is_an_error(client, upstream):
    def hangs(_, handler):
        start = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
        handler.wfile.write(start + events([{"content": "[EMAIL_1]"}], b""))
        upstream.release.wait()
        return 200, b""

    upstream.behave = hangs
    chunks = ask(client, user(TEXT), stream=True)
    assert next(chunks).choices[0].delta.content == "ann@example.org"
    with pytest.raises(openai.APIError, match="did not answer in time"):
        list(chunks)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_arguments_get_the_real_values(client, upstream, stream):
    written = [json.dumps({"to": "[EMAIL_1]"}), json.dumps({"in": ["[LOCATION_1]"]})]
    calls = [{"id": str(n), "type": "function", "function": {"name": "f", "arguments": written[n]}} for n in (0, 1)]
    parts = [{"index": n, "function": {"arguments": written[n][at : at + 3]}} for at in range(0, 30, 3) for n in (0, 1)]
    reply = (200, events({"tool_calls": [part]} for part in parts), STREAM) if stream else whole(tool_calls=calls)
    upstream.behave, found = lambda *_: reply, ["", ""]
    answer = ask(client, user(TEXT), stream=stream)
    for call in (chunk.choices[0].delta.tool_calls[0] for chunk in answer) if stream else ():
        found[call.index] += call.function.arguments
    found = found if stream else [call.function.arguments for call in answer.choices[0].message.tool_calls]
    assert list(map(json.loads, found)) == [{"to": "ann@example.org"}, {"in": ["Leeds"]}]


def test_a_value_with_quotes_keeps_json_valid_and_a_held_end_is_released():
    value, written = 'Flat "B"\n1 Main St', '["[ADDRESS_1]"]'
    message = {"content": written, "reasoning_content": written, "function_call": {"arguments": written}}
    restorer = Restorer({"[ADDRESS_1]": value}, is_json=True)
    restorer.whole({"choices": [{"message": message}]})
    assert json.loads(message["content"]) == json.loads(message["function_call"]["arguments"]) == [value]
    assert value in message["reasoning_content"]
    restorer.chunk({"choices": [{"delta": {"tool_calls": [{"index": 2, "function": {"arguments": "[AD"}}]}}]})
    (last,) = restorer.chunk({"choices": [{"delta": {}, "finish_reason": "length"}]})["choices"]
    assert last["delta"] == {"tool_calls": [{"index": 2, "function": {"arguments": "[AD"}}]}


def test_every_message_is_covered_and_placeholders_stay_over_a_conversation(client, upstream):
    call = {"id": "1", "type": "function", "function": {"name": "nurse", "arguments": '{"name": "ann@example.org"}'}}
    result = '{"bob@example.org": {"phone": 2025550143, "n": 1.10, "was": "a day\\nin Le\\u0065ds"}}'
    messages = [
        {"role": "system", "content": [{"type": "text", "text": "It was cy@example.org"}]},
        user(TEXT),
        {"role": "assistant", "content": "`go('Leeds')`", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
    tools = [{"type": "function", "function": {"name": "nurse", "description": "Writes to di@example.org"}}]
    ask(client, *messages[:2])
    ask(client, *messages, tools=tools, user="ann@example.org", metadata={"id": "ann@example.org"})
    first, second = upstream.seen
    assert first["messages"] == second["messages"][:2] and second["user"] == second["metadata"]["id"] == "[EMAIL_2]"
    assert "@" not in str(second) and "Leeds" not in str(second) and "Cookie" not in upstream.headers
    assert second["messages"][2]["tool_calls"][0]["function"] == {"name": "nurse", "arguments": '{"name": "[EMAIL_2]"}'}
    assert second["messages"][3]["content"] == (
        '{"[EMAIL_3]": {"phone": "[PHONE_1]", "n": 1.10, "was": "a day\\nin [LOCATION_1]"}}'
    )


def test_schemas_and_numbers_stay_and_a_known_value_leaves_nowhere(client, upstream):
    def schema(city):
        properties = {"title": {"$ref": "#/$defs/Leeds"}, "in": {"enum": [city, "York"]}}
        return {"type": "json_schema", "json_schema": {"name": "Leeds", "schema": {"properties": properties}}}

    def messages(city, typed):
        tool = {"role": "tool", "tool_call_id": "1", "content": f'[1234, 5678, 9012, "https://example.org/?q={city}"]'}
        return [user(f'{{"Leeds": "I was in {city}"}}'), tool, user(f"Tea {typed}")]

    answer = ask(client, *messages("Leeds", "[LOCATION_1]"), response_format=schema("Leeds"))
    assert upstream.seen[0]["messages"] == messages("[LOCATION_1]", "[LOCATION_2]")
    assert upstream.seen[0]["response_format"] == schema("[LOCATION_1]")
    assert answer.choices[0].message.content == "Tea [LOCATION_1]"


def test_two_conversations_at_once_share_nothing(client, upstream):
    both, texts = threading.Barrier(2, timeout=30), ["Tea, ann@example.org", "Tea, bob@example.org"]
    upstream.behave = lambda body, _: (both.wait(), echo(body, _))[1]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda text: streamed(ask(client, user(text), stream=True)), texts)) == texts
    assert [body["messages"] for body in upstream.seen] == [[user("Tea, [EMAIL_1]")]] * 2
    upstream.behave = echo
    assert ask(client, user("Tea, [EMAIL_1]")).choices[0].message.content == "Tea, [EMAIL_1]"


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ((429, b'{"error": {"message": "slow down"}}', {"Retry-After": "7"}), 429),
        ((200, b"<html>"), 502),
        ((307, b"", {"Location": "/elsewhere"}), 502),
        ((200, b"{", {"Content-Length": 99}), 502),
        (None, 504),
    ],
)
def test_an_upstream_that_fails_or_hangs_gives_an_error(client, upstream, reply, status):
    upstream.behave = lambda *_: reply or (upstream.release.wait(), whole(content=""))[1]
    with pytest.raises(openai.APIStatusError) as raised:
        ask(client, user(TEXT))
    assert raised.value.status_code == status and len(upstream.seen) == 1
    assert raised.value.response.headers.get("retry-after") == ("7" if status == 429 else None)


def test_what_cannot_be_guarded_is_not_sent(client, upstream):
    with pytest.raises(openai.UnprocessableEntityError, match="--pass-files"):
        ask(client, user([{"type": "image_url", "image_url": {"url": "data:,"}}]))
    with pytest.raises(openai.NotFoundError, match="Nothing was sent"):
        client.embeddings.create(model="any", input=TEXT)
    with pytest.raises(openai.UnprocessableEntityError, match="above the limit"):
        ask(client, user("tea " * 300_000))
    assert upstream.seen == []
    upstream.behave = lambda *_: (200, b'{"data": [{"id": "one"}]}', {"Content-Type": "application/json"})
    assert [model.id for model in client.models.list()] == ["one"] and upstream.paths[-1] == "/v1/models"


def test_identifiers_in_another_language_are_replaced_and_the_rest_is_called_unchecked(client, upstream):
    text = "Por favor, llámame mañana por la tarde al +34 612 345 678 cuando puedas."
    answer = client.chat.completions.with_raw_response.create(model="any", messages=[user(text)])
    assert "al [PHONE_1] cuando" in str(upstream.seen) and "other languages" in answer.headers["x-guard-unchecked"]


def post(guard_folder, address, text, rewriter=None, **options):
    with guards.proxy(guard_folder, address, rewriter, **options) as local:
        return local.post("/v1/chat/completions", json={"messages": [user(text)]})


def test_rewriting_and_blocking_are_a_choice(tiny_guard, upstream):
    refused = post(tiny_guard, upstream.address, "I was a nurse", mode="block")
    assert refused.status_code == 422 and "HIGH (occupation)" in refused.text and upstream.seen == []
    post(tiny_guard, upstream.address, "Some tea", mode="block")
    done = post(tiny_guard, upstream.address, "I was a nurse. Was the tea good?", Scripted(), mode="rewrite")
    assert [body["messages"] for body in upstream.seen] == [[user("Some tea")], [user("Was the tea good?")]]
    assert done.headers["x-guard-removed"] == "1"


def test_if_the_guard_fails_nothing_is_sent_and_no_text_is_logged(tiny_guard, upstream, monkeypatch, capsys):
    monkeypatch.setattr(Scorer, "logits", lambda _, texts: {}[texts[0]])
    answer = post(tiny_guard, upstream.address, TEXT)
    assert answer.status_code == 500 and upstream.seen == [] and "nurse" not in answer.text + str(capsys.readouterr())


def test_the_proxy_does_not_start_with_a_bad_address_or_without_the_identifier_model(cli, tiny_guard):
    asked = ["guard", "proxy", "--model", tiny_guard, "--offline", "--upstream"]
    assert "--upstream must be" in cli(*asked, "localhost:80")[2]
    assert "does not start" in cli(*asked, "http://127.0.0.1:9", "--identifier-model", "nobody/absent")[2]
