"""The one place that uses what Flower and Ray call private or deprecated. `pyproject.toml` pins both."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from silo_core.errors import MethodError


def allow_messages() -> None:
    """A `Message` cannot be built outside Flower's runtime until these three ids are set."""
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1


def simulate(server: ServerApp, client: ClientApp, nodes: int, on_gpu: bool) -> None:
    """Run the app on a Ray of its own."""
    start = {"address": "local", "_node_ip_address": "127.0.0.1", "include_dashboard": False, "log_to_driver": False}
    backend: Any = {"init_args": start, "client_resources": {"num_cpus": 1, "num_gpus": float(on_gpu)}}
    with _ray_on_loopback(), _leaving_no_process(), warnings.catch_warnings():
        from flwr.simulation import run_simulation

        warnings.simplefilter("ignore", FutureWarning)
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        run_simulation(server, client, nodes, backend_config=backend)


@contextmanager
def _ray_on_loopback() -> Iterator[None]:
    # Without this switch Ray takes 127.0.0.1 to mean "my address on the network", and looks that up by
    # connecting outwards. Its processes read it at import, which in this one may lie in the past.
    with patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):
        import ray
        from ray._private import node, ray_constants

        if ray.is_initialized():
            raise MethodError("Ray is already running in this process, and Flower would end it. Call ray.shutdown()")
        # Even with the dashboard and usage statistics off, that server asks the cloud's metadata service.
        with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False), patch.object(node.Node, "start_api_server"):
            yield


@contextmanager
def _leaving_no_process() -> Iterator[None]:
    """Ray's shutdown leaves its workers to notice by themselves that they are orphans."""
    import psutil
    import ray

    others, shutdown = set(psutil.Process().children(recursive=True)), ray.shutdown

    def shut_down_all() -> None:
        started = set(psutil.Process().children(recursive=True)) - others
        shutdown()
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(started, timeout=5)

    with patch.object(ray, "shutdown", shut_down_all):
        try:
            yield
        finally:
            shut_down_all()
