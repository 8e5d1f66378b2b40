"""Label scoring against lm-evaluation-harness at its best batch size: the same model, prompts and labels."""

import sys

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from foundation_models.hub import obtain
from foundation_models.language.interface import Request, exclusive
from foundation_models.language.local import LocalModel
from perf.prompt_sets import MODEL, prompt_set
from perf.ratios import agree, compare, timed


def _theirs(harness: HFLM, requests: list[Request], batch_size: int) -> list[list[float]]:
    harness.batch_size_per_gpu = batch_size
    pairs = [Instance("loglikelihood", {}, (prompt, label), 0) for prompt, labels in requests for label in labels]
    scores = np.reshape([score for score, _ in harness.loglikelihood(pairs, disable_tqdm=True)], (len(requests), -1))
    # We take from a label the probability of longer ones that begin with it.
    return [exclusive(row, [tuple(label.split()) for label in requests[0].continuations]) for row in scores]


def _compare(name: str, model: LocalModel, harness: HFLM, requests: list[Request], tried: int, target: float) -> None:
    """The batch size is chosen on the first `tried` inputs."""
    trials = {size: timed(lambda size=size: _theirs(harness, requests[:tried], size))[0] for size in (1, 4, 16)}
    best = min(trials, key=trials.__getitem__)
    slow, theirs = timed(lambda: _theirs(harness, requests, best))
    fast, ours = timed(lambda: model.score(requests))
    compare(name, f"lm-eval at batch size {best}", fast / len(requests), slow / len(requests), "an input", target)
    agree(
        f"largest difference of log-probabilities on {len(requests)} inputs",
        np.abs(np.subtract(ours, theirs)).max(),
        1e-3,
    )


def main(cases: list[str]) -> None:
    """Compare the speed and the scores on each of these cases: "20news" and "sent140"."""
    folder = obtain(MODEL, offline=False)
    model, harness = LocalModel(folder, "cpu"), HFLM(str(folder), device="cpu", dtype="float32")
    _theirs(harness, [Request("To warm", (" up",))], 1)
    if "20news" in cases:
        posts = prompt_set(model, "20news", "zero-shot", {"max_tokens": 96}, False, users=12, max_test_examples=1)
        _compare("20-way label scoring, SmolLM2-135M", model, harness, posts.requests, 2, 12)
    if "sent140" in cases:
        tweets = prompt_set(model, "sent140", "few-shot", {"shots": 5}, False, users=8)
        _compare("5-shot Sent140, SmolLM2-135M", model, harness, tweets.requests, 16, 2)


if __name__ == "__main__":
    main(sys.argv[1:] or ["20news", "sent140"])
