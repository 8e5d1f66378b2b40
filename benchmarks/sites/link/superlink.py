"""The coordinator's end: Flower's SuperLink, which runs in this process and serves only the SuperNodes' API.

Flower's control API has no login, and shares the SuperNodes' port. Whoever reached it could start a run. So it is not
served, and the one run is created in the SuperLink's state directly.
"""

import asyncio
import io
import logging
import socket
import threading
import time
import zipfile
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import uvicorn
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.main import create_app
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from benchmarks.sites.link.credentials import CERTIFICATE, SERVER_KEY
from benchmarks.sites.link.messages import Envelope
from silo_core.errors import InputError, MethodError

POLL_SECONDS = 0.02
_HELD_SECONDS = 20
"""A SuperNode that finds no message sleeps for 3 s. So its request is held until there is one, for up to so long."""
_LIFETIME = 365 * 86400
_APP = """
[project]
name = "silobench-sites"
version = "1"
[tool.flwr.app]
publisher = "silobench"
components = { serverapp = "none:none", clientapp = "none:none" }
"""
"""Flower needs an app for a run. This one has no code."""


class SuperLink(ExitStack):
    """A SuperLink with TLS, which admits only the sites with these public `keys`. Use it in a `with` block."""

    def __init__(self, folder: Path, keys: Mapping[str, str], host: str, port: int) -> None:
        super().__init__()
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self._app = create_app()
        self._app.state.enable_supernode_auth = True
        self._state = state = self._app.state.linkstate_factory.state()
        public = {name: public_key_to_bytes(cast(Any, load_ssh_public_key(key.encode()))) for name, key in keys.items()}
        self._nodes = {
            name: state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0) for name, key in public.items()
        }
        self._by_header = {b64encode(key): self._nodes[name] for name, key in public.items()}
        self._logins = Counter[int]()
        self._activate, state.activate_node = state.activate_node, self._log_in
        self._waiting: dict[str, Envelope] = {}
        """The message to which each site has yet to reply."""
        self._sent: dict[str, tuple[str, int]] = {}
        """The id of that message in the SuperLink, and the site's number of logins when it was put there."""
        self._replies: dict[str, str] = {}
        self._has_news: set[int] = set()
        self._start_run()
        self._serve(folder, host, port)

    def send(self, name: str, envelope: Envelope) -> None:
        """Send a site this message, and again whenever it joins, until it replies."""
        self._withdraw(name)
        self._waiting[name] = envelope

    def receive(self, name: str) -> Envelope | None:
        """Return the site's reply if it has arrived. This also does the sending, so call it often."""
        state, node = self._state, self._nodes[name]
        if not state.acknowledge_task_heartbeat(TaskIdentity.task_id):
            raise MethodError("this machine was suspended. Run the same command again")
        if name in self._sent and self._sent[name][1] != self._logins[node]:
            self._withdraw(name)
        if name not in self._sent:
            if name in self._waiting and self.is_online(name):
                self._post(name)
            return None
        for reply in state.get_message_res({self._sent[name][0]}, TaskIdentity.run_id):
            if reply.has_error():  # Flower's own, for a node that went offline
                self._withdraw(name)
                return None
            self._replies[name] = reply.metadata.message_id
        if name not in self._replies:
            return None
        tree = state.object_store.get_object_tree(self._replies[name])
        parts = {part.object_id: state.object_store.get(part.object_id) for part in iterate_object_tree(tree)}
        if not all(parts.values()):  # they are still being uploaded
            return None
        envelope = Envelope.of(cast(Message, inflate_object_from_contents(self._replies[name], parts)))
        self._withdraw(name)
        del self._waiting[name]
        return envelope or Envelope(kind="stop")

    def is_online(self, name: str) -> bool:
        """Return whether the site is connected. Flower notices a lost one after about a minute."""
        return self._nodes[name] in self._state.get_nodes(TaskIdentity.run_id)

    def has_fetched(self, name: str) -> bool:
        """Return whether the site has fetched the last message."""
        return name in self._sent and self._sent[name][0] not in self._state.object_store

    def _post(self, name: str) -> None:
        node, store = self._nodes[name], self._state.object_store
        logins, message = self._logins[node], Message(self._waiting[name].content(), node, "query", ttl=_LIFETIME)
        vars(message.metadata)["_message_id"] = message.object_id
        store.preregister(TaskIdentity.run_id, get_object_tree(message))
        for object_id, part in get_all_nested_objects(message).items():
            store.put(object_id, part.deflate())
        self._sent[name] = self._state.store_message_ins(message), logins
        self._has_news.add(node)

    def _withdraw(self, name: str) -> None:
        if name in self._sent:
            self._state.delete_messages({message_id := self._sent.pop(name)[0]})
            self._state.object_store.delete(message_id)
        if name in self._replies:
            self._state.object_store.delete(self._replies.pop(name))

    def _log_in(self, node: int, heartbeat: float) -> bool:
        """Let a site that has shown its key join at once. Flower would first wait for its last connection to expire."""
        self._state.deactivate_node(node)
        self._logins[node] += 1
        return bool(self._activate(node, heartbeat))

    def _start_run(self) -> None:
        with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
            archive.writestr("pyproject.toml", _APP)
        state, app = self._state, self._state.store_fab(Fab("", bundle.getvalue(), {}))
        run = state.create_run(
            "silobench/sites", "1", app, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task = state.get_run_info(run_ids=[run])[0].primary_task_id
        state.claim_task(task)
        state.activate_task(task)
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = task, run, SUPERLINK_NODE_ID

    def _serve(self, folder: Path, host: str, port: int) -> None:
        tls: dict[str, Any] = {"ssl_certfile": folder / CERTIFICATE, "ssl_keyfile": folder / SERVER_KEY}
        config = uvicorn.Config(self._gate, interface="asgi3", lifespan="off", ws="none", log_level="critical", **tls)
        try:
            config.load()
        except OSError as error:
            raise InputError(f"{CERTIFICATE} or {SERVER_KEY} in {folder} cannot be read: {error.strerror}.") from error
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}. If that is no "
                "address of this "
                "machine, name one with --listen. If the port is in use, end the program that has it."
            ) from error
        self._server = uvicorn.Server(config)
        thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        thread.start()
        self.callback(thread.join, 5)
        self.callback(setattr, self._server, "should_exit", True)

    async def _gate(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on to the SuperLink, if it is one that a SuperNode makes."""
        if not (scope["path"] == "/health" or scope["path"].startswith("/v1/fleet/")):
            return await Response("This server starts no runs.", 403)(scope, receive, send)
        node = self._by_header.get(dict(scope["headers"]).get(FLEET_HTTP_PUBLIC_KEY_HEADER.lower().encode(), b""))
        if node and scope["path"].endswith("/pull-messages"):
            logins, end = self._logins[node], time.monotonic() + _HELD_SECONDS
            while node not in self._has_news and time.monotonic() < end and not self._server.should_exit:
                await asyncio.sleep(POLL_SECONDS)
            if logins != self._logins[node]:  # the request of a process that has ended must not take the message
                return await Response(status_code=409)(scope, receive, send)
            self._has_news.discard(node)
        return await self._app(scope, receive, send)
