"""Lets a program read through a file that is being appended to, such as a log, at the speed of one that is not.

Each append makes a new version, so every piece that is read ahead arrives under another one. Nothing proves that a
longer file has kept its beginning. So such a piece is never cached as the current version. It serves only for a
moment, and only readers who had the file open before it was asked for, who could have seen those very bytes.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import cachetools
import trio

from sandboxmount.remote import Chunk, Stat
from sandboxmount.vfs.cache.contents import RemoteFile

_MOST_FILES = 32
_MOST_PIECES = 64
_NARROWEST_WINDOW = 1 << 20
_NARROW_SECONDS = 10.0


class Piece(NamedTuple):
    start: int
    stop: int
    stat: Stat
    asked: float
    arrived: float


@dataclass
class _File:
    pieces: deque[Piece] = field(default_factory=lambda: deque(maxlen=_MOST_PIECES))
    window: int = 0  # The most to read ahead, until `narrow_until`.
    narrow_until: float = -math.inf


def differ_by_appends(one: Stat, other: Stat) -> bool:
    """Whether they could be one file before and after an append, in either order."""
    is_same_file = one.inode != 0 and one.identity == other.identity
    return is_same_file and one.size != other.size and (one.size - other.size) * (one.ctime_ns - other.ctime_ns) >= 0


class GrowingFiles:
    def __init__(self, life: float) -> None:
        """`life` is for how many seconds a piece serves."""
        self._life = life
        self._files = cachetools.LRUCache[bytes, _File](_MOST_FILES)

    def note_arrival(self, path: bytes, start: int, chunk: Chunk, asked: float) -> None:
        piece = Piece(start, start + len(chunk.data), chunk.stat, asked, trio.current_time())
        self._files.setdefault(path, _File()).pieces.append(piece)

    def piece_at(self, file: RemoteFile, offset: int, opened_at: float) -> Piece | None:
        """One of another version, which a reader of this version may be given."""
        if (known := self._files.get(file.path)) is None:
            return None
        for piece in reversed(known.pieces):
            is_usable = piece.start <= offset < piece.stop and piece.asked >= opened_at
            if is_usable and differ_by_appends(piece.stat, file.stat):
                if (now := trio.current_time()) - piece.arrived < self._life:
                    return piece
                # The reader is too slow for so much to be fetched ahead.
                unread = sum(each.stop - each.start for each in known.pieces if each.stop > offset)
                known.window, known.narrow_until = max(unread // 4, _NARROWEST_WINDOW), now + _NARROW_SECONDS
                known.pieces.clear()
                return None
        return None

    def has_seen_only_appends(self, file: RemoteFile) -> bool:
        """Whether pieces have just arrived, and show no change to the file other than appends."""
        pieces = known.pieces if (known := self._files.get(file.path)) else ()
        stats = [piece.stat for piece in pieces if trio.current_time() - piece.arrived < self._life]
        return bool(stats) and all(
            stat.version == file.stat.version or differ_by_appends(stat, file.stat) for stat in stats
        )

    def narrowed(self, path: bytes, window: int) -> int:
        known = self._files.get(path)
        return min(window, known.window) if known and trio.current_time() < known.narrow_until else window
