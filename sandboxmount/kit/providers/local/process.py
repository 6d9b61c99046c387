"""Child processes that behave like remote ones: losing interest in one does not kill it."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable
from typing import IO

from sandboxmount.kit._types import Output, Stream
from sandboxmount.kit.providers.base import Emit, RemoteProcess, Unstartable, broken_pipe
from sandboxmount.kit.providers.tasks import all_of, in_daemon_thread

_CHUNK_BYTES = 1 << 18


def start_process(argv: list[str], cwd: str | None, *, stdin: bool) -> RemoteProcess:
    try:
        child = subprocess.Popen(
            argv,
            bufsize=0,
            cwd=cwd,
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return Unstartable(f"{error.filename or argv[0]}: {error.strerror}")
    return _Child(child)


class _Pipe:
    """One end of a pipe. Closing it wakes its waiter, and first takes the descriptor off the loop."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        if file is not None:
            os.set_blocking(file.fileno(), False)

    async def read(self) -> bytes:
        while self._file is not None:
            await self._wait(self._loop.add_reader, self._file.fileno())
            with contextlib.suppress(BlockingIOError):
                return os.read(self._file.fileno(), _CHUNK_BYTES) if self._file is not None else b""
        return b""

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self._file is None:
                raise broken_pipe()
            try:
                rest = rest[os.write(self._file.fileno(), rest) :]
            except BlockingIOError:
                await self._wait(self._loop.add_writer, self._file.fileno())

    def close(self) -> None:
        self._unregister()
        if self._file is not None:
            self._file.close()
        self._file = None
        self._ready.set()

    async def _wait(self, register: Callable[[int, Callable[[], None]], None], descriptor: int) -> None:
        self._ready.clear()
        register(descriptor, self._ready.set)
        try:
            await self._ready.wait()
        finally:
            self._unregister()

    def _unregister(self) -> None:
        if self._file is not None:
            self._loop.remove_reader(self._file.fileno())
            self._loop.remove_writer(self._file.fileno())


class _Child(RemoteProcess):
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self._child = child
        self._stdin, self._stdout, self._stderr = _Pipe(child.stdin), _Pipe(child.stdout), _Pipe(child.stderr)

    async def pump(self, emit: Emit) -> int:
        async def forward(stream: Stream, pipe: _Pipe) -> None:
            while data := await pipe.read():
                await emit(Output(stream, data))

        try:
            await all_of(
                in_daemon_thread(self._child.wait), forward("stdout", self._stdout), forward("stderr", self._stderr)
            )
        finally:
            for pipe in (self._stdin, self._stdout, self._stderr):
                pipe.close()
        code = self._child.returncode
        return code if code >= 0 else 128 - code

    async def write(self, data: bytes) -> None:
        await self._stdin.write(data)

    async def close_stdin(self) -> None:
        self._stdin.close()

    async def kill(self) -> None:
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
