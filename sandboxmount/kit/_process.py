"""A running program, as `Sandbox.spawn` hands it out."""

import asyncio
import concurrent.futures
import contextlib
import errno
import signal
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Self

import trio

from sandboxmount.kit._bridge import Job, closed_error
from sandboxmount.kit._caller import Caller
from sandboxmount.kit._checks import check_bytes, check_number, invalid
from sandboxmount.kit._errors import SandboxError
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import RemoteProcess, broken_pipe

_END_OF_INPUT = b"\x04\x04"  # Ctrl-D, and again in case the first only ends an unfinished line.
_CHUNK_OVERHEAD = 128  # Counted for each chunk, so that a flood of tiny ones is bounded too.


@dataclass
class _Batch:
    """Input that goes out in one write. `parts` is keyed by sender, so that a cancelled one can withdraw."""

    parts: dict[object, bytes] = field(default_factory=dict)
    job: Job[None] | None = None


class Process:
    """Any of these calls may run alongside the others. Only those that take `timeout` have a deadline of their own."""

    def __init__(
        self, caller: Caller, start: Callable[[], Awaitable[RemoteProcess]], *, has_terminal: bool = False
    ) -> None:
        self._caller = caller
        self._has_terminal = has_terminal
        self._remote: RemoteProcess | None = None
        self._detached = False
        # The reading job appends and counts `_produced`; trio pops and counts `_consumed`.
        self._output: deque[Output] = deque()
        self._produced = self._consumed = self._read_ahead = 0
        self._room: concurrent.futures.Future[None] | None = None
        self._next_batch = _Batch()
        self._writing: Job[None] | None = None
        self._stdin_closed = False
        self._job: Job[int] | None = None
        self._job = self._reading = caller.bridge.start(lambda: self._read(start))

    async def send(self, data: bytes) -> None:
        """Write to stdin, and return once the provider has it. Calls keep their order.

        A cancelled send goes whole or not at all. After a failed one, every later one fails too.
        """
        with self._caller.operation("send"):
            content = check_bytes(data)
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._stdin_closed:
                raise broken_pipe()
            batch, sender = self._next_batch, object()
            batch.parts[sender] = content
            try:
                job = await self._dispatch(batch)
            finally:
                del batch.parts[sender]
            await job.until()
            job.result()

    async def close_stdin(self) -> None:
        """End the input, after everything already sent. Harmless if the program has exited.

        A terminal's input has no end, so there this types Ctrl-D.
        """
        with self._caller.operation("close_stdin"):
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._has_terminal:
                await self._type_end_of_input()
                return
            self._stdin_closed = True
            if self._next_batch.parts:
                await self._dispatch(self._next_batch)
            if self._writing is not None:
                await self._writing.until()
            await self._caller.bridge.call(self._attached().close_stdin)

    async def receive(self) -> Output | None:
        """The next output, or None once the program has exited. Cancelling this loses nothing."""
        with self._caller.operation("receive"):
            if self._output or self._reading.done:
                await trio.lowlevel.checkpoint()
            await self._reading.until(lambda: self._output)
            if not self._output:
                self._reading.result()
                return None
            output = self._output.popleft()
            self._consumed += len(output.data) + _CHUNK_OVERHEAD
            if (room := self._room) is not None:
                with contextlib.suppress(concurrent.futures.InvalidStateError):
                    room.set_result(None)
            return output

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        if (output := await self.receive()) is None:
            raise StopAsyncIteration
        return output

    async def wait(self) -> int:
        """The exit code. As with a pipe, megabytes of output that nobody receives will hold it up."""
        with self._caller.operation("wait"):
            await trio.lowlevel.checkpoint()
            await self._reading.until()
            return self._reading.result()

    async def kill(self, *, timeout: float | None = None) -> None:
        """Send SIGKILL. Harmless if the program has exited. UNSUPPORTED on Modal."""
        with self._caller.operation("kill"):
            await self._caller.call_ungated(self._attached().kill, timeout)

    async def send_signal(self, number: int, *, timeout: float | None = None) -> None:
        """Signal the program's process group. It must have been started with `terminal` or `resume_within`."""
        with self._caller.operation("send_signal"):
            if number not in list(signal.Signals):
                raise invalid("number", "must be a signal, such as signal.SIGINT")
            remote = self._attached()
            await self._caller.call_ungated(lambda: remote.send_signal(signal.Signals(number)), timeout)

    async def resize(self, rows: int, columns: int, *, timeout: float | None = None) -> None:
        """Change the size of the program's terminal. Harmless if the program has exited."""
        with self._caller.operation("resize"):
            check_number(rows, "rows")
            check_number(columns, "columns")
            if not self._has_terminal:
                raise invalid("terminal", "was not given to `spawn`, so there is none to resize")
            remote = self._attached()
            await self._caller.call_ungated(lambda: remote.resize(rows, columns), timeout)

    @property
    def is_reconnecting(self) -> bool:
        """Whether the link is known to be lost, and Kit is trying to resume."""
        return self._remote is not None and self._remote.is_reconnecting

    async def _type_end_of_input(self) -> None:
        try:
            await self.send(_END_OF_INPUT)
        except SandboxError as error:
            if error.errno != errno.EPIPE:
                raise

    async def _dispatch(self, batch: _Batch) -> Job[None]:
        """One write is in flight at a time, since neither provider orders two. Waiting senders share the next."""
        while batch.job is None:
            if self._writing is not None and not self._writing.done:
                await self._writing.until()
                continue
            if self._writing is None or not self._writing.failed:
                self._writing = self._write(b"".join(batch.parts.values()))
            batch.job, self._next_batch = self._writing, _Batch()
        return batch.job

    def _write(self, data: bytes) -> Job[None]:
        remote = self._attached()
        return self._caller.bridge.start(lambda: remote.write(data))

    def _attached(self) -> RemoteProcess:
        if self._remote is None or self._detached:
            raise closed_error()
        return self._remote

    async def _started(self) -> None:
        await self._reading.until(lambda: self._remote is not None)
        if self._remote is None:
            self._reading.result()

    def _detach(self) -> None:
        self._detached = True
        self._reading.cancel()
        if self._writing is not None:
            self._writing.cancel()
        self._caller.bridge.soon(self._release)

    # The rest runs under asyncio.

    def _release(self) -> None:
        if self._remote is not None:
            self._remote.release()

    async def _read(self, start: Callable[[], Awaitable[RemoteProcess]]) -> int:
        self._remote = await start()
        self._read_ahead = self._remote.read_ahead
        self._notify()
        return await self._remote.pump(self._buffer)

    async def _buffer(self, output: Output) -> None:
        self._output.append(output)
        self._produced += len(output.data) + _CHUNK_OVERHEAD
        self._notify()
        while self._produced - self._consumed > self._read_ahead:
            # Ask for room before the last look: trio may be emptying the buffer right now.
            self._room = concurrent.futures.Future()
            if self._produced - self._consumed > self._read_ahead:
                await asyncio.wrap_future(self._room)
            self._room = None

    def _notify(self) -> None:
        # Until the constructor has returned, nobody is waiting.
        if self._job is not None:
            self._job.notify()
