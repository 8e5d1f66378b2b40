"""5-shot and 20-way scoring against llama.cpp at Q8_0, with prompt caching. It needs its programs on the path.

Its server cannot score a given text, so it scores only each label's first token, which is less work than ours.
"""

import json
import subprocess
import tempfile
import urllib.request
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from foundation_models.hub import obtain
from foundation_models.language.interface import Request
from foundation_models.language.local import LocalModel
from foundation_models.loading import loaded
from perf.prompt_sets import MODEL, PromptSet, prompt_set, race
from perf.ratios import compare, timed
from tests.support.llama_server import llama_server, write_gguf

_LISTED_TOKENS, _UNLISTED = 200, -100.0
_SETTINGS = [["-fa", flash, blas] for flash in ("on", "off") for blas in ("--op-offload", "--no-op-offload")]
"""With and without flash attention, and with and without handing large products to BLAS."""


def _score(address: str, model: LocalModel, requests: Sequence[Request]) -> list[list[float]]:
    direct, scores = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    for request in requests:
        context, tails = model.branches([request])[0]
        body = {"prompt": context, "n_predict": 1, "n_probs": _LISTED_TOKENS, "cache_prompt": True, "temperature": 0}
        with direct.open(address.removesuffix("v1") + "completion", json.dumps(body).encode()) as answer:
            listed = json.load(answer)["completion_probabilities"][0]["top_logprobs"]
        found = {token["id"]: token["logprob"] for token in listed}
        scores.append([found.get(tail[0], _UNLISTED) for tail in tails])
    return scores


def main() -> None:
    """Choose the server's fastest settings on a few prompts, and then compare."""
    folder = obtain(MODEL, offline=False)
    plain, auto = (loaded(MODEL, lambda name=name: LocalModel(folder, "cpu", name)) for name in ("float32", "auto"))
    posts = prompt_set(plain, "20news", "zero-shot", {"max_tokens": 96}, False, users=48, max_test_examples=1)
    tweets = prompt_set(plain, "sent140", "few-shot", {"shots": 5}, False, users=10)
    print(subprocess.run(["llama-server", "--version"], capture_output=True, text=True, check=True).stderr.strip())
    with tempfile.TemporaryDirectory() as scratch:
        weights, common = Path(scratch, "q8.gguf"), ["-np", "1", "-t", str(torch.get_num_threads()), "--cache-ram", "0"]
        whole = write_gguf(folder, Path(scratch, "whole.gguf"))
        subprocess.run(["llama-quantize", whole, weights, "Q8_0"], capture_output=True, check=True)

        def trial(flags: list[str], prompts: PromptSet) -> float:
            with llama_server(weights, *common, *flags) as address:
                _score(address, plain, prompts.requests[:1])
                return timed(lambda: _score(address, plain, prompts.requests[1:5]))[0]

        for name, prompts, target in [("20-way scoring", posts, 2), ("5-shot Sent140", tweets, None)]:
            best = min(_SETTINGS, key=partial(trial, prompts=prompts))
            with llama_server(weights, *common, *best) as address:
                peer = f"llama.cpp {' '.join(best)}"
                scorers = {"float32": plain.score, "auto": auto.score, peer: partial(_score, address, plain)}
                seconds = race(prompts, scorers, turn=48)
            compare(f"{name} under auto", peer, seconds["auto"], seconds[peer], "an input", target)


if __name__ == "__main__":
    main()
