"""MPNet's embeddings of Sent140's test tweets, against sentence-transformers as it comes and ONNX Runtime."""

import sys

import numpy as np
from sentence_transformers import SentenceTransformer

from foundation_models.encoders.encoder import unit
from foundation_models.encoders.text_network import TextNetwork
from foundation_models.hub import obtain
from foundation_models.loading import loaded
from perf.peers import on_onnx
from perf.ratios import agree, compare, planned, timed

MODEL, DEFAULT = "sentence-transformers/all-mpnet-base-v2", "sentence-transformers"

if __name__ == "__main__":
    plan = planned("sent140", "similarity", {}, users=100, split_seed=int(sys.argv[1]) if sys.argv[1:] else 0)
    folder, classes = obtain(MODEL, offline=False), plan.sample.federation.classes
    tweets = plan.sample.federation.test(plan.sample.users)
    descriptions = list(map(plan.methods["similarity"].template.describe, classes))
    plain, auto = (loaded(MODEL, lambda: TextNetwork(folder, 128, "cpu")) for _ in range(2))
    if not auto.try_w8a8():
        auto = plain
    encoders = {
        DEFAULT: SentenceTransformer(str(folder), device="cpu").encode,
        "float32": lambda texts: unit(plain.texts(texts)[0]),
        "auto": lambda texts: unit(auto.texts(texts)[0]),
        **on_onnx.encoders(folder),
    }
    seconds, vectors, made = {}, {}, {}
    for name, encode in encoders.items():
        described = encode(descriptions)
        spent, vectors[name] = timed(lambda encode=encode: encode(tweets.texts))
        seconds[name], made[name] = spent / len(tweets), np.take(classes, (vectors[name] @ described.T).argmax(axis=1))
        agreeing, right = np.mean(made[name] == made[DEFAULT]), np.mean(made[name] == tweets.labels)
        print(
            f"  {name}: {1e3 * seconds[name]:.1f} ms, agrees on {agreeing:.1%} of {len(tweets):,}, accuracy {right:.1%}"
        )
    for name, target in {"float32": 1.3, "auto": 2}.items():
        compare(f"MPNet embeddings in {name}", DEFAULT, seconds[name], seconds[DEFAULT], "a tweet", target)
    agree("largest difference of float32 embeddings", np.abs(vectors["float32"] - vectors[DEFAULT]).max(), 1e-4)
    accuracies = [100 * np.mean(made[name] == tweets.labels) for name in ("auto", DEFAULT)]
    agree("points of accuracy under auto", abs(accuracies[0] - accuracies[1]), 1)
