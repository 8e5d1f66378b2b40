"""The apps that `flwr run` starts. The ServerApp is a whole run, whose federated methods train on Flower's nodes."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from baselines_fl.client.trainer import app as client
from baselines_fl.engines import FLOWER_GRID
from benchmarks.config.settings import resolve
from benchmarks.runner.plan import plan
from benchmarks.runner.settling import run_all
from reports.render import plain
from silo_core.errors import InputError, MethodError
from silo_core.runtime import ray_session

__all__ = ["client", "server"]

server = ServerApp()

# Flower's simulation imports this module and then starts a Ray of its own, which must stay on loopback as ours does.
_for_this_process = ExitStack()
if Path(sys.argv[0]).stem == "flwr-simulation":
    _for_this_process.enter_context(ray_session.confined(ray_session.cluster_address(None)))


@server.main()
def _main(grid: Grid, context: Context) -> None:
    """Run the TOML file that Flower's run config names, with the federated methods on Flower's grid."""
    config, out = (Path(str(context.run_config.get(name, ""))).expanduser() for name in ("config", "out"))
    # Flower starts the app in a folder of its own.
    if not (config.is_absolute() and out.is_absolute()):
        raise InputError("""Give both as full paths: --run-config "config='/.../FILE.toml' out='/.../DIR'".""")
    settings = resolve(None, config=config)
    FLOWER_GRID.set(grid)
    planned = plan(settings, out, offline=False, allow_remote=False)
    comparison = run_all([replace(planned, engine="flower", ray_address=None)], use_cache=True)
    run = comparison.runs[0]
    print(f"{plain.text(comparison)}\n\nReport: {run.folder / 'report.html'}")
    if run.failures:
        raise MethodError(f"{' and '.join(run.failures)} failed")
