"""A channel to a TCP port on the sandbox's loopback."""

from __future__ import annotations

import errno
import os
import select
import socket
import struct
from contextlib import suppress

from . import packets
from .channels import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from .channels import Wait
    from .session import Session

# A server that was told to listen on "localhost" may have chosen either.
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


class Port(Channel):
    def __init__(self, session: Session, number: int, window: int, port: int) -> None:
        super().__init__(session, number, window)
        self._port = port
        self._untried = list(_LOOPBACKS)
        self._socket: socket.socket | None = None
        self._is_connected = False
        self._error: int | None = None
        self._connect_next()

    def waits(self) -> Iterator[Wait]:
        if self._socket is not None and not self._is_connected:
            yield self._socket.fileno(), select.POLLOUT, self._finish_connecting
        yield from super().waits()

    def advance(self) -> bool:
        if self.closed_at is None or self._input is not None:
            return True
        self._disconnect()
        return False

    def close(self) -> None:
        """Input that was ended is still delivered. Otherwise a reset tells the server that it has only a part."""
        super().close()
        if not self._input_has_ended:
            self._disconnect()

    def _connect_next(self) -> None:
        while self._untried:
            family, host = self._untried.pop(0)
            try:
                self._socket = socket.socket(family)
                self._socket.setblocking(False)  # A server with a full backlog keeps a connection waiting.
                self._socket.connect((host, self._port))
                return
            except BlockingIOError:
                return
            except OSError as error:
                self._give_up_address(error.errno)
        self._send_failure(self._error)

    def _finish_connecting(self) -> None:
        if self._socket is None:
            return
        try:
            if number := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(number, os.strerror(number))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _reset_on_close(self._socket, True)
            self._outputs[packets.STDOUT] = os.dup(self._socket.fileno())
            self._input = os.dup(self._socket.fileno())
        except OSError as error:
            self._give_up_address(error.errno)
            self._connect_next()
        else:
            self._is_connected, self._error = True, None
            self._send(packets.OPENED)

    def _give_up_address(self, number: int | None) -> None:
        self._error = self._error or number  # The second address's error may only say that there is no IPv6.
        self._disconnect()

    def _end_output(self, kind: bytes, error: OSError | None) -> None:
        super()._end_output(kind, error)
        if error or self._error:
            self._send_failure(error.errno if error else self._error)
        else:
            self._send(packets.EXITED, b"0")

    def _end_input(self, error: OSError | None) -> None:
        super()._end_input(error)
        if error and error.errno != errno.EPIPE:
            self._error = error.errno  # A reset is reported once, so the next read will look like a proper end.
        if self._socket is not None:
            with suppress(OSError):
                _reset_on_close(self._socket, False)
                self._socket.shutdown(socket.SHUT_WR)

    def _disconnect(self) -> None:
        self._close_descriptors()
        if self._socket is not None:
            self._socket.close()
        self._socket = None


def _reset_on_close(connection: socket.socket, resets: bool) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
