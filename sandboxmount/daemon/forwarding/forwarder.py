"""Connects each client of a local port to its port in the sandbox."""

import errno
import math
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import trio

from sandboxmount import kit
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control.protocol import Message
from sandboxmount.daemon.forwarding.connection import carry, reset_unless_finished
from sandboxmount.daemon.forwarding.listeners import Survey, survey
from sandboxmount.daemon.forwarding.peers import owner_of
from sandboxmount.daemon.forwarding.ports import MOST_CONNECTIONS, Ports, pairs_of

_USE_SECONDS = 0.5
_HANDLE_SECONDS = 5


@dataclass(eq=False, repr=False)
class Forwarder:
    """`new_handle` raises `Failure` rather than wake a stopped sandbox. `note_use` keeps the mount awake."""

    _ports: Ports
    _new_handle: Callable[[], Awaitable[kit.Sandbox]]
    _note_use: Callable[[], None]
    _report: Callable[[Message], Awaitable[None]]
    _listening: set[int] | None = None  # In the sandbox, once that has been checked.
    _sandbox: kit.Sandbox | None = None
    _handle_expires_at: float = -math.inf
    _connections: int = 0
    _problems: dict[int, str] = field(default_factory=dict)  # The last reported for each port, until a client connects.

    async def check(self) -> None:
        """Raises `Failure` if these ports cannot be forwarded. Unless it has passed, each connection tries it."""
        found = await survey(await self._handle())
        _check_can_forward(found, self._ports)
        self._listening = {each.port for each in found.listeners}

    async def announce(self) -> None:
        for pair in pairs_of(self._ports):
            await self._report({"forwarding": pair})
        for port in sorted({*self._ports.values()} - (self._listening or set())):
            await self._warn(port, _no_listener(port))

    async def run(self) -> None:
        """Go on until cancelled."""
        async with trio.open_nursery() as nursery:
            for listening, port in self._ports.items():
                listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
                nursery.start_soon(trio.serve_listeners, partial(self._serve, port), [listener])
            while True:
                await trio.sleep(_USE_SECONDS)
                if self._connections:
                    self._note_use()

    async def _serve(self, port: int, client: trio.SocketStream) -> None:
        try:
            with reset_unless_finished(client):
                _check_owner(client)  # First, so that another user can neither wake the sandbox nor use up the limit.
                await self._connect(port, client)
        except* trio.BrokenResourceError:
            pass  # The client has left, and the server has been told by a reset.
        except* (kit.SandboxError, Failure) as errors:
            if problem := _describe(port, errors):
                await self._warn(port, problem)

    async def _connect(self, port: int, client: trio.SocketStream) -> None:
        self._connections += 1
        self._note_use()
        try:
            if self._connections > MOST_CONNECTIONS:
                raise Failure(f"{MOST_CONNECTIONS} connections are open, which is the limit")
            if self._listening is None:
                await self.check()
            async with (await self._handle()).connect(port) as server:
                self._problems.pop(port, None)
                await carry(client, server)
        finally:
            self._connections -= 1

    async def _handle(self) -> kit.Sandbox:
        """Getting one can cost a round trip, so a burst of connections shares it."""
        if self._sandbox is None or trio.current_time() >= self._handle_expires_at:
            self._sandbox = await self._new_handle()
            self._handle_expires_at = trio.current_time() + _HANDLE_SECONDS
        return self._sandbox

    async def _warn(self, port: int, problem: str) -> None:
        if self._problems.get(port) != problem:
            self._problems[port] = problem
            await self._report({"warning": problem})


def _check_can_forward(found: Survey, sockets: Ports) -> None:
    if not found.has_python:
        raise Failure("forwarding needs python3 in the sandbox")
    ours = {(each.getsockname()[1], os.fstat(each.fileno()).st_ino) for each in sockets}
    for port, _, inode in found.listeners:
        if (port, inode) in ours and port in sockets.values():
            message = f"the sandbox shares this machine's network, so its port {port} is already here"
            raise Failure(message, ExitCode.USAGE)


def _check_owner(client: trio.SocketStream) -> None:
    try:
        peer = client.socket.getpeername()
    except OSError as error:
        raise trio.BrokenResourceError from error
    try:
        owner = owner_of(peer, client.socket.getsockname())
    except OSError as error:
        raise Failure(f"the kernel does not say whose a connection is: {error.strerror}") from error
    if owner is None:
        raise Failure("refused a connection whose user is unknown, as when it is closed at once")
    if owner not in (os.geteuid(), 0):
        raise Failure(f"refused a connection of user {owner}, since only you and root may connect")


def _no_listener(port: int) -> str:
    return f"nothing is listening on localhost:{port} in the sandbox"


def _describe(port: int, error: Exception) -> str | None:
    """None for what is the server's own business."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, kit.SandboxError):
        return f"cannot forward port {port}: {error}"
    if error.errno == errno.ECONNREFUSED and error.kind is kit.ErrorKind.FAILED:
        return _no_listener(port)
    if error.errno == errno.ECONNRESET and error.kind is kit.ErrorKind.FAILED:
        return None
    return f"cannot forward port {port}: {error.message}"
