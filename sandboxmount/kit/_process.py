"""A running program, as `Sandbox.spawn` hands it out."""

import asyncio
import concurrent.futures
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Self

import trio

from sandboxmount.kit._bridge import Job, closed_error
from sandboxmount.kit._caller import Caller
from sandboxmount.kit._checks import check_bytes
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import RemoteProcess, broken_pipe

_BUFFER_BYTES = 8 << 20
_CHUNK_OVERHEAD = 128  # Counted for each chunk, so that a flood of tiny ones is bounded too.


@dataclass
class _Batch:
    """Input that goes out in one write. `parts` is keyed by sender, so that a cancelled one can withdraw."""

    parts: dict[object, bytes] = field(default_factory=dict)
    job: Job[None] | None = None


class Process:
    """Any of these calls may run alongside the others. Only `kill` has a deadline of its own."""

    def __init__(self, caller: Caller, start: Callable[[], Awaitable[RemoteProcess]]) -> None:
        self._caller = caller
        self._remote: RemoteProcess | None = None
        self._detached = False
        # The reading job appends and counts `_produced`; trio pops and counts `_consumed`.
        self._output: deque[Output] = deque()
        self._produced = self._consumed = 0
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
        """End the input, after everything already sent. Harmless if the program has exited."""
        with self._caller.operation("close_stdin"):
            await trio.lowlevel.checkpoint_if_cancelled()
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

    # The rest runs under asyncio.

    async def _read(self, start: Callable[[], Awaitable[RemoteProcess]]) -> int:
        self._remote = await start()
        self._notify()
        return await self._remote.pump(self._buffer)

    async def _buffer(self, output: Output) -> None:
        self._output.append(output)
        self._produced += len(output.data) + _CHUNK_OVERHEAD
        self._notify()
        while self._produced - self._consumed > _BUFFER_BYTES:
            # Ask for room before the last look: trio may be emptying the buffer right now.
            self._room = concurrent.futures.Future()
            if self._produced - self._consumed > _BUFFER_BYTES:
                await asyncio.wrap_future(self._room)
            self._room = None

    def _notify(self) -> None:
        # Until the constructor has returned, nobody is waiting.
        if self._job is not None:
            self._job.notify()
