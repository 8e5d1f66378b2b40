"""A site's end: Flower's SuperNode, as a child process in Flower's isolation mode `process`.

In that mode a SuperNode starts no app, and only holds messages for a program that fetches them. This is that program.
It reads each message as data, and never unpacks or imports the app that the server names.
"""

import email.utils
import logging
import os
import secrets
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE, SubStatus
from flwr.proto import runtime_pb2 as requests
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as objects
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import push_message, push_task_output

from benchmarks.sites.link.messages import Envelope
from benchmarks.sites.study import AUTHORITY, NODE_KEY, read_node_key
from silo_core.errors import InputError, MethodError, first_line
from silo_core.runtime.environment import NO_TELEMETRY
from silo_core.runtime.progress import notice
from silo_core.storage.cache import scratch
from silo_core.storage.files import write_text

LOG = "supernode.log"
_POLL_SECONDS = 0.05
_PROGRAM = """
import os, threading, traceback
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
try:
    from flwr.supernode.cli import flower_supernode
    flower_supernode()
except BaseException:
    traceback.print_exc()
os._exit(1)
"""
"""The command `flower-supernode`. It ends when its standard input does, and so with `join`, even if that is killed.
It also ends when it has lost the server, where Flower's own would linger."""
_HOST_MISMATCHES, _OUT_OF_DATE = (62, 64), (9, 10)  # OpenSSL's X509_V_ERR codes
_FAILED_STARTS = 3


class SuperNode(ExitStack):
    """The connection of the site in `folder`. It connects when it is first used, and again whenever that is lost."""

    def __init__(self, folder: Path, address: str, wait: float) -> None:
        super().__init__()
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self._folder, self._address, self._wait, self._key = folder, address, wait, read_node_key(folder)
        self._running, self._of_message = self.enter_context(ExitStack()), self.enter_context(ExitStack())
        self._process: subprocess.Popen[bytes] | None = None
        self._unanswered: tuple[Message, RuntimeHttpClient] | None = None
        self._starts = 0
        """How often the SuperNode was started since it last answered."""

    @property
    def owes_a_reply(self) -> bool:
        """Whether the coordinator waits for the reply to a message that has arrived."""
        return self._unanswered is not None

    def receive(self, seconds: float | None = None) -> Envelope | None:
        """Wait for the coordinator's next message. With `seconds`, return None after so long, or once it is gone."""
        end = time.monotonic() + (seconds or float("inf"))
        while time.monotonic() < end:
            if self._process is None or self._process.poll() is not None:
                if seconds:
                    break
                self._connect()
            with suppress(httpx.HTTPError, objects.ObjectPullError):  # the SuperNode is starting or ending
                if message := self._fetch():
                    if envelope := Envelope.of(message):
                        return envelope
                    notice("Refused a message that is no part of this study. Nothing was run.")
                    self._reply(Error(0, "This site runs only its own study."))
            time.sleep(_POLL_SECONDS)
        return None

    def reply(self, envelope: Envelope) -> None:
        """Reply to the last message. If the connection is lost, the coordinator will ask again."""
        self._reply(envelope.content())

    def _reply(self, content: RecordDict | Error) -> None:
        assert self._unanswered
        (message, client), self._unanswered = self._unanswered, None
        context = Context(TaskIdentity.run_id, TaskIdentity.node_id, {}, RecordDict(), {})
        with self._of_message, suppress(httpx.HTTPError, objects.ObjectPushError):
            push_message(client, Message(content, reply_to=message), context)
            push_task_output(client, None, SubStatus.COMPLETED, "")

    def _fetch(self) -> Message | None:
        """Return the message that the SuperNode holds, if it has one."""
        task = self._tasks.AcquireTask(requests.AcquireTaskRequest(supported_task_types=list(TaskType)))
        self._starts = 0
        if not task.token:
            return None
        self._of_message.close()
        client = self._of_message.enter_context(self._client(RuntimeTokenHttpInterceptor(task.token)))
        given = client.PullTaskInput(requests.PullTaskInputRequest())
        run, node = given.run.run_id, Node(node_id=given.context.node_id)
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = given.task_id, run, node.node_id

        def beat() -> bool:
            with suppress(httpx.HTTPError):
                client.SendTaskHeartbeat(requests.SendTaskHeartbeatRequest())
            return True

        (heartbeat := HeartbeatSender(beat)).start()  # the reply may take hours to compute
        self._of_message.callback(heartbeat.stop)
        while not (trees := client.PullMessages(requests.PullAppMessagesRequest()).message_object_trees):
            time.sleep(_POLL_SECONDS)
        message = objects.pull_and_inflate_object_from_tree(
            trees[0],
            calls.make_pull_object_fn_protobuf(client.PullObject, node, run),
            calls.make_confirm_message_received_fn_protobuf(client.ConfirmMessageReceived, node, run),
            return_type=Message,
            initial_backoff=_POLL_SECONDS,
        )
        vars(message.metadata)["_message_id"] = trees[0].object_id
        self._unanswered = message, client
        return message

    def _client(self, login: RuntimeTokenHttpInterceptor | SuperExecAuthHttpInterceptor) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(f"127.0.0.1:{self._port}", True, None, [login])

    def _connect(self) -> None:
        """Wait until the coordinator admits this site, and start a SuperNode."""
        self._running.close()
        if (starts := self._starts + 1) > _FAILED_STARTS:
            raise MethodError(f"Flower's SuperNode does not start. {self._folder / LOG} says why")
        end, told = time.monotonic() + self._wait, None
        while problem := self._problem():
            if time.monotonic() > end:
                raise MethodError(f"{problem} Gave up after {self._wait:g} s. The same command resumes the study")
            if problem != told:
                notice(f"{(told := problem)} Trying again, for up to {self._wait:g} s.")
            time.sleep(1)
        notice(f"Connected to the coordinator at {self._address}.")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        # With this secret, no other account of this machine can take the SuperNode's messages.
        home, secret = self._running.enter_context(scratch()), secrets.token_hex()
        write_text(home / "secret", secret)
        flags = {
            "--superlink": self._address,
            "--root-certificates": self._folder / AUTHORITY,
            "--auth-supernode-private-key": self._folder / NODE_KEY,
            "--isolation": "process",
            "--superexec-auth-secret-file": home / "secret",
            "--host": "127.0.0.1",
            "--port": self._port,
            "--max-retries": 1,
        }
        command = [sys.executable, "-P", "-c", _PROGRAM, *(f"{flag}={value}" for flag, value in flags.items())]
        log = self._running.enter_context((self._folder / LOG).open("ab"))
        variables = os.environ | NO_TELEMETRY | {"FLWR_HOME": str(home)}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables)
        self._process, self._starts = self._running.enter_context(process), starts
        methods = frozenset({"/flwr.proto.Runtime/AcquireTask"})
        login = SuperExecAuthHttpInterceptor(master_secret=secret.encode(), protected_methods=methods)
        self._tasks = self._running.enter_context(self._client(login))

    def _problem(self) -> str | None:
        """Log in once. Return why the coordinator cannot be reached yet, or raise `InputError` if waiting is no use."""
        address, authority, key = self._address, self._folder / AUTHORITY, self._key
        try:
            trusted = ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise InputError(f"{authority} is missing or damaged. Copy the site's folder again.") from error
        try:
            _check_clock(httpx.get(f"https://{address}/health", verify=trusted).headers["date"])
            login = NodeAuthHttpInterceptor(key, key.public_key())
            with FleetHttpClient.from_server_address(address, False, authority.read_bytes(), [login]) as fleet:
                own = public_key_to_bytes(key.public_key())
                request = ActivateNodeRequest(public_key=own, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL)
                fleet.DeactivateNode(DeactivateNodeRequest(node_id=fleet.ActivateNode(request).node_id))
        except httpx.HTTPStatusError as error:
            raise InputError(
                f"The coordinator at {address} does not accept the key {self._folder / NODE_KEY}. Copy this site's "
                "folder from the coordinator again."
            ) from error
        except httpx.TransportError as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, ssl.SSLError | socket.gaierror):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise InputError(_about_the_certificate(cause, address)) from error
            if isinstance(cause, socket.gaierror):
                return f"The host of the address {address} is not known. Check its spelling."
            if isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
                raise InputError(f"{address} has no TLS, so it is no coordinator. Check the address.") from error
            return (
                f"Nothing answers at {address} ({first_line(error)}): `sites run` is not running there, the address is "
                "wrong, or a firewall blocks it."
            )
        return None


def _check_clock(server_time: str) -> None:
    """Refuse a clock with which Flower would reject this site's key. The server's time is rounded down."""
    lead = time.time() - email.utils.parsedate_to_datetime(server_time).timestamp() - 1
    if not -TIMESTAMP_TOLERANCE < lead < SYSTEM_TIME_TOLERANCE - 1:
        raise InputError(
            f"This machine's clock is about {abs(lead):,.0f} s {'ahead of' if lead > 0 else 'behind'} the "
            f"coordinator's. Flower allows {SYSTEM_TIME_TOLERANCE} s ahead and {TIMESTAMP_TOLERANCE} s behind. Set "
            "both clocks from the network."
        )


def _about_the_certificate(error: ssl.SSLCertVerificationError, address: str) -> str:
    if error.verify_code in _HOST_MISMATCHES:
        return f"The study's certificate is not for the host of {address}. Use the host that `sites init` was given."
    if error.verify_code in _OUT_OF_DATE:
        return "The study's certificate is not valid today. This machine's clock is wrong, or the study is a year old."
    advice = "Check the address, and that both folders are of one `sites init`."
    return f"The server at {address} is not the coordinator of this study. {advice}"
