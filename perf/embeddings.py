"""Embeddings under `precision=auto` against float32 and other runtimes. A prediction is that of `similarity`."""

import sys
from collections.abc import Callable

import numpy as np
from sentence_transformers import SentenceTransformer

from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_encoder import TextEncoder
from foundation_models.hub import obtain
from perf.peers import on_onnx
from perf.ratios import compare, cpu, planned, timed
from silo_core.context import Context

_TURN = 640


def _race(
    task: str, count: int, exact: TextEncoder, encoders: dict[str, Callable[[list[str]], np.ndarray]]
) -> dict[str, float]:
    """Print and return each encoder's seconds for a text. They take turns, so a change in speed affects all alike."""
    plan = planned(task, "similarity", {}, split_seed=int(sys.argv[1]) if sys.argv[1:] else 0)
    classes, texts = plan.sample.federation.classes, plan.sample.federation.test(plan.sample.users).texts[:count]
    described = exact.describe(list(map(plan.methods["similarity"].template.describe, classes)))
    seconds, made = dict.fromkeys(encoders, 0.0), {name: [] for name in encoders}
    for start in range(0, len(texts), _TURN):
        for name, encode in encoders.items():
            spent, vectors = timed(lambda encode=encode, start=start: encode(texts[start : start + _TURN]))
            seconds[name] += spent / len(texts)
            made[name] += list((unit(vectors) @ described.T).argmax(axis=1))
    for name, own in made.items():
        agreeing = np.mean(np.equal(own, made["float32"]))
        print(f"  {task}, {name}: {1e3 * seconds[name]:.2f} ms, agrees on {agreeing:.1%} of {len(texts):,}", flush=True)
    return seconds


def main(model: str, posts: int) -> None:
    """Race the encoders of one model on all test tweets, and ours on so many posts."""
    folder = obtain(model, offline=False)
    plain, auto = (
        TextEncoder(model, folder, 128, Context(use_cache=False), precision=one) for one in ("float32", "auto")
    )
    exact, fast = plain._network(), auto._network()
    ours = {"float32": lambda texts: exact.texts(texts)[0], "auto": lambda texts: fast.texts(texts, auto.precision)[0]}
    print(f"{model}: auto takes {auto.precision}.")
    peers = {"sentence-transformers": SentenceTransformer(str(folder), device="cpu").encode} | on_onnx.encoders(folder)
    for encode in (ours | peers).values():
        encode(["to warm up", "so that loading is not timed"])
    seconds = _race("sent140", 1280, plain, ours | peers)
    for peer in ("float32", *peers):
        compare("Embeddings under auto", peer, seconds["auto"], seconds[peer], "a tweet", None)
    _race("20news", posts, plain, ours)


if __name__ == "__main__":
    print(cpu())
    main("all-MiniLM-L6-v2", 2000)
    main("all-mpnet-base-v2", 300)
