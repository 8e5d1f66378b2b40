"""Run folders with made-up predictions, written by the real writer."""

import numpy as np
import pandas as pd

from reports.statistics.scores import Estimate
from reports.store import run_folder
from reports.store.results import CurvePoint, DataFacts, MethodResult, Results
from silo_core.metrics import METRICS
from silo_core.outcome import user_costs

KINDS = [("user-majority", "local"), ("fedavg", "federated"), ("few-shot", "local"), ("few-shot", "pooled")]
KINDS += [("fedavg", "federated-dp")]


def write(folder, methods, users, each=5, *, classes=("no", "yes"), seed=0, demo=False, metric="accuracy", prefix="id"):
    """`methods` maps a name to (method, privacy, the chance of a right answer: for all, or for each example)."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    names = np.array([f"{prefix}{number:05}" for number in range(users)])
    owners, labels = np.repeat(names, each), fixed.integers(len(classes), size=users * each)
    base = pd.DataFrame({"user": owners, "example": [f"{user}#{n % each}" for n, user in enumerate(owners)]})
    base["label"] = np.array(classes)[labels]
    sizes = fixed.geometric(0.1, users)
    table = pd.DataFrame({"user": names, "examples": sizes + each, "train_examples": sizes, "test_examples": each})
    table["label_entropy"] = fixed.random(users)
    counts = {"users": users, "scored_users": users, "train_examples": int(sizes.sum()), "test_examples": len(base)}
    data = DataFacts(source="made up", demo=demo, fingerprint=f"f{users}-{each}", **counts)
    results = Results(task="made-up", seed=seed, metric=metric, classes=list(classes), data=data)
    with run_folder.writing(folder, results, table) as writer:
        frames = []
        for name, (_, _, chance) in methods.items():
            right = random.random(len(base)) < chance
            guesses = np.where(right, labels, (labels + random.integers(1, len(classes), len(base))) % len(classes))
            frames.append(base.assign(method=name, prediction=np.array(classes)[guesses], score=right.astype(float)))
        for number, (rows, estimate) in enumerate(zip(frames, Estimate.of_each(frames, METRICS[metric]), strict=True)):
            name = rows["method"][0]
            result, costs = _result(name, *methods[name][:2], estimate, 1 + number, users)
            writer.add(result, rows, costs)
        return writer.finish(list(methods))


def _result(name, method, privacy, estimate, size, users):
    model, more = 1e8 * size, {"options": {}}
    costs = user_costs(users)
    if method == "few-shot":
        same = dict.fromkeys(["download_bytes", "storage_bytes", "memory_bytes", "shared_bytes"], model)
        costs = user_costs(users, **same, inference_flops=1e11 * size)
        more = {"options": {"model": "a/prompted", "shots": 3, "demos": "own" if privacy == "local" else "pooled"}}
        more["details"] = {"parameters": model / 4}
    if method == "fedavg":
        same = dict.fromkeys(["download_bytes", "upload_bytes", "storage_bytes", "memory_bytes"], model / 100)
        costs = user_costs(users, **same, training_flops=1e9 * size, inference_flops=1e7)
        curve = [CurvePoint(round=10 * n, score=estimate.score.value * (1 - 0.5**n / 2)) for n in range(8)]
        more = {"options": {"model": "lstm"}, "curve": curve, "epsilon": 2.0 if privacy == "federated-dp" else None}
    means = {cost: float(np.mean(paid)) for cost, paid in costs.items()}
    result = MethodResult(
        name=name, method=method, privacy=privacy, seconds=1, costs=means, **estimate.figures(), **more
    )
    return result, costs


def many(count):
    """So many methods of every kind."""
    return {f"{KINDS[n % 5][0]}-{n}": (*KINDS[n % 5], 0.55 + 0.02 * n) for n in range(1, count + 1)}
