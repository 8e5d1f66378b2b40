"""The one place that uses what Flower and Ray call private or deprecated. `pyproject.toml` pins both."""

import logging
import os
import warnings
from unittest.mock import patch

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp


def allow_messages() -> None:
    """A `Message` cannot be built outside Flower's runtime until these three ids are set."""
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1


def simulate(server: ServerApp, client: ClientApp, nodes: int, on_gpu: bool) -> None:
    """Run the app on a Ray of its own that listens on loopback and reports to nobody."""
    # Read at import. Without it Ray takes 127.0.0.1 to mean "my address on the network".
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray
    from flwr.simulation import run_simulation
    from ray._private.node import Node

    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    start = {
        "address": "local",
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "log_to_driver": False,
    }
    resources = {"num_cpus": 1, "num_gpus": float(on_gpu)}
    # Even with the dashboard and usage statistics off, that process asks the cloud's metadata service.
    with patch.object(Node, "start_api_server"), patch.dict(os.environ), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            run_simulation(
                server, client, nodes, backend_config={"init_args": start, "client_resources": resources}
            )  # type: ignore[dict-item]
        finally:
            ray.shutdown()
