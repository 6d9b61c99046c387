"""Bytes written here that the sandbox does not have yet, as layers over the file that it has."""

import bisect
import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sandboxmount.remote import Version, os_error

Extent = tuple[int, int]


@dataclass(eq=False)
class Layer:
    """A sparse local file that holds each written range at its own offset."""

    file: Path | None
    size: int  # Of the whole file, with this layer on top.
    keep: int  # How much of what is below shows through. Past that, unwritten ranges are zeros.
    descriptor: int | None = None  # Open only while it is written to, or when `file` may vanish.
    extents: list[Extent] = field(default_factory=list)  # In order, and apart.
    append: bool = False
    number: int = 0  # Of the change that carries it.
    error: int = 0  # Why that change was parked.

    @property
    def is_whole(self) -> bool:
        """Whether nothing shows through from below."""
        return not self.append and (self.keep == 0 or self.extents == [(0, self.size)])

    def write(self, offset: int, data: bytes) -> None:
        assert self.descriptor is not None
        if os.pwrite(self.descriptor, data, offset) != len(data):
            raise os_error(errno.ENOSPC)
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
        if self.descriptor is not None:
            os.ftruncate(self.descriptor, self.extents[-1][1] if self.extents else 0)

    def fill(self, buffer: bytearray, origin: int, wanted: Iterable[Extent]) -> list[Extent]:
        """Copy what it holds of `wanted` into a buffer that starts at `origin`. Returns what shows from below."""
        held, gaps = self._divide(wanted)
        for start, end in held:
            buffer[start - origin : end - origin] = self.read(start, end - start)
        return gaps

    def gaps_in(self, wanted: Iterable[Extent]) -> list[Extent]:
        return self._divide(wanted)[1]

    def read(self, offset: int, length: int) -> bytes:
        if self.descriptor is not None:
            data = os.pread(self.descriptor, length, offset)
        else:
            assert self.file is not None
            with self.file.open("rb", buffering=0) as source:
                data = os.pread(source.fileno(), length, offset)
        if len(data) != length:
            raise os_error(errno.EIO)
        return data

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    def _divide(self, wanted: Iterable[Extent]) -> tuple[list[Extent], list[Extent]]:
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


@dataclass(eq=False)
class Draft:
    """The layer that writes go to, and what else will travel with it as one change."""

    layer: Layer
    base: Version
    create: bool = False
    exclusive: bool = False
    cut: bool = False  # It shortens the file.
    attributes: dict[str, int] = field(default_factory=dict)  # Fields of Change.
    sent_ahead: int = 0  # Bytes from the start that may be on their way already. -1 once any were redone.
    error: int = 0  # The last write failed locally, so this is not what its writer meant.
