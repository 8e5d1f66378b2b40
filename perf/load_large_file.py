"""Time `data info` on a generated file of Sentiment140's full size: 1.6M rows of 660,000 users.

Run as `python perf/load_large_file.py` on Linux. Each reader is timed with an empty cache, and then again.
"""

import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS, USERS = 1_600_000, 660_000


def generate(path: Path) -> None:
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 7))) for _ in range(30_000)]
    with path.open("w", newline="") as file:
        rows = csv.writer(file, quoting=csv.QUOTE_ALL)
        rows.writerow(["polarity", "id", "day", "query", "user", "text"])
        for number in range(ROWS):
            user = number if number < USERS else int(USERS * draw.random() ** 3)
            text = " ".join(draw.choices(words, k=draw.randint(3, 24)))
            rows.writerow(
                [4 * (number % 2), 1467810369 + number, "Mon Apr 06 22:19:45 PDT 2009", "NO_QUERY", f"user{user}", text]
            )


def measure(arguments: list[str], cache: Path) -> str:
    start, command = time.perf_counter(), [sys.executable, "-m", "benchmarks", "data", "info", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"SILOBENCH_CACHE": str(cache)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        generate(file := Path(folder, "training.csv"))
        for reader, words in {"sent140": ["sent140", "--data", str(file)], "own data": [str(file)]}.items():
            for state in ("first", "cached"):
                print(f"{reader}, {state}: {measure(words, Path(folder, 'cache'))}", flush=True)
