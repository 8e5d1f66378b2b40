import shutil

import numpy as np
import openai
import pytest

import benchmarks
from tests.support import guards


@pytest.fixture(scope="module")
def base_url(real_model, tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama.cpp's llama-server on PATH")
    from tests.support.llama_server import llama_server, write_gguf

    weights = write_gguf(real_model("SmolLM2-135M-Instruct"), tmp_path_factory.mktemp("gguf") / "smol.gguf")
    with llama_server(weights) as address:
        yield address
    weights.unlink()


def both_back_ends(base_url, data, users, **options):
    settings = {"users": users, "min_test_examples": 1, "max_test_examples": 1, "keep_prompts": True}
    options = {"local": options, "served": options | {"base_url": base_url}}
    options = {name: {"method": "zero-shot", "max_tokens": 512, **given} for name, given in options.items()}
    run = benchmarks.run("sent140", data=data, methods=list(options), options=options, **settings)
    assert not run.failures and set(run.table["privacy"]) == {"local"}
    local, served = (rows.reset_index() for _, rows in run.predictions.groupby("method"))
    return local, served, run.results["methods"][1]["details"]


@pytest.mark.slow
def test_llama_cpp_and_transformers_agree_on_real_tweets(base_url, real_data):
    local, served, details = both_back_ends(base_url, real_data("sent140"), 200)
    agreeing = (local["prediction"] == served["prediction"]).sum()
    print(f"{agreeing} of 200 predictions agree")
    assert local["prompt"].equals(served["prompt"]) and local["prediction"].nunique() == 2 and agreeing >= 190
    # It ignores `echo`, which the probe must notice.
    assert (details["scoring"], details["endpoint"]) == ("first-token", "completions")
    assert details["input_tokens"] > 200 * 15


def test_chat_scores_are_those_of_the_local_chat_template(base_url):
    local, served, details = both_back_ends(
        base_url, "demo", 8, chat=True, shots=2, demos="public", precision="float32"
    )
    exact, listed = np.stack(local["label_scores"]), np.stack(served["label_scores"])
    assert details["endpoint"] == "chat" and np.isfinite(listed).any()
    np.testing.assert_allclose(np.exp(listed), np.exp(exact), atol=0.05)


@pytest.mark.slow
def test_generated_labels_agree(base_url):
    local, served, _ = both_back_ends(
        base_url, "demo", 10, scoring="generate", shots=2, demos="public", answer_tokens=3
    )
    assert (local["prediction"] == served["prediction"]).sum() >= 9 and (local["prediction"] != "").any()


def test_the_official_client_works_through_the_guards_proxy(base_url, tiny_guard):
    """A grammar makes the small model write the placeholder, which it does in several tokens."""
    asked = {"model": "any", "messages": [{"role": "user", "content": "Whom do I write to? ann@example.org"}]}
    asked |= {"max_tokens": 30, "temperature": 0, "extra_body": {"grammar": 'root ::= "To " "[EMAIL" "_1]" "."'}}
    with guards.proxy(tiny_guard, base_url) as proxy:
        client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=proxy)
        assert client.chat.completions.create(**asked).choices[0].message.content == "To ann@example.org."
        chunks = list(client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}))
    parts = [choice.delta.content or "" for chunk in chunks for choice in chunk.choices]
    assert "".join(parts) == "To ann@example.org." and chunks[-1].usage.completion_tokens > 4
