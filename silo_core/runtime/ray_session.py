"""Start a private Ray instance on loopback, or join a user's cluster. Only this module uses Ray's private API."""

import importlib.util
import logging
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

from silo_core.answers import is_count
from silo_core.context import Context
from silo_core.errors import InputError, MethodError, first_line
from silo_core.runtime.environment import NO_TELEMETRY, cache_root, patched

_CONNECT_SECONDS = 5


def require_ray() -> None:
    """Raise `InputError` unless the `ray` extra is installed, with the remedy that works on this platform."""
    if importlib.util.find_spec("ray") and importlib.util.find_spec("psutil"):
        return
    if sys.platform == "win32" and sys.version_info >= (3, 13):
        raise InputError(
            "--engine ray needs Ray, which Flower installs on Windows only up to Python 3.12. Leave --engine out, "
            "which gives the same results, or install Silobench with Python 3.12 or under WSL."
        )
    raise InputError('--engine ray needs Ray and psutil. In the project\'s folder, run: pip install ".[ray]"')


def cluster_address(named: str | None) -> str | None:
    """Return the address of the Ray cluster to join, from `named` or `$RAY_ADDRESS`; None to start a private Ray.

    The connection is tested here, because Ray itself would retry an unreachable address for minutes.
    """
    address = named or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        return None
    if address == "auto":
        from ray._private.utils import read_ray_address

        if not (address := read_ray_address()):
            raise InputError("No Ray cluster was started on this machine. Give --ray-address HOST:PORT.")
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not is_count(port) or not 0 < int(port) < 2**16:
        raise InputError(f"--ray-address {address!r} is not the HOST:PORT that `ray start --head` prints.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {first_line(error)}.") from error
    return address


def unreadable(error: FileNotFoundError) -> str:
    """Return the message for a file that a worker on another node could not find."""
    return f"a node cannot read {error.filename}. Every node needs the cache and the models under the same paths"


def needs(context: Context) -> dict[str, float]:
    """Return the Ray resources that one worker needs: a CPU core, and a GPU if the run uses CUDA."""
    return {"num_cpus": 1, "num_gpus": float(context.device.startswith("cuda"))}


@contextmanager
def joined(context: Context) -> Iterator[int]:
    """Start or join Ray for the block, and yield how many workers fit. Every process started here ends with it."""
    address = context.ray_address
    with confined(address):
        import ray

        if ray.is_initialized():
            raise MethodError("Ray is already running in this process, and the run would end it. Call ray.shutdown()")
        paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
        variables = {**NO_TELEMETRY, "PYTHONPATH": paths, "SILOBENCH_CACHE": str(cache_root())}
        new_instance = {"address": "local", "_node_ip_address": "127.0.0.1", "include_dashboard": False}
        with _leaving_no_process(), warnings.catch_warnings(action="ignore", category=FutureWarning):
            ray.init(
                **({"address": address} if address else new_instance),
                runtime_env={"env_vars": variables},
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
            kind = "GPU" if needs(context)["num_gpus"] else "CPU"
            if not (workers := int(ray.cluster_resources().get(kind, 0))):
                raise MethodError(f"Ray has no {kind} for a worker")
            yield workers


@contextmanager
def confined(address: str | None) -> Iterator[None]:
    """Keep Ray on the loopback interface inside the block, unless `address` is a cluster on another machine."""
    if address is not None and not _is_loopback(address):
        yield
        return
    # Without this variable Ray takes 127.0.0.1 to mean "my address on the network", and finds that by connecting
    # outwards. New processes read it when they import Ray. This one may have done so already, hence the constant.
    environment = dict(os.environ)
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        from ray._private import node, ray_constants

        # Even with the dashboard and usage statistics off, Ray's API server queries the cloud's metadata service.
        no_api_server = patched(node.Node, "start_api_server", lambda *args, **kwargs: None)
        with patched(ray_constants, "ENABLE_RAY_CLUSTER", False), no_api_server:
            yield
    finally:
        os.environ.clear()  # this also undoes what Ray itself has set
        os.environ.update(environment)


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    with suppress(ValueError):
        return host == "localhost" or ip_address(host).is_loopback
    return False


@contextmanager
def _leaving_no_process() -> Iterator[None]:
    """End Ray's processes when it shuts down. Its own shutdown leaves workers running until they notice."""
    import psutil
    import ray

    earlier_children = set(psutil.Process().children(recursive=True))
    shutdown = ray.shutdown

    def shut_down_all() -> None:
        started = set(psutil.Process().children(recursive=True)) - earlier_children
        try:
            shutdown()
        finally:
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=5)

    try:
        with patched(ray, "shutdown", shut_down_all):
            yield
    finally:
        shut_down_all()
