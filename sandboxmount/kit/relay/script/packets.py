"""The format of the relay's packets, and the limits that both ends keep."""

from __future__ import annotations

import struct

# These have no number, and are not sent again.
HELLO = b"H"  # Our first packet on a carrier. Its channel is the carrier's serial number, and its payload the secret.
HEARTBEAT = b"."  # Carries only an acknowledgement.

# To the relay.
OPEN = b"O"  # JSON: window, and either port, or argv, cwd, terminal and ends_at_exit.
INPUT = b"I"
END_INPUT = b"E"
RESIZE = b"W"  # JSON: [rows, columns].
SIGNAL = b"S"  # A name such as SIGINT, since the numbers differ between architectures.
CLOSE = b"X"
QUIT = b"Q"

# From the relay. Where a payload is an error, it is a name such as ECONNREFUSED.
OPENED = b"o"
STDOUT = b"1"
STDERR = b"2"
INPUT_REFUSED = b"p"
EXITED = b"x"  # The exit code in decimal. For a port it is 0, and means that the server has sent all that it will.
FAILED = b"f"

# Both ways: the channel's reader has taken this many more bytes, in decimal.
CREDIT = b"+"

CHUNK_BYTES = 64 << 10
CHUNK_OVERHEAD = 64  # Counted against a channel's window for each chunk of output, so that tiny ones are bounded too.
HEARTBEAT_SECONDS = 4.0
NO_RELAY = 3  # The exit code of a later carrier whose relay has ended.

HEADER = struct.Struct("!cIQQI")  # Kind, channel, number, how many packets the sender has received, payload size.


def greeting(name: str) -> bytes:
    """What comes before the packets on each carrier. A relay that has not sent it has started no program."""
    return b"\0" + name.encode()


class ProtocolError(Exception):
    pass


class Packet:
    __slots__ = ("acknowledged", "channel", "kind", "number", "payload")

    def __init__(self, kind: bytes, channel: int, number: int, acknowledged: int, payload: bytes) -> None:
        self.kind, self.channel, self.payload = kind, channel, payload
        self.number, self.acknowledged = number, acknowledged

    @property
    def size(self) -> int:
        return HEADER.size + len(self.payload)

    def encode(self) -> bytes:
        return HEADER.pack(self.kind, self.channel, self.number, self.acknowledged, len(self.payload)) + self.payload


class Decoder:
    """Reads one carrier. A packet that the carrier's end cuts short is dropped with the decoder."""

    def __init__(self, largest_payload: int) -> None:
        self._largest_payload = largest_payload
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Packet]:
        packets = []
        self._buffer += data
        while len(self._buffer) >= HEADER.size:
            kind, channel, number, acknowledged, size = HEADER.unpack_from(self._buffer)
            if size > self._largest_payload:
                raise ProtocolError("a packet is too large")
            end = HEADER.size + size
            if len(self._buffer) < end:
                break
            packets.append(Packet(kind, channel, number, acknowledged, bytes(self._buffer[HEADER.size : end])))
            del self._buffer[:end]
        return packets
