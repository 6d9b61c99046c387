"""Shares a host's connections among commands, through OpenSSH's control sockets.

A connection outlives the ssh that made it, so one idle session holds it open. That session ends with our process,
however that ends, and its own end tells us that the connection has died.
"""

import asyncio
import contextlib
import math
import os
import time

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Identity
from sandboxmount.kit.providers.base import RemoteProcess
from sandboxmount.kit.providers.commands.quoting import command_line
from sandboxmount.kit.providers.commands.ssh_command import SshCommand
from sandboxmount.kit.providers.commands.ssh_login import Login, Logins
from sandboxmount.kit.providers.commands.ssh_sessions import Session
from sandboxmount.kit.providers.tasks import all_of

_SESSIONS = 9  # With the idle one, sshd's default MaxSessions.
_SHARED_SESSIONS = 6  # The rest are left to the user.
_PAUSE_AFTER_REFUSAL = 60  # Seconds, while other connections work. Servers ban a client that keeps failing.
_BEAT_SECONDS = 5
_SILENCE_SECONDS = 20
_ECHO_BEATS = 'while [ -n "$(timeout 60 head -c 1)" ]; do echo; done'


class _Connection:
    def __init__(self, ssh: SshCommand, login: Login) -> None:
        self.login = login
        self.room = _SESSIONS if login.socket else _SHARED_SESSIONS
        self._ssh = ssh
        # The user's command may override our options, and then no socket is made.
        self._socket = login.socket if login.socket and os.path.exists(login.socket) else None
        # The user's connection may have no keep-alives, and a gateway may never pass on the end of our input.
        needs_beats = not (login.socket and login.has_stderr)
        line = command_line(["sh", "-c", _ECHO_BEATS]) if needs_beats else "cat"
        self._idle = ssh.start_session(login.socket, f"exec {line}", stdin=True)
        self.ended = self._idle.exited
        self._beating = asyncio.create_task(self._beat()) if needs_beats else None

    @property
    def is_dead(self) -> bool:
        """A session that finds no socket logs in by itself, so the idle one can outlive the connection."""
        return self.ended.done() or (self._socket is not None and not os.path.exists(self._socket))

    def drop(self) -> None:
        if self._beating:
            self._beating.cancel()
        self._idle.close()
        self.login.remove_socket()

    async def close(self) -> None:
        try:
            await self._idle.kill()
            if self.login.socket:
                await self._ssh.ask(self.login.socket, "-Oexit")
        finally:
            self.drop()

    async def _beat(self) -> None:
        with contextlib.suppress(OSError, SandboxError):
            while True:
                await self._idle.write(b".")
                if not await asyncio.wait_for(self._idle.read(), _SILENCE_SECONDS):
                    break
                await asyncio.sleep(_BEAT_SECONDS)
        await self._idle.kill()


class Connections:
    """They all lead to the machine that the first one did."""

    def __init__(self, ssh: SshCommand) -> None:
        self._identity: Identity | None = None
        self._ssh = ssh
        self._logins = Logins(ssh)
        self._connections: list[_Connection] = []
        self._connecting: asyncio.Task[None] | None = None
        self._failed_at = -math.inf
        self._changed = asyncio.Event()

    async def launch(self, argv: list[str], stdin: bool, *, terminal: bool = False) -> RemoteProcess:
        def release(_: object) -> None:
            connection.room += 1
            self._changed.set()

        connection = await self.find_room()
        session = Session(self._ssh, connection.login, argv, stdin=stdin, terminal=terminal)
        connection.room -= 1
        session.child.exited.add_done_callback(release)  # sshd counts a session until its command ends, read or not.
        return await session.begun()

    async def find_room(self) -> _Connection:
        """If all are full and the host refuses another, this waits for a session to end."""
        while True:
            self._forget_dead()
            if connection := next((each for each in self._connections if each.room), None):
                return connection
            may_retry = not self._connections or time.monotonic() - self._failed_at > _PAUSE_AFTER_REFUSAL
            if self._connecting is None and may_retry:
                # A caller that gives up leaves this running, so a slow login still helps the next one.
                self._connecting = asyncio.create_task(self._connect())
                self._connecting.add_done_callback(self._end_connecting)
            connecting = self._connecting
            self._changed.clear()
            await self._changed.wait()
            if connecting and connecting.done() and not self._connections:
                connecting.result()

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        await all_of(*(connection.close() for connection in self._connections))

    def _forget_dead(self) -> None:
        for connection in [each for each in self._connections if each.is_dead]:
            connection.drop()
            self._connections.remove(connection)

    async def _connect(self) -> None:
        login = await self._logins.next(may_share=all(each.login.socket for each in self._connections))
        connection = _Connection(self._ssh, login)
        self._identity = self._identity or login.identity
        if not login.identity.is_same_as(self._identity):
            await connection.close()
            message = f"{self._ssh.destination} now leads to another machine or user: mount again to use that one"
            raise SandboxError(ErrorKind.UNAUTHENTICATED, message)
        connection.ended.add_done_callback(lambda _: self._changed.set())
        self._connections.append(connection)

    def _end_connecting(self, task: asyncio.Task[None]) -> None:
        self._connecting = None
        with contextlib.suppress(asyncio.CancelledError):
            if task.exception():
                self._failed_at = time.monotonic()
        self._changed.set()
