"""A command's time and peak memory, on Linux. Keep this process small: a child's peak starts at its parent's."""

import os
import subprocess
import sys
import time
from typing import Any


def usage(*arguments: object, **settings: Any) -> tuple[float, float]:
    """Run `python -m benchmarks` with these arguments, and return its seconds and its peak memory in MB."""
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([sys.executable, "-m", "benchmarks", *map(str, arguments)], **quiet | settings)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, arguments))}")
    return time.perf_counter() - start, used.ru_maxrss * 1024 / 1e6


def measured(*arguments: object) -> str:
    """Return `usage` as text."""
    return "{:.1f} s, {:,.0f} MB".format(*usage(*arguments))
