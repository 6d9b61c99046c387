"""The control socket, which is private to one user and to sandboxmount: nothing else may rely on it.

A connection carries one request. Each message is a line of JSON.

    client  {"request": NAME, "arguments": {…}}, then for `exec`: {"stdin": BASE64}, where "" is the end,
            and {"resize": [ROWS, COLUMNS]}
    daemon  {"progress": {…}} a few times a second, so that each side notices if the other is lost
            {"warning": TEXT}
            {"started": true} once, {"stdout" | "stderr": BASE64} and {"link": "down" | "up"}, for `exec`
            {"forwarding": [LOCAL, PORT]} for each port of `forward`
            {"ready": true} once, and {"changes": [{…}]}, for `changes`
            {"ready": true} for `restoring`, which lasts until the client's next message
            {"fetched": [BYTES, OF_BYTES]}, for `pin` and `history`
            and last {"result": …} or {"error": TEXT, "code": EXIT_CODE}
"""

import contextlib
import json
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sandboxmount.control.mount_table import MountEntry

Message = dict[str, Any]

# Each request has this among its arguments, as `protocol`. Raise it when a request or a reply changes.
VERSION = 4
UNVERSIONED = ("sync", "unmount")  # These never change, so that any release can end another's mount.

MAX_MESSAGE_BYTES = 32 << 20
CHUNK_BYTES = 1 << 18
_CREDENTIALS = struct.Struct("iII")


def socket_name(mount: MountEntry) -> str:
    return f"{mount.device}.sock"


@contextlib.contextmanager
def short_address(path: Path) -> Iterator[str]:
    """An address holds 107 bytes, and the runtime directory's name may be longer."""
    directory = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


def peer_is_same_user(descriptor: int) -> bool:
    with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as connection:
        return _peer(connection)[1] == os.geteuid()


def peer_process(connection: socket.socket) -> int:
    return _peer(connection)[0]


def _peer(connection: socket.socket) -> tuple[int, ...]:
    """Its process, user and group."""
    return _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> Message | None:
        """The next message, if all of it has arrived. Raises ValueError for anything that is not one."""
        end = self._buffer.find(b"\n")
        if end < 0:
            if len(self._buffer) > MAX_MESSAGE_BYTES:
                raise ValueError("the message is too long")
            return None
        message = json.loads(self._buffer[:end])
        del self._buffer[: end + 1]
        if not isinstance(message, dict):
            raise ValueError("the message is not an object")
        return message
