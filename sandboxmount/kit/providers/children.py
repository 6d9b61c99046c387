"""Child processes that behave like remote ones: losing interest in one does not kill it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import termios
import tty
from collections.abc import Callable
from typing import IO

from sandboxmount.kit._types import Output, Stream, Terminal
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe
from sandboxmount.kit.providers.tasks import all_of, in_daemon_thread

_CHUNK_BYTES = 1 << 18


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


def _raw_terminal(terminal: Terminal) -> tuple[IO[bytes], int]:
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    termios.tcsetwinsize(theirs, (terminal.rows, terminal.columns))
    return open(ours, "wb", buffering=0), theirs


class Child(RemoteProcess):
    """It has a session of its own, and so never our terminal. Raises OSError if it cannot start.

    If `stdin` is a Terminal, the child's input is one of that size, which passes every byte on as it is.
    """

    def __init__(self, argv: list[str], cwd: str | None = None, *, stdin: bool | Terminal) -> None:
        with contextlib.ExitStack() as after_start:
            ours, theirs = None, subprocess.PIPE if stdin else subprocess.DEVNULL
            if isinstance(stdin, Terminal):
                ours, theirs = _raw_terminal(stdin)
                after_start.callback(os.close, theirs)
            pipe = subprocess.PIPE
            child = subprocess.Popen(argv, 0, cwd=cwd, stdin=theirs, stdout=pipe, stderr=pipe, start_new_session=True)
        self._child = child
        self._stdin, self._stdout, self._stderr = _Pipe(ours or child.stdin), _Pipe(child.stdout), _Pipe(child.stderr)
        self.exited = in_daemon_thread(child.wait)

    async def pump(self, emit: Emit) -> int:
        async def forward(stream: Stream, pipe: _Pipe) -> None:
            while data := await pipe.read():
                await emit(Output(stream, data))

        try:
            await all_of(asyncio.shield(self.exited), forward("stdout", self._stdout), forward("stderr", self._stderr))
        finally:
            self.close()
        code = self._child.returncode
        return code if code >= 0 else 128 - code

    async def read(self) -> bytes:
        """Some of its stdout, or nothing at the end. This is in place of `pump`."""
        return await self._stdout.read()

    def close(self) -> None:
        for pipe in (self._stdin, self._stdout, self._stderr):
            pipe.close()

    async def write(self, data: bytes) -> None:
        await self._stdin.write(data)

    async def close_stdin(self) -> None:
        self._stdin.close()

    async def kill(self) -> None:
        if self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
