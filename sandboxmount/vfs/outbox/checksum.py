"""The checksum of a write's bytes. docs/internals/journal.md defines it.

It is made of one CRC for each block of the spool file, so that a write to a huge file costs no more than its blocks.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_BLOCK = 128 << 10

Extent = tuple[int, int]  # A start and an end.
Read = Callable[[int, int], bytes]  # It takes an offset and a length, and raises OSError if any of that is missing.


class _Span(NamedTuple):
    """A range within one block, and the CRC of its bytes."""

    start: int
    end: int
    crc: int


class BlockSums:
    """The CRCs of a file's blocks, as far as they are known. Any other is read from the file when it is needed."""

    __slots__ = ("_spans",)

    def __init__(self) -> None:
        self._spans: dict[int, _Span] = {}  # By block number.

    def note_write(self, offset: int, data: bytes, read: Read) -> None:
        """The file has the data already. Only a write that is out of sequence makes this read, two blocks at most."""
        view = memoryview(data)
        for start, end in _cut_at_blocks(offset, offset + len(data)):
            piece, known = view[start - offset : end - offset], self._spans.pop(start // _BLOCK, None)
            if known is None or (start <= known.start and known.end <= end):
                span = _Span(start, end, zlib.crc32(piece))
            elif start == known.end:
                span = _Span(known.start, end, zlib.crc32(piece, known.crc))
            else:
                span = _read_span(min(start, known.start), max(end, known.end), read)
            self._spans[start // _BLOCK] = span

    def forget(self, start: int, end: int | None = None) -> None:
        """The bytes in this range, which by default has no end, are no longer known."""
        spans = self._spans.items()
        self._spans = {block: s for block, s in spans if s.end <= start or (end is not None and end <= s.start)}

    def checksum(self, extents: Iterable[Extent], read: Read) -> int:
        covered: dict[int, Extent] = {}
        for extent in extents:
            for start, end in _cut_at_blocks(*extent):
                first, _ = covered.get(start // _BLOCK, (start, end))
                covered[start // _BLOCK] = first, end
        total = 0
        for block, (start, end) in covered.items():
            span = self._spans.get(block)
            if span is None or (span.start, span.end) != (start, end):
                span = _read_span(start, end, read)
            total = zlib.crc32(span.crc.to_bytes(4, "big"), total)
        return total


def _cut_at_blocks(start: int, end: int) -> Iterator[Extent]:
    while start < end:
        stop = min(end, (start // _BLOCK + 1) * _BLOCK)
        yield start, stop
        start = stop


def _read_span(start: int, end: int, read: Read) -> _Span:
    return _Span(start, end, zlib.crc32(read(start, end - start)))
