"""Processes on Daytona: output comes through the process log, and each write to stdin is a request."""

import base64
import contextlib
import signal
from collections.abc import AsyncGenerator
from typing import cast

from daytona import v2 as sdk

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output, Stream
from sandboxmount.kit.providers.base import Emit, RemoteProcess, Unstartable, broken_pipe
from sandboxmount.kit.providers.commands.quoting import command_line
from sandboxmount.kit.providers.tasks import in_background

_WRITE_BYTES = 1 << 20  # It travels as base64 in a JSON body, whose limit is not published.
_LARGE_LOG_BYTES = 256 << 10
_NO_MORE_INPUT = (sdk.ProcessTerminalError, sdk.StdinClosedError)
_STREAMS: dict[str, Stream] = {"stdout": "stdout", "stderr": "stderr", "pty": "stdout"}
_TAG = "sandboxmount"


async def start_process(
    sandbox: sdk.AsyncSandbox, argv: list[str], cwd: str | None, *, stdin: bool, env: dict[str, str] | None = None
) -> RemoteProcess:
    # `process.run` would save a request, but buffers without bound, decodes lossily and ignores dropped output.
    try:
        handle = await sandbox.process.start(argv=argv, cwd=cwd, env=env, stdin="open" if stdin else "closed", tag=_TAG)
    except sdk.ProcessStartFailedError as error:
        return Unstartable(error.message)
    return _DaytonaProcess(handle)


async def start_terminal(sandbox: sdk.AsyncSandbox, argv: list[str]) -> RemoteProcess:
    # Its WebSocket has no cursor to resume from, so it is used like any other process.
    handle = await sandbox.pty.start(f"exec {command_line(argv)}", keep_logs="on_exit_ttl", tag=_TAG)
    return _DaytonaProcess(handle, may_skip_output=True)


def _exit_code(result: sdk.WaitResult) -> int | None:
    if (number := signal.Signals.__members__.get(f"SIG{result.signal}")) is not None:
        return 128 + number
    return result.exit_code


class _DaytonaProcess(RemoteProcess):
    can_resume = True

    def __init__(self, handle: sdk.AsyncProcessHandle, *, may_skip_output: bool = False) -> None:
        self._handle = handle
        self._may_skip_output = may_skip_output
        self._cursor: str | None = None

    async def pump(self, emit: Emit) -> int:
        exit_code, logged = None, 0
        stream = self._handle.stream_logs(cursor=self._cursor, encoding="base64")
        async with contextlib.aclosing(cast(AsyncGenerator[sdk.StreamLogEvent], stream)) as events:
            async for event in events:
                if event.type == "log":
                    data = base64.b64decode(event.frame.data, validate=True)
                    logged += len(data)
                    self._cursor = event.cursor
                    if data and event.frame.channel in _STREAMS:
                        await emit(Output(_STREAMS[event.frame.channel], data))
                elif event.type == "warning" and not self._may_skip_output:
                    raise SandboxError(ErrorKind.TOO_LARGE, "Daytona dropped output before it could be read")
                elif event.type == "state":
                    exit_code = _exit_code(event.result)
        if exit_code is None:
            exit_code = _exit_code(await self._handle.wait())
        if exit_code is None:
            raise SandboxError(ErrorKind.FAILED, "the program ended without an exit status")
        if logged > _LARGE_LOG_BYTES:  # A sandbox has one budget for logs, so ours would evict the user's.
            in_background(self._handle.delete())
        return exit_code

    async def write(self, data: bytes) -> None:
        try:
            for offset in range(0, len(data), _WRITE_BYTES):
                await self._handle.write_stdin(data[offset : offset + _WRITE_BYTES])
        except _NO_MORE_INPUT as error:
            raise broken_pipe() from error

    async def close_stdin(self) -> None:
        with contextlib.suppress(*_NO_MORE_INPUT):
            await self._handle.close_stdin()

    async def kill(self) -> None:
        with contextlib.suppress(sdk.ProcessTerminalError):
            await self._handle.kill(signal="KILL")
