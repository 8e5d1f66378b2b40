"""Record a release for the tests of its stored files. From the repository's root:

    git worktree add ../release COMMIT
    python -m tests.promises.record ../release tests/formats/1/COMMIT

The release's own code writes every file and computes every value. Afterwards the weights are removed, absolute paths
are made relative, and the pages and figures, which `report` draws again, are left out.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

VALUES, FILES = "values.json", "files"
RELEASES = sorted(file.parent for file in (Path(__file__).parents[1] / "formats").glob(f"*/*/{VALUES}"))
_LEFT_OUT = shutil.ignore_patterns("report.html", "figures", "tables", "*-files", "README.md", "*.py", ".*")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="A checkout of the release.")
    parser.add_argument("out", type=Path, help="A new folder for the record.")
    arguments = parser.parse_args()
    checkout, out = arguments.checkout.resolve(), arguments.out.resolve()
    if out.exists():
        parser.error(f"{out} exists. The record of a release is never rewritten.")
    sys.path.insert(0, str(checkout))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        os.environ.update(SILOBENCH_CACHE=str(scratch / "cache"), HF_HUB_OFFLINE="1")
        _record(scratch, scratch / "record")
        _check_imports(checkout)
        shutil.copytree(scratch / "record", out)


def _record(scratch, out):
    # These import Silobench, so the checkout must be on the path first.
    from tests.promises import stored_files, weights

    written, restored = scratch / "written", scratch / "restored"
    written.mkdir()
    with chdir(written):
        stored_files.write_all()
    weights.remove_weights(written)
    shutil.copytree(written, out / FILES, ignore=_LEFT_OUT)
    for file in (file for file in out.rglob("*") if file.is_file()):
        if file.suffix in {".json", ".toml"}:
            file.write_bytes(file.read_bytes().replace(os.fsencode(f"{written}{os.sep}"), b""))
        if os.fsencode(scratch) in file.read_bytes():
            raise RuntimeError(f"{file} still holds an absolute path")

    stored_files.restore(out / FILES, restored)
    with chdir(restored):
        _write_json(out / VALUES, {name: read() for name, read in stored_files.READERS.items()})


def _check_imports(checkout):
    """Fail if any module of Silobench came from an installed copy instead of the checkout."""
    packages = {marker.parent.name for marker in checkout.glob("*/py.typed")}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages and not Path(module.__file__).is_relative_to(checkout):
            raise RuntimeError(f"{name} was imported from {module.__file__}, not from {checkout}")


def _write_json(path, parts):
    """Write one line for each entry of each part."""
    blocks = []
    for name, entries in parts.items():
        lines = [f" {json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in entries.items()]
        blocks.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    main()
