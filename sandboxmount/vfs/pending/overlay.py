"""Bytes that the sandbox does not have yet, as layers over the file that it has."""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sandboxmount.vfs.outbox import Spool

Extent = tuple[int, int]  # A start and an end.


@dataclass(eq=False, slots=True)
class Layer:
    """What one write does to the file below it."""

    size: int  # Of the whole file, with this layer on top.
    keep: int  # How much of what is below shows through. Past that, unwritten ranges are zeros.
    is_append: bool = False
    spool: Spool | None = None  # None until something is written.
    extents: list[Extent] = field(default_factory=list)  # The written ranges, in order. No two touch.

    @property
    def is_whole(self) -> bool:
        """Whether nothing shows through from below."""
        return not self.is_append and (self.keep == 0 or self.extents == [(0, self.size)])

    @property
    def ends_in_hole(self) -> bool:
        """Whether a truncation, and no write, has made it longer than what it keeps."""
        return self.size > max(self.keep, self.extents[-1][1] if self.extents else 0)

    @property
    def length(self) -> int:
        return sum(end - start for start, end in self.extents)

    def write(self, offset: int, data: bytes) -> None:
        assert self.spool is not None
        self.spool.write(offset, data)
        start, end = offset, offset + len(data)
        first = bisect.bisect_left(self.extents, start, key=lambda extent: extent[1])
        last = bisect.bisect_right(self.extents, end, key=lambda extent: extent[0])
        if first < last:
            start, end = min(start, self.extents[first][0]), max(end, self.extents[last - 1][1])
        self.extents[first:last] = [(start, end)]
        self.size = max(self.size, end)

    def truncate(self, size: int) -> None:
        self.extents = [(start, min(end, size)) for start, end in self.extents if start < size]
        self.keep, self.size = min(self.keep, size), size
        if self.spool:
            self.spool.truncate(self.extents[-1][1] if self.extents else 0)

    def read(self, start: int, end: int) -> bytes:
        """The range must lie within one extent."""
        assert self.spool is not None
        return self.spool.read(start, end - start)

    def close(self) -> None:
        if self.spool:
            self.spool.close()

    def divide(self, wanted: Iterable[Extent]) -> tuple[list[Extent], list[Extent]]:
        """The parts of those ranges that it holds, and the parts that show through from below."""
        held: list[Extent] = []
        gaps: list[Extent] = []
        for first, stop in wanted:
            position = first
            index = bisect.bisect_right(self.extents, position, key=lambda extent: extent[1])
            while index < len(self.extents) and self.extents[index][0] < stop:
                start, end = max(self.extents[index][0], position), min(self.extents[index][1], stop)
                gaps.append((position, start))
                held.append((start, end))
                position, index = end, index + 1
            gaps.append((position, stop))
        return held, [(start, min(end, self.keep)) for start, end in gaps if start < min(end, self.keep)]


def read_layers(layers: Sequence[Layer], start: int, stop: int) -> tuple[bytearray, list[Extent]]:
    """A range as the layers have it, oldest first, and the gaps in it that the sandbox's file must fill."""
    buffer, gaps = bytearray(max(0, stop - start)), [(start, stop)] if start < stop else []
    for layer in reversed(layers):
        held, gaps = layer.divide(gaps)
        for first, last in held:
            buffer[first - start : last - start] = layer.read(first, last)
    return buffer, gaps


def unwritten_ranges(layers: Sequence[Layer], size: int) -> list[Extent]:
    """Where the sandbox's file shows through all of the layers."""
    gaps = [(0, size)]
    for layer in reversed(layers):
        gaps = layer.divide(gaps)[1]
    return gaps
