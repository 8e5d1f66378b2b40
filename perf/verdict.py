"""The time from an empty cache to a verdict, against `run` and `decide` together at another commit.

python -m perf.verdict COMMIT [TASK ...]. The runs are kept in runs/perf-verdict.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from perf.commands import usage

OUT = Path("runs/perf-verdict").resolve()


def _timed(source: Path, name: str, *commands: list[object]) -> float:
    with tempfile.TemporaryDirectory() as cache, (OUT / f"{name}.txt").open("w") as printed:
        variables = os.environ | {"SILOBENCH_CACHE": cache, "PYTHONPATH": str(source)}
        used = [usage(*command, cwd=source, env=variables, stdout=printed) for command in commands]
    parts = [
        f"{command[0]} {seconds:.0f} s, {memory:,.0f} MB"
        for command, (seconds, memory) in zip(commands, used, strict=True)
    ]
    print(f"  {name}: {'; '.join(parts)}", flush=True)
    return sum(seconds for seconds, _ in used)


if __name__ == "__main__":
    commit, *tasks = sys.argv[1:]
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    subprocess.run([sys.executable, "-c", "from perf.ratios import cpu; print(cpu())"], check=True)
    with tempfile.TemporaryDirectory() as other:
        subprocess.run(["git", "archive", commit, "--output", f"{other}/source.tar"], check=True)
        shutil.unpack_archive(f"{other}/source.tar", other)
        for task in tasks or ["sent140", "20news"]:
            now, then = _timed(Path.cwd(), task, ["run", task, "--out", OUT / task]), OUT / f"{task}-then"
            before = _timed(Path(other), then.name, ["run", task, "--out", then], ["decide", then])
            print(f"{task}: {before / now:.2f} times as fast as at {commit}", flush=True)
