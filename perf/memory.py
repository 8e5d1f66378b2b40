"""Peak memory of federated training against the number of rounds and the size of the cohort.

python -m perf.memory [FLAGS OF run sent140]
"""

import sys
import tempfile

from perf.commands import measured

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


def _run(case: str) -> str:
    with tempfile.TemporaryDirectory() as out:
        settings = [f"--set=fedavg.{setting}" for setting in case.split()]
        return measured("run", "sent140", "--methods", "fedavg", "--out", out, *settings, *sys.argv[1:])


if __name__ == "__main__":
    _run("rounds=1")  # reads the data into the cache
    for case in CASES:
        print(f"{case:<40}{_run(case)}", flush=True)
