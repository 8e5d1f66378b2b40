"""`python -m benchmarks`."""

import sys

import silo_core  # noqa: F401  First, since it checks that the other packages are ours.

# isort: split
from benchmarks.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
