"""Ranges of bytes on local disk, by file version.

A version nearly always names its bytes exactly. Where it may not, the bytes are trusted only by the mount that has
them, perhaps only until they expire, or by none. Untrusted bytes are still what was last seen, which is all that a
mount with no link can ask for.

A guess is a file that was prefetched. It may be a secret that the user never opens, so it stays in memory until then.
"""

import bisect
import logging
import math
import os
import secrets
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sandboxmount.vfs.store.chunks import LARGEST_ROW, Block, checksums
from sandboxmount.vfs.store.guesses import Guesses
from sandboxmount.vfs.store.index import Index
from sandboxmount.vfs.store.pieces import EVERY_MOUNT, NO_MOUNT, Entry, Key, Piece, Pieces

log = logging.getLogger(__name__)

_MOST_IN_MEMORY = 20_000
_MOST_ADOPTED = 64  # Each is an open file.
_LONGEST_COPY = 1 << 20
_LAST_OFFSET = (1 << 63) - 1


class ContentStore:
    def __init__(self, index: Index, limit: int, make_room: Callable[[int], None], on_edit: Callable[[], None]) -> None:
        """`make_room` is told of bytes before they are added. It may save, so no entry may be half edited then."""
        self.limit = limit
        self.table = Pieces(index)
        self.guesses = Guesses()
        self.to_rewrite: set[int] = set()  # Chunk files that may hold bytes which no piece uses.
        self._index = index
        self._chunks = self.table.chunks
        self._make_room = make_room
        self._on_edit = on_edit
        self._mount_id = secrets.randbits(62) + 1
        self._entries = OrderedDict[Key, Entry]()
        self._unsaved: dict[Key, Entry] = {}
        self._adopted: deque[tuple[Entry, int, int | None]] = deque()  # With a descriptor, and its chunk if linked.

    def cached_up_to(self, key: Key, offset: int, stop: int, *, trusted_only: bool) -> int:
        """Where the bytes that are cached from `offset` on end, or `stop`. This counts as use."""
        pieces = self._use(self._entry(key), offset, stop, trusted_only)
        return min(pieces[-1].end, stop) if pieces else offset

    def read(self, key: Key, offset: int, stop: int, *, trusted_only: bool) -> bytes:
        """As much of the range's beginning as is cached and sound."""
        entry, parts = self._entry(key), []
        for piece in self._use(entry, offset, stop, trusted_only):
            if (data := self._read_piece(entry, piece, offset, min(piece.end, stop))) is None:
                break
            parts.append(data)
            offset = piece.end
        return b"".join(parts)

    def holds(self, key: Key) -> bool:
        """Whether any of its bytes are here, trusted or not."""
        return bool(self._entry(key).pieces)

    def layout(self, key: Key) -> list[Piece]:
        """While this stays the same, so do the bytes."""
        return list(self._entry(key).pieces)

    def is_in_memory(self, key: Key) -> bool:
        """Whether this mount has used the key lately."""
        return key in self._entries

    def may_be_appended_to(self, key: Key) -> bool:
        """Whether a pin would rather check its bytes against a longer version than fetch them again."""
        return key[1].size > LARGEST_ROW and self._entry(key).is_pinned

    def expiry(self, key: Key) -> float:
        return self._entry(key).trusted_until

    def expire(self, key: Key, at: float) -> None:
        entry = self._entry(key)
        if at < entry.trusted_until:
            entry.trusted_until = at
            self._note_edit(entry)

    def put(
        self, key: Key, path: bytes, offset: int, data: bytes, *, outlasts_mount: bool = False, is_guess: bool = False
    ) -> None:
        """Does nothing if there is no room. With `outlasts_mount`, later mounts trust it too, unless it expires."""
        is_guess = is_guess and not any(isinstance(piece.source, Block) for piece in self._entry(key).pieces)
        if (fits := len(data) <= min(self.limit // 2, _LAST_OFFSET - offset)) and not is_guess:
            self._make_room(len(data))
        entry = self._for_writing(key, path, outlasts_mount, is_whole=len(data) == key[1].size)
        self._drop_range(entry, offset, offset + len(data))
        if is_guess and len(data) == key[1].size:
            self.guesses.add(entry, data)
        elif fits and not is_guess:
            self._add(entry, offset, data)

    def keep(self, key: Key) -> None:
        """If it is a guess, store it."""
        pieces = self._entry(key).pieces
        if pieces and isinstance(guess := pieces[0].source, bytes):
            self._make_room(len(guess))
            entry = self._entry(key)
            pieces = entry.pieces
            self.guesses.discard(entry)
            for start, end, _, source in pieces:
                if isinstance(source, bytes):
                    self._add(entry, start, source[start:end])

    def doubt_guess(self, path: bytes) -> None:
        if self.guesses.doubt(path):
            self._on_edit()

    def adopt(self, key: Key, path: bytes, file: Path, extents: Collection[tuple[int, int]]) -> None:
        """Take these ranges from a file that is about to lose its name. Long ones are read later. Raises OSError."""
        entry = self._for_writing(key, path, outlasts_mount=False)
        for start, end in extents:
            self._drop_range(entry, start, end)
        self.keep(key)
        if (length := sum(end - start for start, end in extents)) > self.limit // 2:
            return
        while len(self._adopted) >= _MOST_ADOPTED:
            self.read_adopted()
        self._make_room(length)
        descriptor = os.open(file, os.O_RDONLY)
        pieces = [Piece(start, end, 0, descriptor) for start, end in extents]
        entry.pieces = sorted(entry.pieces + pieces, key=lambda piece: piece.start)
        if length > _LONGEST_COPY:
            self._adopted.append((entry, descriptor, self._chunks.link(file)))
            self._note_edit(entry)
            return
        for piece in pieces:
            self._store(entry, piece, None)
        os.close(descriptor)

    def restore(self, key: Key, path: bytes, pieces: list[Piece]) -> None:
        """Take blocks that are on disk already. They are pinned if a pin covers the path."""
        self._note_edit(Entry(key, path, is_pinned=True, pieces=pieces, epoch=self._index.epoch))

    def move_prefix(self, old: Key, new: Key, path: bytes, keep: int, *, distrust: bool = False) -> None:
        """The new version starts with `keep` bytes of the old, which is dropped."""
        entry = self._entry(old)
        self._drop_range(entry, keep, _LAST_OFFSET)
        entry.trusted_by = self._mount_id if self._is_trusted(entry) and not distrust else NO_MOUNT
        entry.key, entry.path, entry.trusted_until = new, path, math.inf if distrust else entry.trusted_until
        self.drop(old)
        self._note_edit(entry)

    def move_verified(self, old: Key, new: Key, path: bytes) -> None:
        """The bytes are known to be right, so every mount trusts them, whenever they were read."""
        self.move_prefix(old, new, path, new[1].size)
        entry = self._entry(new)
        entry.trusted_by, entry.trusted_until = EVERY_MOUNT, math.inf

    def move_tree(self, source: bytes, destination: bytes, *, stays_pinned: bool) -> None:
        """We have renamed a directory. Keys stay as they are."""
        self.table.move_tree(source, destination, stays_pinned=stays_pinned)
        for entry in {*self._entries.values(), *self._unsaved.values()}:
            entry.follow(source, destination)
        self._on_edit()

    def share(self, key: Key, other: Key, path: bytes) -> None:
        """Another name of the file has the same bytes. Those that are only adopted so far are left out."""
        if other != key:
            entry = self._entry(key)
            pieces = [piece for piece in entry.pieces if not isinstance(piece.source, int)]
            self._note_edit(replace(entry, key=other, path=path, pieces=pieces))

    def drop(self, key: Key) -> None:
        self._note_edit(Entry(key))

    def set_pinned(self, key: Key, is_pinned: bool) -> None:
        """Its bytes are not evicted while it has this mark and one of the source's pins covers its path."""
        if is_pinned:
            self.keep(key)
        if (entry := self._entry(key)).pieces:
            entry.is_pinned = is_pinned
            self._note_edit(entry)

    # For the store.

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def read_adopted(self) -> bool:
        """Take one short step. False if there was nothing left to read."""
        if not self._adopted:
            return False
        entry, descriptor, chunk = self._adopted[0]
        piece = next((piece for piece in entry.pieces if piece.source == descriptor), None)
        if piece and self._entry(entry.key) is entry:
            self._store(entry, piece._replace(end=min(piece.end, piece.start + _LONGEST_COPY)), chunk)
        else:
            self.release_adopted()
        return True

    def release_adopted(self) -> bool:
        """Give up the oldest adopted file. False if there is none."""
        if not self._adopted:
            return False
        entry, descriptor, chunk = self._adopted.popleft()
        entry.pieces = [piece for piece in entry.pieces if piece.source != descriptor]
        os.close(descriptor)
        if chunk:
            self._chunks.release(chunk)
        return True

    def rewrite(self, chunk: int) -> Iterator[None]:
        """Copy the saved pieces out of a chunk, in short steps. It goes at the next save."""
        for key in self.table.keys_in(chunk):
            while piece := next((each for each in self._entry(key).pieces if self._chunk_of(each) == chunk), None):
                self._store(self._entry(key), piece, None)
                yield

    def save(self, pins: Collection[bytes]) -> bool:
        """False if it must be tried again."""
        if is_saved := self.table.save(self._unsaved.values(), pins):
            self._unsaved.clear()
        return is_saved

    def _entry(self, key: Key) -> Entry:
        if (entry := self._entries.get(key)) and entry.epoch == self._index.epoch:
            self._entries.move_to_end(key)
            return entry
        entry = self._entries.pop(key, None) or self._unsaved.get(key)
        if entry and entry.epoch != self._index.epoch:
            entry.epoch = self._index.epoch
            entry.pieces = [
                each for each in entry.pieces if not isinstance(each[3], Block) or self._chunks.has(each[3])
            ]
            if not (entry.pieces or key in self._unsaved):  # Another mount may have stored its own copy.
                entry = None
        self._entries[key] = entry = entry or self.table.load(key)
        while len(self._entries) > _MOST_IN_MEMORY:
            self._entries.popitem(last=False)
        return entry

    def _is_trusted(self, entry: Entry) -> bool:
        return entry.trusted_by in (EVERY_MOUNT, self._mount_id)

    def _for_writing(self, key: Key, path: bytes, outlasts_mount: bool, *, is_whole: bool = False) -> Entry:
        entry = self._entry(key)
        if is_whole or not (entry.pieces and self._is_trusted(entry)):
            entry.pieces, entry.trusted_by, entry.trusted_until = [], EVERY_MOUNT, math.inf
        if not outlasts_mount:
            entry.trusted_by = self._mount_id
        entry.path = path
        self._note_edit(entry)
        return entry

    def _note_edit(self, entry: Entry) -> None:
        self._entries[entry.key] = self._unsaved[entry.key] = entry
        self._on_edit()

    def _add(self, entry: Entry, offset: int, data: bytes, linked: int | None = None) -> None:
        if not data:
            return
        try:
            block = Block(linked, offset, len(data), checksums(data)) if linked else self._chunks.add(data)
        except OSError as error:
            log.debug("cannot cache: %s", error)
            return
        bisect.insort(entry.pieces, Piece(offset, offset + len(data), offset, block), key=lambda piece: piece.start)
        self.table.used_at[block.chunk] = time.time_ns()
        self._note_edit(entry)

    def _store(self, entry: Entry, piece: Piece, linked: int | None) -> None:
        """Put a block in the piece's place."""
        if data := self._read_piece(entry, piece, piece.start, piece.end):
            self._drop_range(entry, piece.start, piece.end, erase=False)
            self._add(entry, piece.start, data, linked)

    def _read_piece(self, entry: Entry, piece: Piece, start: int, stop: int) -> bytes | None:
        """A piece that cannot be read is dropped."""
        data = None
        if isinstance(piece.source, int):
            with suppress(OSError):
                data = os.pread(piece.source, stop - start, start)
        elif isinstance(piece.source, bytes):
            data = piece.source[start:stop]
        else:
            data = self._chunks.read(piece.source, start - piece.origin, stop - piece.origin)
        if data is None or len(data) != stop - start:
            self._drop_range(entry, piece.start, piece.end)
            return None
        return data

    def _drop_range(self, entry: Entry, start: int, end: int, *, erase: bool = True) -> None:
        pieces = entry.pieces
        first = bisect.bisect_right(pieces, start, key=lambda piece: piece.end)
        last = bisect.bisect_left(pieces, end, key=lambda piece: piece.start)
        if first < last and start < end:
            if erase:  # A linked file holds many pieces, which are too much to copy now.
                self.to_rewrite.update(chunk for chunk in map(self._chunk_of, pieces[first:last]) if chunk < 0)
            rest = pieces[first]._replace(end=start), pieces[last - 1]._replace(start=end)
            pieces[first:last] = kept = [piece for piece in rest if piece.start < piece.end]
            self._note_edit(entry)
            for piece in kept:  # A block is cheap to write again, which erases the part that was cut off.
                if isinstance(piece.source, Block):
                    self._store(entry, piece, None)

    def _chunk_of(self, piece: Piece) -> int:
        """0 if it is in none."""
        if isinstance(piece.source, Block):
            return piece.source.chunk
        return next((chunk or 0 for _, descriptor, chunk in self._adopted if descriptor == piece.source), 0)

    def _use(self, entry: Entry, offset: int, stop: int, trusted_only: bool) -> list[Piece]:
        """The pieces that follow each other from `offset` on."""
        pieces = entry.pieces
        if not pieces or (trusted_only and not self._is_trusted(entry)):
            return []
        first = last = bisect.bisect_right(pieces, offset, key=lambda piece: piece.end)
        while offset < stop and last < len(pieces) and (piece := pieces[last]).start <= offset:
            offset, last = piece.end, last + 1
            if isinstance(piece.source, Block):
                self.table.used_at[piece.source.chunk] = time.time_ns()
        self._on_edit()
        return pieces[first:last]
