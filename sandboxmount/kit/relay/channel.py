"""Our end of one channel of a relay. To the rest of Kit it is a process, and so is a TCP connection."""

import errno
import json
import os
import signal
from collections import deque
from typing import Any, Protocol

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output, Stream
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe
from sandboxmount.kit.providers.tasks import Condition
from sandboxmount.kit.relay.script import packets
from sandboxmount.kit.relay.script.session import Session

_STREAMS: dict[bytes, Stream] = {packets.STDOUT: "stdout", packets.STDERR: "stderr"}
_ERRNOS = {name.encode(): number for number, name in errno.errorcode.items()}
_WINDOW = 4 << 20
_TERMINAL_WINDOW = 256 << 10  # All that is on its way must still be shown after Ctrl-C.


class Owner(Protocol):
    """What a channel needs of its relay."""

    session: Session
    progress: Condition
    """Notified when packets are acknowledged, and when the relay ends."""

    @property
    def is_reconnecting(self) -> bool: ...

    def send(self, kind: bytes, channel: int, payload: bytes = b"") -> None: ...

    def forget(self, channel: int) -> None: ...


class Channel(RemoteProcess):
    read_ahead = _TERMINAL_WINDOW

    def __init__(self, relay: Owner, number: int, request: dict[str, Any]) -> None:
        self._relay = relay
        self._number = number
        self._window = _TERMINAL_WINDOW if request.get("terminal") else _WINDOW
        self._changed = Condition()
        self._is_open = self._is_released = False
        self._exit_code: int | None = None
        self._error: SandboxError | None = None
        self._output: deque[Output] = deque()
        self._output_credit = self._input_credit = self._window
        self._takes_input = True
        self._last_input = 0  # The number of the last packet that carried input.
        self._exit_ends_input = "port" not in request
        self._send(packets.OPEN, json.dumps(request | {"window": self._window}).encode())

    @property
    def is_reconnecting(self) -> bool:
        return self._relay.is_reconnecting

    def deliver(self, kind: bytes, payload: bytes) -> None:
        """Raises ProtocolError or ValueError for what an honest relay would not send."""
        if kind in _STREAMS:
            if self._output_credit <= 0:
                raise packets.ProtocolError("more output than was asked for")
            self._output_credit -= len(payload) + packets.CHUNK_OVERHEAD
            self._output.append(Output(_STREAMS[kind], payload))
        elif kind == packets.CREDIT:
            self._input_credit += int(payload)
        elif kind == packets.OPENED:
            self._is_open = True
        elif kind == packets.INPUT_REFUSED:
            self._takes_input = False
        elif kind == packets.EXITED:
            self._exit_code = int(payload)
            self._takes_input &= not self._exit_ends_input
        elif kind == packets.FAILED:
            number = _ERRNOS.get(payload, errno.EIO)
            self.fail(SandboxError(ErrorKind.FAILED, os.strerror(number), errno=number))
        self._changed.notify()

    def fail(self, error: SandboxError) -> None:
        self._error = self._error or error
        self._changed.notify()

    async def opened(self) -> None:
        await self._changed.until(lambda: self._is_open or self._error)
        if not self._is_open:
            self._raise_failure()

    async def pump(self, emit: Emit) -> int:
        taken = 0
        while True:
            await self._changed.until(lambda: self._output or self._exit_code is not None or self._error)
            if not self._output:
                if self._exit_code is not None:
                    return self._exit_code
                self._raise_failure()
            output = self._output.popleft()
            await emit(output)
            taken += len(output.data) + packets.CHUNK_OVERHEAD
            if taken >= self._window // 8:
                self._output_credit += taken
                self._send(packets.CREDIT, b"%d" % taken)
                taken = 0

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), packets.CHUNK_BYTES):
            await self._changed.until(lambda: self._input_credit > 0 or self._error or not self._takes_input)
            await self._relay.progress.until(lambda: self._relay.session.has_room or self._error)
            if not self._takes_input:
                raise broken_pipe()
            self._raise_failure()
            chunk = data[start : start + packets.CHUNK_BYTES]
            self._input_credit -= len(chunk)
            self._send(packets.INPUT, chunk)
            self._last_input = self._relay.session.queued

    async def close_stdin(self) -> None:
        """Returns once the relay has all of the input."""
        if self._takes_input:
            self._takes_input = False
            self._send(packets.END_INPUT)
            if self._last_input:
                await self._all_acknowledged()
            if self._relay.session.acknowledged < self._last_input:
                self._raise_failure()

    async def kill(self) -> None:
        await self.send_signal(signal.SIGKILL)

    async def send_signal(self, number: signal.Signals) -> None:
        """Returns once the relay has it, so that the caller can time a grace from then."""
        if self._exit_code is None:
            self._send(packets.SIGNAL, number.name.encode())
            await self._all_acknowledged()
            self._raise_failure()

    async def resize(self, rows: int, columns: int) -> None:
        self._send(packets.RESIZE, json.dumps([rows, columns]).encode())

    def release(self) -> None:
        if not self._is_released:
            self._send(packets.CLOSE)
            self._is_released = True
            self._relay.forget(self._number)

    async def _all_acknowledged(self) -> None:
        """This also returns if the channel fails."""
        last = self._relay.session.queued
        await self._relay.progress.until(lambda: self._relay.session.acknowledged >= last or self._error)

    def _send(self, kind: bytes, payload: bytes = b"") -> None:
        if not self._is_released:
            self._relay.send(kind, self._number, payload)

    def _raise_failure(self) -> None:
        """Each caller gets an error of its own, since Kit names the operation in it."""
        if error := self._error:
            raise SandboxError(error.kind, error.message, field=error.field, errno=error.errno) from error
