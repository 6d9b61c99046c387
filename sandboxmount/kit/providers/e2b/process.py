"""One command, on envd's process calls.

A command outlives its stream, and its input then stays open. We never close it on the command's behalf, since part of
the input would pass for the whole. Nor do we attach again: output in between is lost.
"""

import asyncio
import errno
import signal
from collections.abc import AsyncGenerator
from typing import Literal

from e2b.connection_config import KEEPALIVE_PING_HEADER, KEEPALIVE_PING_INTERVAL_SEC
from e2b.envd.client_async import as_stream
from e2b.envd.process import process_pb as pb
from e2b.envd.process.process_connect import ProcessClient
from protobuf import Oneof

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output, Terminal
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe, collect
from sandboxmount.kit.providers.e2b.envd import Envd
from sandboxmount.kit.providers.e2b.errors import envd_errors
from sandboxmount.kit.providers.replies import malformed
from sandboxmount.kit.providers.tasks import in_background

Events = AsyncGenerator[pb.StartResponse, None]

_INPUT_BYTES = 1 << 20
_REPLY_BYTES = 1 << 16
_PINGS = {KEEPALIVE_PING_HEADER: str(KEEPALIVE_PING_INTERVAL_SEC)}  # Proxies drop a stream that is idle.
# envd leaves a command in envd's process group, unless it has a terminal. setsid would fork for a group's leader.
_IN_NEW_GROUP = 'kill -0 -$$ 2>/dev/null || set -- setsid "$@"; exec "$@"'
_KILL = 'kill -KILL "$1"; kill -KILL "-$1"'  # In this order, since it may not have made its group yet.
_SIGNALS = {f"signal: {signal.strsignal(number)}".lower(): number for number in signal.Signals}


async def start(
    envd: Envd, argv: list[str], stdin: bool, *, terminal: Terminal | None = None, kill_if_left: bool = False
) -> RemoteProcess:
    """With `kill_if_left`, the command is killed if its caller leaves before it ends."""
    request = pb.StartRequest(
        process=pb.ProcessConfig(cmd="/bin/sh", args=["-c", _IN_NEW_GROUP, "sh", *argv]),
        pty=pb.PTY(size=pb.PTY.Size(rows=terminal.rows, cols=terminal.columns)) if terminal else None,
        stdin=stdin and not terminal,
    )
    opening: asyncio.Task[tuple[int, Events]] | None = None

    async def send(client: ProcessClient) -> tuple[int, Events]:
        nonlocal opening
        if not stdin:
            return await _open(client, request)
        opening = asyncio.create_task(_open(client, request))
        return await asyncio.shield(opening)

    try:
        pid, events = await envd.call(send)
    except asyncio.CancelledError:
        if opening:  # Nobody will have this command, so it would wait for input for ever.
            in_background(_discard(envd, opening))
        raise
    return _Process(envd, pid, events, takes_input=stdin, has_terminal=bool(terminal), kill_if_left=kill_if_left)


async def _open(client: ProcessClient, request: pb.StartRequest) -> tuple[int, Events]:
    """It has no timeout, since envd would kill the command then."""
    events = as_stream(client.start(request, headers=_PINGS))
    first = await anext(events, None)
    match first.event.event if first and first.event else None:
        case Oneof(field="start", value=pb.ProcessEvent.StartEvent(pid=pid)) if pid > 1:
            return pid, events
    in_background(events.aclose())
    raise malformed("start of a command")


async def _discard(envd: Envd, opening: asyncio.Task[tuple[int, Events]]) -> None:
    pid, events = await opening
    await events.aclose()
    await _kill_group(envd, pid)


async def _kill_group(envd: Envd, pid: int) -> None:
    """envd's own signals reach only the one process."""
    await collect(await start(envd, ["sh", "-c", _KILL, "sh", str(pid)], stdin=False), _REPLY_BYTES)


class _Process(RemoteProcess):
    def __init__(
        self, envd: Envd, pid: int, events: Events, *, takes_input: bool, has_terminal: bool, kill_if_left: bool
    ) -> None:
        self._envd = envd
        self._pid = pid
        self._selector = pb.ProcessSelector(selector=Oneof[Literal["pid"], int]("pid", pid))
        self._events = events
        self._takes_input = takes_input
        self._closing = asyncio.Lock()  # The command's end closes its input too, and can overtake the first reply.
        self._has_terminal = has_terminal
        self._kill_if_left = kill_if_left
        self._exit_code: int | None = None

    async def pump(self, emit: Emit) -> int:
        try:
            # Reading on past the command's end lets the connection be used again.
            while reply := await self._next_reply():
                match reply.event.event if reply.event else None:
                    case Oneof(field="data", value=pb.ProcessEvent.DataEvent(output=Oneof(field=name, value=data))):
                        if data:
                            await emit(Output("stderr" if name == "stderr" else "stdout", data))
                    case Oneof(field="end", value=pb.ProcessEvent.EndEvent() as end):
                        self._exit_code, self._takes_input = _exit_code(end), False
        finally:
            in_background(self._events.aclose())
            if self._kill_if_left and self._exit_code is None:
                in_background(_kill_group(self._envd, self._pid))
        if self._exit_code is None:
            self._envd.doubt()
            raise SandboxError(ErrorKind.UNREACHABLE, "the stream ended before the program did")
        return self._exit_code

    async def write(self, data: bytes) -> None:
        for offset in range(0, len(data), _INPUT_BYTES):
            await self._send(data[offset : offset + _INPUT_BYTES])

    async def close_stdin(self) -> None:
        async with self._closing:
            if self._has_terminal or not self._takes_input:
                return
            request = pb.CloseStdinRequest(process=self._selector)
            try:
                await self._envd.call(lambda client: client.close_stdin(request), is_about_input=True)
            except SandboxError as error:
                if error.errno != errno.EPIPE:
                    raise
            self._takes_input = False

    async def _send(self, data: bytes) -> None:
        if not self._takes_input:
            raise broken_pipe()
        if self._has_terminal:
            content = pb.ProcessInput(input=Oneof[Literal["pty"], bytes]("pty", data))
        else:
            content = pb.ProcessInput(input=Oneof[Literal["stdin"], bytes]("stdin", data))
        request = pb.SendInputRequest(process=self._selector, input=content)
        await self._envd.call(lambda client: client.send_input(request), is_about_input=True)

    async def _next_reply(self) -> pb.StartResponse | None:
        try:
            with envd_errors():
                return await anext(self._events, None)
        except SandboxError:
            self._envd.doubt()  # A pause breaks every stream.
            if self._exit_code is None:
                raise
            return None


def _exit_code(end: pb.ProcessEvent.EndEvent) -> int:
    """After a signal the code is -1, and only the text says which it was."""
    if end.exit_code >= 0:
        return end.exit_code
    return 128 + _SIGNALS.get(end.status.lower().removesuffix(" (core dumped)"), signal.SIGKILL)
