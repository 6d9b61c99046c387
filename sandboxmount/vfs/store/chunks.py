"""Cached bytes: a small chunk is a row of the index, and a larger one is a file beside it.

A chunk never changes, so mounts need not agree on who writes. It lasts while a row of `pieces` names it.
"""

import os
import shutil
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sandboxmount.vfs.store.index import Index, Statement

_SUFFIX = ".chunk"
LARGEST_ROW = 256 << 10
_CHECKED_BYTES = 64 << 10  # Each run of this many has a checksum, so a short read need not check a whole block.


class Block(NamedTuple):
    """All of a chunk, or a part of one that was a spool file, or a segment of format 1."""

    chunk: int  # Negative for a file.
    offset: int
    length: int
    checksums: bytes


def checksums(data: bytes) -> bytes:
    if 0 < len(data) <= _CHECKED_BYTES:
        return zlib.crc32(data).to_bytes(4)
    view, runs = memoryview(data), range(0, len(data), _CHECKED_BYTES)
    return b"".join([zlib.crc32(view[start : start + _CHECKED_BYTES]).to_bytes(4) for start in runs])


class Chunks:
    def __init__(self, index: Index) -> None:
        self.unsaved: dict[int, bytes] = {}  # No row names these yet. A file's bytes are left out.
        self.is_in_log = False  # Whether the index's log may still hold bytes that were removed.
        self._index = index
        self._held: set[int] = set()  # Linked files, which rows may yet come to name.
        self._last_number = 0

    def add(self, data: bytes) -> Block:
        """Raises OSError."""
        chunk = self._new_number() * (-1 if len(data) > LARGEST_ROW else 1)
        self.unsaved[chunk] = data if chunk > 0 else b""
        if chunk < 0:
            with open(os.open(self._path(chunk), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(data)
        return Block(chunk, 0, len(data), checksums(data))

    def link(self, file: Path) -> int | None:
        """Make a chunk of a file without copying it. It stays until `release`. None if it is on another disk."""
        with suppress(OSError):
            os.link(file, self._path(chunk := -self._new_number()))
            self._held.add(chunk)
            return chunk
        return None

    def release(self, chunk: int) -> None:
        self._held.remove(chunk)
        self.unsaved[chunk] = b""

    def can_rewrite(self, chunk: int) -> bool:
        """Whether all of a file's rows are known, and the disk has room for its bytes, in the index's log too."""
        with suppress(OSError):
            needed = 2 * 512 * os.stat(path := self._path(chunk)).st_blocks + LARGEST_ROW
            return chunk not in self._held and shutil.disk_usage(path).free > needed
        return False

    def exists(self, chunk: int) -> bool:
        return os.path.exists(self._path(chunk))

    def has(self, block: Block) -> bool:
        """False if it has been evicted, or cut short as by a power cut."""
        if block.chunk > 0:
            return block.chunk in self.unsaved or bool(self._index.query("SELECT 1 FROM chunks WHERE id = ?", block[0]))
        with suppress(OSError):
            return os.stat(self._path(block.chunk)).st_size >= block.offset + block.length
        return False

    def read(self, block: Block, start: int, stop: int) -> bytes | None:
        """A range of the block. None if it has been removed or damaged."""
        if data := self.unsaved.get(block.chunk):
            return data[start:stop]
        first, last = start // _CHECKED_BYTES, -(-stop // _CHECKED_BYTES)
        skipped, end = first * _CHECKED_BYTES, min(last * _CHECKED_BYTES, block.length)
        if block.chunk > 0:
            rows = self._index.query("SELECT data FROM chunks WHERE id = ?", block.chunk)
            data = rows[0][0][skipped:end] if rows and isinstance(rows[0][0], bytes) else None
        else:
            with suppress(OSError), open(self._path(block.chunk), "rb", buffering=0) as file:
                data = os.pread(file.fileno(), end - skipped, block.offset + skipped)
        is_sound = data and checksums(data) == block.checksums[4 * first : 4 * last]
        return data[start - skipped : stop - skipped] if data and is_sound else None

    def commit(self, edits: list[Statement], named: Collection[int], unnamed: Collection[int]) -> bool:
        """Edit `pieces`, which then names some chunks and may no longer name others. False if the index is busy."""
        new = [(chunk, data) for chunk, data in self.unsaved.items() if data and chunk in named]
        unused = "DELETE FROM chunks WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM pieces WHERE chunk = ?1)"
        if not self._index.write([*edits, (unused, zip(unnamed)), ("REPLACE INTO chunks VALUES (?, ?)", new)]):
            return False
        self.is_in_log |= any(chunk > 0 for chunk in unnamed)
        files, self.unsaved = [chunk for chunk in (*unnamed, *self.unsaved) if chunk < 0], {}
        self._remove_unnamed(files)
        return True

    def remove_orphans(self) -> None:
        """A kill or damage leaves files that no row names. So does another mount, until it saves."""
        numbers = (path.stem for path in self._index.path.parent.glob(f"*{_SUFFIX}"))
        self._remove_unnamed({-int(number) for number in numbers if number.isdecimal()} - self.unsaved.keys())

    def _remove_unnamed(self, files: Collection[int]) -> None:
        for chunk in files:
            if not (chunk in self._held or self._index.query("SELECT 1 FROM pieces WHERE chunk = ? LIMIT 1", chunk)):
                with suppress(OSError):
                    os.unlink(self._path(chunk))

    def _new_number(self) -> int:
        self._last_number = max(self._last_number + 1, time.time_ns())
        return self._last_number

    def _path(self, chunk: int) -> str:
        return f"{self._index.path.parent}/{-chunk}{_SUFFIX}"
