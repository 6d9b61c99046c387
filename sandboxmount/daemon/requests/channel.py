"""The daemon's end of one control connection."""

import os

import trio

from sandboxmount.control import protocol
from sandboxmount.control.protocol import Message


class Channel:
    """Raises trio.BrokenResourceError once the client has gone, or has sent what is not a message."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._decoder = protocol.Decoder()
        self._send_lock = trio.Lock()
        self._buffered = memoryview(b"")

    async def send(self, message: Message) -> None:
        async with self._send_lock:
            # The bytes that a cancelled send left go first, so that no message is ever cut short.
            self._buffered = memoryview(bytes(self._buffered) + protocol.encode(message))
            try:
                while self._buffered:
                    self._buffered = self._buffered[await self._stream.socket.send(self._buffered) :]
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def receive(self) -> Message:
        try:
            while (message := self._decoder.take()) is None:
                if not (data := await self._stream.receive_some(protocol.CHUNK_BYTES)):
                    raise trio.BrokenResourceError
                self._decoder.feed(data)
        except (ValueError, RecursionError) as error:
            raise trio.BrokenResourceError from error
        return message

    def keep_open_until_exit(self) -> None:
        """The client can then wait for the close, and know that the journal is free."""
        os.dup(self._stream.socket.fileno())
