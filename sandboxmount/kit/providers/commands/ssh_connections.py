"""Shares a host's connections among commands, through OpenSSH's control sockets.

A connection outlives the ssh that made it, so one idle session holds it open. That session ends with our process,
however that ends, and its own end tells us that the connection has died.
"""

import asyncio
import contextlib
import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.providers.base import RemoteProcess, collect
from sandboxmount.kit.providers.children import Child
from sandboxmount.kit.providers.commands.quoting import command_line
from sandboxmount.kit.providers.tasks import in_daemon_thread

_SESSIONS = 9  # With the idle one, sshd's default MaxSessions.
_PAUSE_AFTER_REFUSAL = 60  # Seconds, while other connections work. Servers ban a client that keeps failing.
_CONNECT_SECONDS = 15  # TCP tries ever more rarely, so a new attempt notices the link's return sooner.
_SLOW_CONNECT_SECONDS = 30  # For the first login, and after one that connected but was not greeted in time.
_SSH_FAILED = 255
# These override the user's config. None of them touches host keys or how the user logs in.
_OPTIONS = (
    *("-a", "-k", "-x", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oRemoteCommand=none"),
    *("-oServerAliveInterval=5", "-oServerAliveCountMax=3"),
)
_TERMINAL = ("-tt", "-enone", "-q")
_NO_PROMPTS = "-oBatchMode=yes"
_LATE_GREETING = "timed out during banner exchange"
_REFUSAL = re.compile(r"Permission denied \(|Host key verification failed|Too many authentication failures")


@dataclass(eq=False)
class _Connection:
    socket: str
    idle_session: Child
    sessions: int = 0


class Connections:
    """Only the first connection may prompt, since nobody is there to answer for a later one."""

    def __init__(self, ssh_command: str, host: str) -> None:
        # With no shell left in between, ending our child ends ssh, even at a prompt.
        self._ssh_command = ssh_command if re.search(r"[;&|(\n]", ssh_command) else f"exec env {ssh_command}"
        self._host = host
        self._may_prompt = True
        self._connect_seconds = _SLOW_CONNECT_SECONDS
        self._connections: list[_Connection] = []
        self._connecting: asyncio.Task[None] | None = None
        self._failed_at = -math.inf
        self._changed = asyncio.Event()

    async def settings(self) -> dict[str, str]:
        """What ssh would use for this host, by lower-case name. This makes no connection."""
        result = await collect(Child(self._argv("none", ["-G"]), stdin=False), None)
        if result.exit_code:
            said = result.stderr.decode(errors="replace")
            raise SandboxError(ErrorKind.INVALID_ARGUMENT, f"ssh cannot be run as it is set up: {said}", field="id")
        return dict(line.partition(" ")[::2] for line in os.fsdecode(result.stdout).splitlines())

    async def launch(self, argv: list[str], stdin: bool, *, terminal: bool = False) -> RemoteProcess:
        def release(_: object) -> None:
            connection.sessions -= 1
            self._changed.set()

        line = f"exec {command_line(argv)}"
        connection = await self.find_room()
        child = self._start_session(connection.socket, line, stdin=stdin, terminal=terminal)
        connection.sessions += 1
        child.exited.add_done_callback(release)  # sshd counts a session until its command ends, read or not.
        return child

    async def find_room(self) -> _Connection:
        """If all are full and the host refuses another, this waits for a session to end."""
        while True:
            self._forget_dead()
            if connection := next((each for each in self._connections if each.sessions < _SESSIONS), None):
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
        try:
            for connection in self._connections:
                connection.idle_session.close()
            exits = [Child(self._argv(each.socket, ["-Oexit"]), stdin=False) for each in self._connections]
            for child in exits:
                await collect(child, None)
        finally:
            for connection in self._connections:
                _remove_socket(connection.socket)

    def _forget_dead(self) -> None:
        for connection in [each for each in self._connections if each.idle_session.exited.done()]:
            connection.idle_session.close()
            _remove_socket(connection.socket)
            self._connections.remove(connection)

    async def _connect(self) -> None:
        socket = os.path.join(tempfile.mkdtemp(prefix="sandboxmount-ssh-", dir="/tmp"), "s")  # It must be short.
        try:
            await self._log_in(socket)
        except BaseException:
            _remove_socket(socket)
            raise
        idle_session = self._start_session(socket, "exec cat", stdin=True)
        idle_session.exited.add_done_callback(lambda _: self._changed.set())
        self._connections.append(_Connection(socket, idle_session))

    async def _log_in(self, socket: str) -> None:
        options = ["-oControlMaster=yes", "-oControlPersist=10", *([] if self._may_prompt else [_NO_PROMPTS])]
        self._may_prompt = False
        # Not a pipe, which a jump host's ssh would keep open. It shares our terminal, where its prompts go.
        with tempfile.TemporaryFile() as stderr:
            login = subprocess.Popen(  # noqa: ASYNC220
                self._argv(socket, options, "true"), stdin=subprocess.DEVNULL, stdout=stderr, stderr=stderr
            )
            try:
                code = await in_daemon_thread(login.wait)
            finally:
                login.terminate()
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 4096))
            said = stderr.read().decode(errors="replace")
        self._connect_seconds = _SLOW_CONNECT_SECONDS if _LATE_GREETING in said else _CONNECT_SECONDS
        if code:
            raise self._failure(code, said)

    def _end_connecting(self, task: asyncio.Task[None]) -> None:
        self._connecting = None
        with contextlib.suppress(asyncio.CancelledError):
            if task.exception():
                self._failed_at = time.monotonic()
        self._changed.set()

    def _start_session(self, socket: str, line: str, *, stdin: bool, terminal: bool = False) -> Child:
        return Child(self._argv(socket, ["-oControlMaster=no", _NO_PROMPTS], line, terminal=terminal), stdin=stdin)

    def _argv(self, socket: str, options: list[str], *line: str, terminal: bool = False) -> list[str]:
        """A shell reads the user's command, as it does GIT_SSH_COMMAND. It sees the rest only as arguments."""
        options = [
            *options,
            *_OPTIONS,
            f"-oConnectTimeout={self._connect_seconds}",
            *(_TERMINAL if terminal else ["-T"]),
        ]
        arguments = [f"-oControlPath={socket}", *options, "--", self._host, *line]
        return ["/bin/sh", "-c", f'{self._ssh_command} "$@"', "sh", *arguments]

    def _failure(self, code: int, said: str) -> SandboxError:
        lines = [line.strip() for line in said.splitlines() if line.strip()] or [f"status {code}"]
        if code != _SSH_FAILED:
            return SandboxError(ErrorKind.FAILED, f"ssh could not run a command on {self._host}: {lines[-1]}")
        if refusal := next((line for line in lines if _REFUSAL.search(line)), None):
            advice = f"see that `ssh {self._host}` logs in with no prompt"
            return SandboxError(ErrorKind.UNAUTHENTICATED, f"{refusal.rstrip('.')}: {advice}")
        return SandboxError(ErrorKind.UNREACHABLE, lines[-1])


def _remove_socket(socket: str) -> None:
    shutil.rmtree(os.path.dirname(socket), ignore_errors=True)
