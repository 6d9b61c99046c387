"""Processes on Modal."""

import asyncio
import contextlib
import errno
from typing import Any

import modal
from modal import exception
from modal.container_process import ContainerProcess

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output, Stream
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe
from sandboxmount.kit.providers.modal.internals import inside_sdk
from sandboxmount.kit.providers.tasks import all_of

_ARGV_CHARACTERS = 65_536
_WRITE_BYTES = 8 << 20  # The SDK buffers at most 16 MiB between drains.


async def start_process(
    sandbox: modal.Sandbox, argv: list[str], cwd: str | None = None, *, close_stdin: bool = False, pty: bool = False
) -> RemoteProcess:
    if sum(map(len, argv)) > _ARGV_CHARACTERS:
        message = f"argv must be at most {_ARGV_CHARACTERS} characters on Modal"
        raise SandboxError(ErrorKind.INVALID_ARGUMENT, message, field="argv", errno=errno.E2BIG)
    return _ModalProcess(await sandbox.exec.aio(*argv, workdir=cwd, text=False, pty=pty), close_stdin)


@inside_sdk
async def _pump(process: Any, emit: Emit, close_stdin: bool) -> int:
    """Through `.aio`, each chunk would cross between two loops, which costs a third of the throughput."""

    async def forward(stream: Stream, reader: Any) -> None:
        async with contextlib.aclosing(aiter(reader)) as chunks:
            async for data in chunks:
                await emit(Output(stream, data))

    async def end_input() -> None:
        # If this fails, either the program has exited or the reads are failing too.
        with contextlib.suppress(Exception):
            process.stdin.write_eof()
            await process.stdin.drain()

    # Each of these is a round trip, so they go together.
    closing = asyncio.create_task(end_input()) if close_stdin else None
    try:
        results = await all_of(forward("stdout", process.stdout), process.wait(), forward("stderr", process.stderr))
    finally:
        if closing is not None:
            closing.cancel()
    return int(results[1])


class _ModalProcess(RemoteProcess):
    def __init__(self, process: "ContainerProcess[bytes]", close_stdin: bool) -> None:
        self._process = process
        self._close_stdin = close_stdin

    async def pump(self, emit: Emit) -> int:
        return await _pump(self._process, emit, self._close_stdin)

    async def write(self, data: bytes) -> None:
        stdin = self._process.stdin
        try:
            for offset in range(0, len(data), _WRITE_BYTES):
                stdin.write(data[offset : offset + _WRITE_BYTES])
                await stdin.drain.aio()
        except exception.ConflictError as error:
            raise broken_pipe() from error

    async def close_stdin(self) -> None:
        with contextlib.suppress(exception.ConflictError):
            self._process.stdin.write_eof()
            await self._process.stdin.drain.aio()
