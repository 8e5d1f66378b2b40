"""Scoring under `precision=auto` against float32, and for zero-shot Sent140 against other runtimes."""

import sys

from foundation_models.hub import obtain
from foundation_models.language.local import LocalModel
from foundation_models.loading import loaded
from perf.peers import on_onnx
from perf.prompt_sets import MODEL, prompt_set, race
from perf.ratios import compare, cpu, has_bfloat16

_FOR_PEERS = 384

if __name__ == "__main__":
    folder, seed = obtain(MODEL, offline=False), int(sys.argv[1]) if sys.argv[1:] else 0
    precisions = ["float32", "auto", *["bfloat16"] * has_bfloat16()]
    models = {name: loaded(MODEL, lambda name=name: LocalModel(folder, "cpu", name)) for name in precisions}
    plain, scorers = models["float32"], {name: model.score for name, model in models.items()}
    print(f"{cpu()}. auto takes {models['auto'].facts()['precision']}.")
    tweets = prompt_set(plain, "sent140", "zero-shot", {}, True, split_seed=seed)
    seconds = race(tweets, scorers | on_onnx.scorers(folder, plain), _FOR_PEERS, turn=128)
    for peer in list(seconds)[2:]:
        compare("Zero-shot under auto", peer, seconds["auto"], seconds[peer], "an input", None)
    works = {
        "Zero-shot": (tweets, None, 2),
        "3-shot": (prompt_set(plain, "sent140", "few-shot", {}, True, split_seed=seed), 512, None),
        "20-way scoring": (prompt_set(plain, "20news", "zero-shot", {}, True, split_seed=seed), 256, None),
    }
    for work, (prompts, count, target) in works.items():
        seconds = race(prompts, {name: scorers[name] for name in precisions[:2]}, count, turn=256)
        compare(f"{work} under auto", "float32", seconds["auto"], seconds["float32"], "an input", target)
