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
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import uvicorn
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from fastapi import HTTPException, Request, Response
from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree, iterate_object_tree
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from starlette.types import Receive, Scope, Send

from benchmarks.sites.link.messages import Envelope
from benchmarks.sites.study import CERTIFICATE, SERVER_KEY
from silo_core.errors import InputError, MethodError

_POLL_SECONDS = 0.02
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
        self._nodes = {name: state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public[name], 0) for name in keys}
        self._by_header = {b64encode(key).decode(): self._nodes[name] for name, key in public.items()}
        self._activate, state.activate_node = state.activate_node, self._log_in
        self._waiting: dict[str, Envelope] = {}
        """The message to which each site has yet to reply."""
        self._sent: dict[str, str] = {}
        """The id of that message in the SuperLink, as `_replies` has that of a reply which may still be uploading."""
        self._replies: dict[str, str] = {}
        self._idle: set[int] = set()
        """The nodes that are asking for a message. Their request is held until they leave this set."""
        self._start_run()
        self._serve(folder, host, port)

    def send(self, name: str, envelope: Envelope) -> None:
        """Send a site this message, and again whenever it joins, until it replies."""
        self._withdraw(name)
        self._waiting[name] = envelope

    def receive(self, name: str) -> Envelope | None:
        """Return the site's reply if it has arrived. This also does the sending, so call it often."""
        if not self._state.acknowledge_task_heartbeat(TaskIdentity.task_id):
            raise MethodError("this machine was suspended. Run the same command again")
        is_idle = self._nodes[name] in self._idle
        if name in self._sent and (reply := self._reply(name)):
            self._withdraw(name)
            del self._waiting[name]
            return Envelope.of(reply) or Envelope(kind="stop")
        # A SuperNode asks for a message only after it has replied to the last. So that one, or the reply, was lost.
        if is_idle and name in self._waiting:
            self._withdraw(name)
            self._post(name)
        return None

    def _reply(self, name: str) -> Message | None:
        store = self._state.object_store
        for reply in self._state.get_message_res({self._sent[name]}, TaskIdentity.run_id):
            if reply.has_error():  # Flower's own, for a node that went offline
                self._withdraw(name)
            else:
                self._replies[name] = reply.metadata.message_id
        if name not in self._replies or self._replies[name] not in store:
            return None
        tree = iterate_object_tree(store.get_object_tree(self._replies[name]))
        parts = {part.object_id: store.get(part.object_id) for part in tree}
        return cast(Message, inflate_object_from_contents(self._replies[name], parts)) if all(parts.values()) else None

    def is_online(self, name: str) -> bool:
        """Return whether the site is connected. Flower notices a lost one after about a minute."""
        return self._nodes[name] in self._state.get_nodes(TaskIdentity.run_id)

    def has_fetched(self, name: str) -> bool:
        """Return whether the site has fetched the last message."""
        return name in self._sent and self._sent[name] not in self._state.object_store

    def _post(self, name: str) -> None:
        node, store = self._nodes[name], self._state.object_store
        message = Message(self._waiting[name].content(), node, "query", ttl=_LIFETIME)
        vars(message.metadata)["_message_id"] = message.object_id
        store.preregister(TaskIdentity.run_id, get_object_tree(message))
        for object_id, part in get_all_nested_objects(message).items():
            store.put(object_id, part.deflate())
        self._sent[name] = self._state.store_message_ins(message)
        self._idle.discard(node)

    def _withdraw(self, name: str) -> None:
        if name in self._sent:
            self._state.delete_messages({message_id := self._sent.pop(name)})
            self._state.object_store.delete(message_id)
        if name in self._replies:
            self._state.object_store.delete(self._replies.pop(name))

    def _log_in(self, node: int, heartbeat: float) -> bool:
        """Let a site that has shown its key join at once. Flower would first wait for its last connection to expire."""
        self._state.deactivate_node(node)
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
        # Uvicorn's own configuration of logging would close every handler of this process.
        quiet: dict[str, Any] = {"log_config": None, "log_level": "critical"}
        config = uvicorn.Config(self._gate, interface="asgi3", lifespan="off", ws="none", **quiet, **tls)
        try:
            config.load()
        except OSError as error:
            raise InputError(f"{CERTIFICATE} or {SERVER_KEY} in {folder} cannot be read: {error.strerror}.") from error
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}. If that is no "
                "address of this machine, name one with --listen. If the port is in use, end the program that has it."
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
        if scope["path"].endswith("/pull-messages"):
            await self._hold(Request({**scope, "app": self._app, "state": {}}))
        return await self._app(scope, receive, send)

    async def _hold(self, request: Request) -> None:
        """Return once there is a message for the node that has signed this request, or after `_HELD_SECONDS`."""
        node = self._by_header.get(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""), 0)
        request.state.protobuf_request = PullMessagesRequest(node=Node(node_id=node))
        try:
            authenticate_node(request)
        except HTTPException:  # the SuperLink will refuse it
            return
        self._idle.add(node)
        end = time.monotonic() + _HELD_SECONDS
        while node in self._idle and time.monotonic() < end and not self._server.should_exit:
            await asyncio.sleep(_POLL_SECONDS)
