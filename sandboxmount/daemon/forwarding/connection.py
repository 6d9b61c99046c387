"""Carries one connection's bytes, both ways. Each direction ends by itself, so half-close works."""

import contextlib
import errno
import socket
import struct
from collections.abc import Iterator

import trio

from sandboxmount import kit

_READ_BYTES = 1 << 18


@contextlib.contextmanager
def reset_unless_finished(client: trio.SocketStream) -> Iterator[None]:
    """After an ordinary close, the client would take a part of a reply for the whole. This holds for `kill -9` too."""
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    yield
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))


async def carry(client: trio.SocketStream, server: kit.PortStream) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_upload, client, server)
        async for data in server:
            await client.send_all(data)
        await client.send_eof()


async def _upload(client: trio.SocketStream, server: kit.PortStream) -> None:
    try:
        while data := await client.receive_some(_READ_BYTES):
            await server.send(data)
        await server.send_eof()
    except kit.SandboxError as error:
        if error.errno != errno.EPIPE:  # A server that takes no more may still have a reply on its way.
            raise
