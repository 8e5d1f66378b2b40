"""Benchmarks of speed and memory. Each is a script: `python -m perf.NAME`."""

import silo_core  # noqa: F401 (switches telemetry off before any peer is imported)
