"""Runs a command that has input. A terminal in raw mode is the only channel that carries bytes both ways."""

import asyncio
import contextlib
import secrets
import shlex
from collections.abc import Awaitable, Callable

from daytona.v0 import AsyncSandbox
from daytona.v0.common.errors import DaytonaError
from daytona.v0.handle.async_pty_handle import AsyncPtyHandle

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe, unsupported
from sandboxmount.kit.providers.commands import framing
from sandboxmount.kit.providers.commands.programs import new_marker
from sandboxmount.kit.providers.commands.quoting import command_line
from sandboxmount.kit.providers.daytona.v0.errors import translated
from sandboxmount.kit.providers.tasks import in_background

_MESSAGE_BYTES = 32 << 10  # The sandbox takes up to 64 KiB.
_CHECK_SECONDS = 30
_QUEUED_MESSAGES = 64
_GREETING_BYTES = 400
# This is typed into the login shell, so it is short. The echo of it must not look like the word that it prints.
_BOOT = 'stty raw -echo -iexten && printf %s%s "$1" "$2" && eval "$(dd bs="$3" count=1 iflag=fullblock 2>/dev/null)"'
# The last pause lets the sandbox send what it has read, before the terminal closes.
_RELAY = """cat | { unframe; exec >&-; cat >/dev/null; } | { frame "$@"; sleep 5; kill $$; }"""


async def start_in_terminal(sandbox: AsyncSandbox, argv: list[str]) -> RemoteProcess:
    marker = new_marker()
    terminal = await _start_script(sandbox, f"set -- {shlex.join([marker, *argv])}{framing.FUNCTIONS}{_RELAY}".encode())
    return framing.Framed(terminal, marker)


async def start_with_terminal(sandbox: AsyncSandbox, argv: list[str]) -> RemoteProcess:
    """The command is given the terminal itself, in its usual mode."""
    return await _start_script(sandbox, f"stty sane; exec {shlex.join(argv)}".encode())


async def _start_script(sandbox: AsyncSandbox, script: bytes) -> "_Terminal":
    ready = secrets.token_hex(12)
    boot = command_line(["sh", "-c", _BOOT, "sh", ready[:12], ready[12:], str(len(script))])
    messages: asyncio.Queue[bytes] = asyncio.Queue(_QUEUED_MESSAGES)

    async def receive(data: bytes) -> None:
        if data:
            await messages.put(data)

    terminal = _Terminal(await _open(sandbox, receive), messages)
    try:
        await terminal.write(f" exec {boot}\n".encode())  # The space keeps it out of most shells' history.
        await terminal.skip_past(ready.encode())
        await terminal.write(script)
    except BaseException:
        in_background(terminal.abandon())
        raise
    return terminal


async def _open(sandbox: AsyncSandbox, receive: Callable[[bytes], Awaitable[None]]) -> AsyncPtyHandle:
    with translated():
        try:
            return await sandbox.process.create_pty_session(f"sandboxmount-{secrets.token_hex(8)}", receive)
        except DaytonaError as error:
            if error.status_code != 404:
                raise
            # A deleted sandbox and a captive portal answer 404 too, but then this fails as an outage.
            await sandbox.process.exec("true", timeout=_CHECK_SECONDS)
            reason = "Daytona answered 404 for /process/pty/create-connect, so the sandbox's daemon may be too old"
            raise unsupported(f"open a terminal, which carries all input on Daytona 0.x: {reason}") from error


class _Terminal(RemoteProcess):
    def __init__(self, handle: AsyncPtyHandle, messages: asyncio.Queue[bytes]) -> None:
        self._handle = handle
        self._messages = messages
        self._ending = asyncio.create_task(self._note_end())

    async def pump(self, emit: Emit) -> int:
        try:
            while data := await self._messages.get():
                await emit(Output("stdout", data))
        finally:
            in_background(self.disconnect())
        if self._handle.exit_code is None:
            raise _closed_early(b"")
        return self._handle.exit_code

    async def write(self, data: bytes) -> None:
        if self._handle.exit_code is not None:
            raise broken_pipe()
        with translated():
            for start in range(0, len(data), _MESSAGE_BYTES):
                await self._handle.send_input(data[start : start + _MESSAGE_BYTES])

    async def close_stdin(self) -> None:
        """A terminal's input has no end."""

    async def read(self, last_words: bytes = b"") -> bytes:
        if data := await self._messages.get():
            return data
        raise _closed_early(last_words)

    async def skip_past(self, word: bytes) -> None:
        seen = b""
        while word not in seen:
            seen = seen[-_GREETING_BYTES:]
            seen += await self.read(seen)

    async def disconnect(self) -> None:
        self._ending.cancel()
        await self._handle.disconnect()

    async def abandon(self) -> None:
        await self.disconnect()
        await self._handle.kill()

    async def _note_end(self) -> None:
        with contextlib.suppress(Exception):
            await self._handle.wait()
        await self._messages.put(b"")


def _closed_early(last_words: bytes) -> SandboxError:
    said = last_words.decode(errors="replace").strip().rpartition("\n")[2]
    return SandboxError(ErrorKind.UNREACHABLE, f"the terminal closed before the program ended {said}")
