"""The unit of both requests and replies: a JSON head and a binary blob, checked and perhaps compressed."""

from __future__ import annotations

import json
import struct
import zlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Tuple

    Head = Dict[str, Any]
    Frame = Tuple[Head, bytes]

MAGIC = b"SBM1"
# Magic, then the lengths of the head, the blob and the body as sent. A body shorter than its contents is compressed.
_LENGTHS = struct.Struct("<4sIII")
_CRC = struct.Struct("<I")
HEADER_SIZE = _LENGTHS.size + _CRC.size

_WORTH_COMPRESSING = 512
_SAMPLE = 4096
_SAMPLES = 4

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class FrameError(Exception):
    pass


def encode(head: Head, blob: bytes = b"") -> bytes:
    text = _to_json(head).encode()
    body = text + blob
    if _may_shrink(body):
        body = min(body, zlib.compress(body, 1), key=len)
    lengths = _LENGTHS.pack(MAGIC, len(text), len(blob), len(body))
    return b"".join((lengths, _CRC.pack(zlib.crc32(body, zlib.crc32(lengths))), body))


def _may_shrink(body: bytes) -> bool:
    if len(body) <= 4 * _SAMPLES * _SAMPLE:
        return len(body) >= _WORTH_COMPRESSING
    sample = b"".join(body[start : start + _SAMPLE] for start in range(0, len(body), len(body) // _SAMPLES + 1))
    return len(zlib.compress(sample, 1)) < 0.9 * len(sample)


class Decoder:
    """Cuts a stream into frames. One that is too large is refused on its header alone."""

    def __init__(self, max_head: int, max_blob: int) -> None:
        self._max_head = max_head
        self._max_blob = max_blob
        self._buffer = bytearray()
        self.awaited = 0  # The size of the frame that has begun to arrive.
        self.decoded = 0  # Bytes in all frames so far, uncompressed.

    @property
    def is_empty(self) -> bool:
        return not self._buffer

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def take(self) -> Frame | None:
        """The next frame, if all of it is here."""
        if not MAGIC.startswith(self._buffer[: len(MAGIC)]):
            raise FrameError("not a frame")
        if len(self._buffer) < HEADER_SIZE:
            return None
        _, head_size, blob_size, body_size = _LENGTHS.unpack_from(self._buffer)
        size = head_size + blob_size
        if head_size > self._max_head or blob_size > self._max_blob or body_size > size:
            raise FrameError("an oversize frame")
        self.awaited = HEADER_SIZE + body_size
        if len(self._buffer) < self.awaited:
            return None
        if len(self._buffer) == self.awaited:  # A large frame mostly comes alone, and then needs no copy.
            frame, self._buffer = memoryview(self._buffer), bytearray()
        else:
            frame = memoryview(self._buffer[: self.awaited])
            del self._buffer[: self.awaited]  # Unlike slicing, this does not copy the frames behind it.
        self.awaited = 0
        self.decoded += size
        body = frame[HEADER_SIZE:]
        if _CRC.unpack_from(frame, _LENGTHS.size)[0] != zlib.crc32(body, zlib.crc32(frame[: _LENGTHS.size])):
            raise FrameError("a damaged frame")
        if body_size < size:
            body = memoryview(_inflate(body, size))
        return _parse_head(bytes(body[:head_size])), bytes(body[head_size:])


def _inflate(body: memoryview, size: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        contents = inflater.decompress(body, size + 1)
    except zlib.error as error:
        raise FrameError("a frame that does not decompress") from error
    if len(contents) != size or not inflater.eof:
        raise FrameError("a frame of another size than it claims")
    return contents


def _parse_head(text: bytes) -> Head:
    try:
        head = json.loads(text.decode("ascii"))
    except (ValueError, RecursionError) as error:
        raise FrameError("a head that is not JSON") from error
    if not isinstance(head, dict):
        raise FrameError("a head that is not an object")
    return head
