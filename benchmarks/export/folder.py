"""Write the folder of an export."""

import json
import re
import shutil
import subprocess
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.export.description import described
from benchmarks.export.vectors import test_vectors
from benchmarks.results.model import Model
from reports.store.run import UNRELEASED
from silo_core.errors import InputError, MethodError, first_line
from silo_core.storage.cache import cached_folder

_RUNTIME = {
    "onnxruntime-web@1.31.1": ["ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"],
    "@huggingface/tokenizers@0.2.0": ["tokenizers.min.mjs"],
}
"""The npm packages that run a graph and a tokenizer in a browser, with the files that are needed of each."""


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
