"""Made-up inputs with what Python predicts for them, by which a port of an export is checked. None is a user's."""

import io
from base64 import b64encode
from itertools import cycle, islice
from typing import Any

import numpy as np
from PIL import Image

from baselines_fl.models.prompted import PUBLIC_TEXTS
from benchmarks.results.model import Model
from silo_core.metrics.label_sets import names_in
from silo_core.seeds import generator

_INPUTS, _EXAMPLES = 8, 8


def test_vectors(model: Model, description: dict[str, Any]) -> dict[str, Any]:
    """Return some `inputs`, a `history`, and the answers `before` and `after` a user has learnt from that."""
    made, target = _inputs(description, _INPUTS + _EXAMPLES), description["target"]
    inputs, own = made[:_INPUTS], made[_INPUTS:]
    labels: list[Any] = list(islice(cycle(model.classes), _EXAMPLES))
    if target == "number":
        labels = [round(float(value) * 1.1 + number, 3) for number, value in enumerate(model.predict(own))]

    def answers(predictor: Model) -> list[dict[str, Any]]:
        predictions = predictor.predict(inputs)
        if target == "number":
            return [{"prediction": float(value)} for value in predictions]
        rows = zip(predictions, predictor.predict_proba(inputs).astype(float).round(6), strict=True)
        return [
            {"prediction": names_in(one) if target == "multi-label" else one, "probabilities": row} for one, row in rows
        ]

    def written(value: Any) -> Any:
        return b64encode(value).decode() if isinstance(value, bytes) else value

    return {
        "inputs": list(map(written, inputs)),
        "history": [{"input": written(value), "label": label} for value, label in zip(own, labels, strict=True)],
        "before": answers(model),
        "after": answers(model.for_user(own, labels)),
    }


def _inputs(description: dict[str, Any], count: int) -> list[Any]:
    random, texts = generator(0, "test vectors"), list(PUBLIC_TEXTS[:count])
    if description["inputs"] == "text":
        return texts
    if description["inputs"] == "image":
        files = [io.BytesIO() for _ in range(count)]
        for file in files:
            Image.fromarray(random.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(file, "PNG")
        return [file.getvalue() for file in files]
    columns, known = description["columns"], (description["shared"] or {}).get("encoding")
    numbers = random.normal(size=(count, len(columns["names"])))
    if known:
        numbers[:, known["columns"]] = numbers[:, known["columns"]] * known["deviation"] + known["mean"]
    others = [name for name in (columns["text"], columns["context"]) if name]
    rows = [dict(zip(columns["names"], row, strict=True)) for row in numbers.round(2).tolist()]
    rows[0][columns["names"][0]], rows[-1][columns["names"][-1]] = None, "a category"
    return [row | dict.fromkeys(others, text) for row, text in zip(rows, texts, strict=True)]
