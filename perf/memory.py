"""Peak memory of federated training against the number of rounds and the size of the cohort.

python perf/memory.py [FLAGS OF run sent140]
"""

import os
import subprocess
import sys
import tempfile

CASES = [
    "rounds=100",
    "rounds=1000",
    "rounds=100 cohort=3 epsilon=8",
    "rounds=1000 cohort=3 epsilon=8",
    "rounds=2 cohort=10 clip=1",
    "rounds=2 cohort=1000 clip=1",
    "rounds=2 cohort=10 strategy=median",
    "rounds=2 cohort=200 strategy=median",
]


def peak_megabytes(case: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "benchmarks", "run", "sent140", "--methods", "fedavg", "--out", out]
        command += [f"--set=fedavg.{setting}" for setting in case.split()] + sys.argv[1:]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    peak_megabytes("rounds=1")  # reads the data into the cache
    for case in CASES:
        print(f"{case:<40}{peak_megabytes(case):8.0f} MB", flush=True)
