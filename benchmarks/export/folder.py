"""Write the folder of an export, with made-up test vectors by which a port of it is checked. None is a user's."""

import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from base64 import b64encode
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from baselines_fl.models.prompted import PUBLIC_TEXTS
from benchmarks.export.description import described
from benchmarks.results.model import Model
from reports.store.run import UNRELEASED
from silo_core.errors import InputError, MethodError, first_line
from silo_core.metrics import names_in
from silo_core.seeds import generator
from silo_core.storage.cache import cached_folder

_RUNTIME = {
    "onnxruntime-web@1.31.1": ["ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"],
    "@huggingface/tokenizers@0.2.0": ["tokenizers.min.mjs"],
}
"""The npm packages that run a graph and a tokenizer in a browser, with the files that are needed of each."""
_INPUTS, _EXAMPLES = 8, 8


def export(saved: Path, out: Path, *, offline: bool, trust_code: bool) -> None:
    """Write the method that is saved in one folder into another, which is new or empty. It is whole, or not there."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Give --out a new folder.")
    if re.search(rf"/{UNRELEASED}/[^/]+(/parts/[^/]+)*$", saved.resolve().as_posix()):
        raise InputError(f"{saved} is not to be given to others, so it is not exported. Name a folder under models/.")
    model = Model(saved, offline=offline, trust_code=trust_code)
    try:
        content, reader = described(model._fitted, model._stored, model._context)
    except MethodError as error:
        raise InputError(f"{saved.name} cannot be exported: {error}.") from error
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as temporary:
        folder = shutil.copytree(Path(__file__).with_name("templates"), Path(temporary, "export"))
        if reader:
            packages = cached_folder("downloads", _RUNTIME, partial(_fetch, offline))
            shutil.copytree(packages, folder / "runtime", ignore=shutil.ignore_patterns("*.json"))
            reader.write(folder)
        _write_json(content, folder / "model.json")
        _write_json(test_vectors(model, content), folder / "test-vectors.json")
        if out.exists():
            out.rmdir()
        folder.rename(out)


def _write_json(content: Any, file: Path) -> None:
    file.write_text(json.dumps(content, default=lambda array: array.tolist(), allow_nan=False), encoding="utf-8")


def _fetch(offline: bool, folder: Path) -> None:
    """Put the files of `_RUNTIME` into the folder. `npm pack` downloads a package, and runs none of its code."""
    needed = f"An export has files of the npm packages {' and '.join(_RUNTIME)}"
    if not (npm := shutil.which("npm")):
        raise InputError(f"{needed}. Install Node.js, which has the command npm.")
    for package, names in _RUNTIME.items():
        command = [npm, "pack", package, "--ignore-scripts", "--no-update-notifier", *["--offline"] * offline]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if done.returncode:
            reason = "--offline forbids that" if offline else first_line(RuntimeError(done.stderr))
            raise InputError(f"{needed}, and npm cannot download them: {reason}.")
        (packed,) = folder.glob("*.tgz")
        with tarfile.open(packed) as archive:
            for name in names:
                (folder / name).write_bytes(archive.extractfile(f"package/dist/{name}").read())  # type: ignore[union-attr]
        packed.unlink()


def test_vectors(model: Model, description: dict[str, Any]) -> dict[str, Any]:
    """Return some `inputs`, a `history`, and Python's answers `before` and `after` a user has learnt from that."""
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
