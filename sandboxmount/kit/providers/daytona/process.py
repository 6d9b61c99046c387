"""Processes on Daytona: output comes through the process log, and each write to stdin is a request."""

import base64
import contextlib
import signal
from collections.abc import AsyncGenerator
from typing import cast

from daytona import v2 as sdk

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import Emit, RemoteProcess, Unstartable, broken_pipe
from sandboxmount.kit.providers.tasks import in_background

_WRITE_BYTES = 1 << 20  # It travels as base64 in a JSON body, whose limit is not published.
_LARGE_LOG_BYTES = 256 << 10
_NO_MORE_INPUT = (sdk.ProcessTerminalError, sdk.StdinClosedError)


async def start_process(
    sandbox: sdk.AsyncSandbox, argv: list[str], cwd: str | None, *, stdin: bool, env: dict[str, str] | None = None
) -> RemoteProcess:
    # `process.run` would save a request, but buffers without bound, decodes lossily and ignores dropped output.
    try:
        handle = await sandbox.process.start(
            argv=argv, cwd=cwd, env=env, stdin="open" if stdin else "closed", tag="sandboxmount"
        )
    except sdk.ProcessStartFailedError as error:
        return Unstartable(error.message)
    return _DaytonaProcess(handle)


def _exit_code(result: sdk.WaitResult) -> int | None:
    if (number := signal.Signals.__members__.get(f"SIG{result.signal}")) is not None:
        return 128 + number
    return result.exit_code


class _DaytonaProcess(RemoteProcess):
    def __init__(self, handle: sdk.AsyncProcessHandle) -> None:
        self._handle = handle

    async def pump(self, emit: Emit) -> int:
        exit_code, logged = None, 0
        events = cast(AsyncGenerator[sdk.StreamLogEvent], self._handle.stream_logs(encoding="base64"))
        async with contextlib.aclosing(events):
            async for event in events:
                if event.type == "log":
                    data = base64.b64decode(event.frame.data, validate=True)
                    logged += len(data)
                    if data and event.frame.channel in ("stdout", "stderr"):
                        await emit(Output("stdout" if event.frame.channel == "stdout" else "stderr", data))
                elif event.type == "warning":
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
