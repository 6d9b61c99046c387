"""Moves bytes between a channel's descriptors and its packets, no faster than each reader takes them."""

from __future__ import annotations

import errno
import os
import select
import time
from functools import partial

from . import packets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterator, Tuple

    from .session import Session

    Wait = Tuple[int, int, Callable[[], None]]
    """A descriptor, the poll events to wait for, and what to call then. The call may find nothing to do."""


class Channel:
    """A subclass opens the descriptors, and says what the end of each means."""

    def __init__(self, session: Session, number: int, window: int) -> None:
        self.read_at = 0.0
        self.closed_at: float | None = None
        self._session = session
        self._number = number
        self._window = window
        self._outputs: dict[bytes, int] = {}  # By the kind of packet that they fill.
        self._output_credit = window
        self._input: int | None = None
        self._unwritten = bytearray()
        self._written = 0  # Since credit was last given.
        self._input_has_ended = False

    def handle(self, kind: bytes, payload: bytes) -> None:
        if kind == packets.CREDIT:
            self._output_credit += int(payload)
        elif kind == packets.INPUT and self._input is not None:
            self._unwritten += payload
        elif kind == packets.END_INPUT:
            self._input_has_ended = True
            self._session.acknowledge_soon()

    def waits(self) -> Iterator[Wait]:
        if self._may_read:
            for kind, descriptor in self._outputs.items():
                yield descriptor, select.POLLIN, partial(self._read, kind)
        if self._input is not None and (self._unwritten or self._input_has_ended):
            yield self._input, select.POLLOUT, self._write

    def advance(self) -> bool:
        """Do what waits for no descriptor. Returns False once the channel can be forgotten."""
        return self.closed_at is None

    def close(self) -> None:
        """The client has no more use for the channel."""
        self.closed_at = time.monotonic()

    @property
    def _may_read(self) -> bool:
        return self.closed_at is not None or (self._output_credit > 0 and self._session.has_room)

    def _send(self, kind: bytes, payload: bytes = b"") -> None:
        if self.closed_at is None:
            self._session.queue(kind, self._number, payload)

    def _send_failure(self, number: int | None) -> None:
        self._send(packets.FAILED, errno.errorcode.get(number or 0, "EIO").encode())

    def _read(self, kind: bytes) -> None:
        if kind not in self._outputs or not self._may_read:
            return
        try:
            data = os.read(self._outputs[kind], packets.CHUNK_BYTES)
        except BlockingIOError:
            self._found_nothing(kind)
        except OSError as error:
            self._end_output(kind, error)
        else:
            if data:
                self.read_at = time.monotonic()
                self._output_credit -= len(data) + packets.CHUNK_OVERHEAD
                self._send(kind, data)
            else:
                self._end_output(kind, None)

    def _write(self) -> None:
        if self._input is None:
            return
        try:
            count = os.write(self._input, self._unwritten) if self._unwritten else 0
        except BlockingIOError:
            return
        except OSError as error:
            self._send(packets.INPUT_REFUSED)
            self._end_input(error)
            return
        del self._unwritten[:count]
        self._written += count
        if self._written >= self._window // 8:
            self._send(packets.CREDIT, b"%d" % self._written)
            self._written = 0
        if self._input_has_ended and not self._unwritten:
            self._end_input(None)

    def _found_nothing(self, kind: bytes) -> None:
        """An output has nothing to read just now."""

    def _end_output(self, kind: bytes, error: OSError | None) -> None:
        os.close(self._outputs.pop(kind))

    def _end_input(self, error: OSError | None) -> None:
        if self._input is not None:
            os.close(self._input)
        self._input = None
        self._unwritten.clear()

    def _close_descriptors(self) -> None:
        Channel._end_input(self, None)
        while self._outputs:
            os.close(self._outputs.popitem()[1])
