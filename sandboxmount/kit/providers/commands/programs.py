"""Runs a program through a launcher, such as ssh, with exact output and its true exit status.

A launcher mixes its own messages and exit statuses with the program's, and a login script may print too.
So a shell in the sandbox puts a random marker before the program's output and another after it.
"""

import asyncio
import contextlib
import re
import secrets
from collections.abc import Awaitable, Callable

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import Emit, RemoteProcess, collect, unsupported
from sandboxmount.kit.providers.replies import malformed

Launch = Callable[[list[str], bool], Awaitable[RemoteProcess]]
"""Starts a command in the sandbox, with input if the second argument is true. It need not wait for the start."""

AWAIT_EOF = "SANDBOXMOUNT_AWAIT_EOF"
"""A launcher sets this variable if it can lose the output of a command that exits with input unread."""

_DIGITS = 10
_MOST_NOISE = 1 << 20
_COMPLAINT_BYTES = 400
_NO_SHELL = (126, 127)
_KILLED = 137
# The first marker is followed by a process group, and the second by the exit status.
# A marker's first byte is not in the arguments, since a program may print those from /proc.
# The subshell keeps the shell's own report of a signal out of the program's stderr.
_SCRIPT = """
printf '\\037%s%010d' "$1" $$; printf '\\037%s%010d' "$1" $$ >&2
exec 3>&2 2>/dev/null
(
exec 2>&3 3>&-; unset SANDBOXMOUNT_AWAIT_EOF
[ -z "$2" ] || cd -P "$2" || exit 127
shift 3
case $1 in */*) [ -f "$1" ] && [ -x "$1" ] || { printf '%s: cannot be run\\n' "$1" >&2; exit 127; }; esac
exec "$@"
)
set -- "$1" $? "$3"
[ -z "$3" ] || printf '\\037%s%010d' "$1" "$2"
printf '\\037%s%010d' "$1" "$2" >&3
[ -z "$SANDBOXMOUNT_AWAIT_EOF" ] || cat >/dev/null || :
"""
_KILL_SCRIPT = 'kill -KILL "-$1" || kill -KILL "$1"'


async def start_program(launch: Launch, argv: list[str], cwd: str | None = None, *, stdin: bool) -> RemoteProcess:
    marker = new_marker()
    # Looking for a marker can hold a few bytes back, which a program that is answering its input cannot afford.
    ends_stdout = not stdin
    launched = await launch(["sh", "-c", _SCRIPT, "sh", marker[1:], cwd or "", "1" * ends_stdout, *argv], stdin)
    return _Program(launch, launched, marker.encode(), ends_stdout)


def new_marker() -> str:
    """Its first byte is not repeated in it."""
    return f"\x1f{secrets.token_hex(12)}"


def marker_start(data: bytes, marker: bytes) -> int:
    """Where the first marker begins, even one that the end cuts short. With none, the data's length."""
    if (start := data.find(marker)) >= 0:
        return start
    start = data.rfind(marker[:1], -len(marker))
    return start if start >= 0 and marker.startswith(data[start:]) else len(data)


class MarkedStream:
    """Keeps what lies between two markers, each of which is followed by a number."""

    def __init__(self, marker: bytes, *, has_end: bool) -> None:
        self.numbers: list[int] = []
        self.noise = b""  # The end of what lay outside the markers.
        self._marker = marker
        self._wanted = 2 if has_end else 1
        self._held = b""
        self._noise_size = 0

    @property
    def is_whole(self) -> bool:
        return len(self.numbers) == self._wanted

    def feed(self, data: bytes) -> bytes:
        """Returns the program's part. Children that outlive the program may still write after the last marker."""
        kept, rest, self._held = b"", self._held + data, b""
        while rest and not self.is_whole:
            start = marker_start(rest, self._marker)
            kept += self._if_inside(rest[:start])
            end = start + len(self._marker) + _DIGITS
            if len(rest) < end:
                self._held = rest[start:]
                return kept
            if not (digits := rest[end - _DIGITS : end]).isdigit():
                raise malformed("marker")
            self.numbers.append(int(digits))
            rest = rest[end:]
        return kept + rest

    def _if_inside(self, data: bytes) -> bytes:
        if self.numbers:
            return data
        self.noise = (self.noise + data)[-_COMPLAINT_BYTES:]
        self._noise_size += len(data)
        if self._noise_size > _MOST_NOISE:
            raise malformed("start of a command's output")
        return b""


class _Program(RemoteProcess):
    def __init__(self, launch: Launch, launched: RemoteProcess, marker: bytes, ends_stdout: bool) -> None:
        self._launch = launch
        self._launched = launched
        self._stdout, self._stderr = MarkedStream(marker, has_end=ends_stdout), MarkedStream(marker, has_end=True)
        self._has_started = asyncio.Event()
        self._has_ended = self._is_killed = False

    async def pump(self, emit: Emit) -> int:
        async def unmark(output: Output) -> None:
            data = (self._stdout if output.stream == "stdout" else self._stderr).feed(output.data)
            if self._stderr.numbers:
                self._has_started.set()
            if self._stderr.is_whole and output.stream == "stderr":
                with contextlib.suppress(SandboxError):  # The launcher may have exited already.
                    await self._launched.close_stdin()
            if data:
                await emit(Output(output.stream, data))

        try:
            code = await self._launched.pump(unmark)
        finally:
            self._has_ended = True
            self._has_started.set()
        if code == 0 and self._stdout.is_whole and self._stderr.is_whole:
            return self._stderr.numbers[1]
        if self._is_killed:
            return _KILLED
        if self._stderr.numbers:
            raise SandboxError(ErrorKind.UNREACHABLE, "the connection ended before the program did")
        complaint = (self._stderr.noise or self._stdout.noise).decode(errors="replace").strip()
        if code in _NO_SHELL and re.search("not found|no such file", complaint, re.IGNORECASE):
            raise unsupported(f"run commands, since it has no sh ({complaint})")
        raise SandboxError(ErrorKind.UNREACHABLE, complaint or f"no command could be started: status {code}")

    async def write(self, data: bytes) -> None:
        await self._launched.write(data)

    async def close_stdin(self) -> None:
        await self._launched.close_stdin()

    async def kill(self) -> None:
        await self._has_started.wait()
        if not self._has_ended and (group := self._stderr.numbers[0]) > 1:
            self._is_killed = True
            argv = ["sh", "-c", _KILL_SCRIPT, "sh", str(group)]
            await collect(await start_program(self._launch, argv, stdin=False), _MOST_NOISE)
