"""A user's own `prompts.py` or `reports/` in the working folder is never run, and gives no traceback."""

import subprocess
import sys
from pathlib import Path

import pytest

ENTRIES = [["-m", "benchmarks", "list"], ["-m", "silobench", "list"], ["-c", "import silobench; silobench.run"]]


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True)


@pytest.mark.parametrize("file", ["prompts.py", "reports.py", "reports/__init__.py"])
def test_a_module_with_one_of_our_names_is_named_in_one_line_and_not_run(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("open('ran', 'w')")
    for done in (python(*entry) for entry in ENTRIES):
        assert done.returncode == 2 and len(done.stderr.splitlines()) == 1 and str(Path(file)) in done.stderr
    assert subprocess.run([Path(sys.executable).with_name("silobench"), "list"], capture_output=True).returncode == 0
    assert not Path("ran").exists()


def test_plain_folders_with_our_names_do_no_harm():
    for name in ("prompts", "reports"):
        Path(name).mkdir()
    done = python("-c", "import silobench, reports, prompts; silobench.run; print(reports.__file__, prompts.__file__)")
    assert done.returncode == 0 and "None" not in done.stdout
