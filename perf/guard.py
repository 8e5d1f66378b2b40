"""The time that `guard proxy` adds to a prompt of 300 characters on the CPU: `python -m perf.guard [FLAG ...]`.

The flags go to the proxy. The official client asks a server that answers at once, directly and through the proxy.
"""

import sys
from functools import partial

import numpy as np
import openai

from inference_guard.evaluate.prompts import labelled_prompts
from perf.ratios import timed
from tests.support import guards
from tests.support.apis import api, chat_answer

_CHARACTERS = 300


def _seconds(client: openai.OpenAI, text: str) -> float:
    return timed(partial(client.chat.completions.create, model="any", messages=[{"role": "user", "content": text}]))[0]


if __name__ == "__main__":
    turns = [turn for prompt in labelled_prompts() for turn in prompt["turns"]]
    texts = [turn[:_CHARACTERS] for turn in turns if len(turn) >= _CHARACTERS]
    with (
        api(lambda *_: chat_answer("Fine.")) as upstream,
        guards.server("proxy", "--upstream", upstream, "--device", "cpu", *sys.argv[1:]) as proxy,
    ):
        settings = {"api_key": "none", "http_client": openai.DefaultHttpxClient(trust_env=False)}
        direct, guarded = (openai.OpenAI(base_url=address, **settings) for address in (upstream, f"{proxy}/v1"))
        added = [_seconds(guarded, text) - _seconds(direct, text) for text in texts]
    median, slow, slowest = 1e3 * np.percentile(added, [50, 90, 100])
    print(f"Added to {len(texts)} prompts: median {median:.0f} ms, 90th percentile {slow:.0f}, at most {slowest:.0f}")
