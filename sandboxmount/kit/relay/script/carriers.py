"""The streams that packets travel on. The first are the relay's own, and later processes hand it theirs.

They meet at an abstract socket, which leaves no file behind. Its name is the digest of a secret that the client sends
first on each carrier, because gVisor does not say truly which user is at the other end of a socket.
"""

from __future__ import annotations

import array
import os
import socket
import struct
import time
from contextlib import suppress

from . import packets

_LARGEST_PAYLOAD = 16 << 20  # A command line, as JSON.
_HANDOVER_SECONDS = 2.0
_CREDENTIALS = struct.Struct("iII")


class Carrier:
    def __init__(self, stdin: int, stdout: int, owner: socket.socket | None = None) -> None:
        self.stdin, self.stdout = stdin, stdout
        self.opened_at = time.monotonic()
        self.is_open = True
        self.unwritten = bytearray()
        self._owner = owner  # The process that handed these over stays until this closes.
        self._decoder = packets.Decoder(_LARGEST_PAYLOAD)
        os.set_blocking(stdin, False)
        os.set_blocking(stdout, False)

    def read(self) -> list[packets.Packet]:
        try:
            if self.is_open and (data := os.read(self.stdin, 1 << 18)):
                return self._decoder.feed(data)
        except BlockingIOError:
            return []
        except (OSError, packets.ProtocolError):
            pass
        self.close()
        return []

    def write(self) -> None:
        try:
            if self.is_open:
                del self.unwritten[: os.write(self.stdout, self.unwritten)]
        except BlockingIOError:
            return
        except OSError:
            self.close()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            os.close(self.stdin)
            os.close(self.stdout)
            if self._owner:
                self._owner.close()


def own_streams() -> Carrier:
    carrier = Carrier(os.dup(0), os.dup(1))
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    return carrier


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_address(name))
    listener.listen()
    listener.setblocking(False)
    return listener


def accept(listener: socket.socket) -> Carrier | None:
    descriptors = array.array("i")
    with suppress(OSError), listener.accept()[0] as owner:
        if _is_our_user(owner):
            owner.settimeout(_HANDOVER_SECONDS)
            for _, _, data in owner.recvmsg(1, socket.CMSG_LEN(2 * descriptors.itemsize))[1]:
                descriptors.frombytes(data)
        if len(descriptors) == 2:
            return Carrier(descriptors[0], descriptors[1], owner.dup())
    for descriptor in descriptors:
        os.close(descriptor)
    return None


def hand_over(name: str) -> int:
    """Give our stdin and stdout to the relay, and wait until it is done with them. Returns our exit code."""
    with socket.socket(socket.AF_UNIX) as relay:
        try:
            relay.connect(_address(name))
        except ConnectionRefusedError:
            return packets.NO_RELAY
        if not _is_our_user(relay):
            return packets.NO_RELAY
        with suppress(ConnectionError):
            relay.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0, 1]))])
            relay.recv(1)
    return 0


def _address(name: str) -> str:
    return f"\0sandboxmount-{name}"


def _is_our_user(peer: socket.socket) -> bool:
    _, uid, _ = _CREDENTIALS.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return bool(uid == os.geteuid())
