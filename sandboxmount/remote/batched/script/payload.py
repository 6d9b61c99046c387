"""A write's bytes: in the request, or in parts in the staging directory."""

from __future__ import annotations

import os
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator


class Payload:
    def __init__(self, inline: memoryview, directory: bytes | None, parts: list[tuple[str, int]]) -> None:
        self._inline = inline
        self.parts = [
            (os.path.join(directory, os.path.basename(name.encode())), length) for name, length in parts if directory
        ]
        self.consumes_parts = False  # Remove each part as it is read, to make room for its bytes.

    def is_complete(self, length: int) -> bool:
        try:
            if any(os.lstat(path).st_size != size for path, size in self.parts):
                return False
        except OSError:
            return False
        return len(self._inline) + sum(size for _, size in self.parts) == length

    def staged_on(self, device: int) -> int:
        """How many bytes removing the parts would free there."""
        return sum(size for path, size in self.parts if os.lstat(path).st_dev == device)

    def pieces(self, start: int = 0) -> Iterator[memoryview]:
        if start < len(self._inline):
            yield self._inline[start:]
        for path, size in self.parts:
            if start < size:
                with open(path, "rb", buffering=0) as part:
                    data = part.read()
                if self.consumes_parts:
                    os.unlink(path)
                yield memoryview(data)[start:]
            start = max(0, start - size)

    def placed(self, extents: list[list[int]]) -> Iterator[tuple[int, memoryview]]:
        """The bytes in pieces, each with its offset in the file."""
        pieces, piece = self.pieces(), memoryview(b"")
        for start, end in extents:
            offset = start
            while offset < end:
                piece = piece or next(pieces)
                count = min(len(piece), end - offset)
                yield offset, piece[:count]
                piece = piece[count:]
                offset += count

    def discard(self) -> None:
        for path, _ in self.parts:
            with suppress(OSError):
                os.unlink(path)
