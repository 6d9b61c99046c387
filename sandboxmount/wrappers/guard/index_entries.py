"""Whether an index names a file outside its worktree. Git checks a path as it adds it, but not as it reads it."""

import struct
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

_HASH_SIZES = (20, 32)
_EXTENDED, _KNOWN_EXTENDED, _LENGTH = 0x4000, 0x6000, 0xFFF
_END_OF_ENTRIES, _OFFSET_TABLE, _SPARSE = b"EOIE", b"IEOT", b"sdir"


class _TooLongError(Exception):
    """Git would read on, so this is no reason to take the index for one with the other hash."""


class _Entry(NamedTuple):
    name: bytes
    is_directory: bool
    end: int


def objection(index: bytes, top_names: Container[bytes]) -> bytes | None:
    """Why git must not read it, if so. `top_names` are those in this machine's root directory.

    An index does not say how long its hashes are, so it must be harmless when read either way.
    """
    try:
        return _objection(index, top_names)
    except _TooLongError:
        return b"an index whose names are too long"


def _objection(index: bytes, top_names: Container[bytes]) -> bytes | None:
    room = 8 * len(index) + (16 << 20)  # In version 4, a few bytes can stand for a long name.

    def read(at: int, count: int, hash_size: int) -> Iterator[_Entry]:
        nonlocal room
        for entry in _entries(index, at, count, hash_size):
            if (room := room - len(entry.name)) < 0:
                raise _TooLongError
            yield entry

    if index[:4] != b"DIRC" or len(index) < 12:
        return None  # Git reads no entry of this.
    count, is_understood = int.from_bytes(index[8:12]), False
    for hash_size in _HASH_SIZES:
        entries: list[_Entry] = []
        fits = False
        with suppress(ValueError, IndexError, struct.error):
            entries.extend(read(12, count, hash_size))
            extensions = _extensions(index, entries[-1].end if entries else 12, hash_size)
            fits = is_understood = True
            # A tree that stands for a directory can hold any name.
            if _SPARSE in extensions or any(entry.is_directory for entry in entries):
                return b"a sparse index"
            for offset, in_block in struct.iter_unpack(">II", extensions.get(_OFFSET_TABLE, b"")[4:]):
                entries.extend(read(offset, in_block, hash_size))
                if len(entries) > 2 * count:
                    return b"an index whose blocks overlap"
        if not fits and any(entry.is_directory for entry in entries) and _SPARSE in index[entries[-1].end :]:
            return b"a sparse index"
        for name, _, _ in entries:
            # Read the wrong way, an honest index can have a name that starts with a slash.
            is_absolute = name[:1] == b"/" and (fits or name.lstrip(b"/.").partition(b"/")[0] in top_names)
            if is_absolute or _leaves_worktree(name):
                return b"an entry for " + name
        if not fits and index[-hash_size - 32 :].startswith(_END_OF_ENTRIES) and hash_size == 20:
            return b"an index that is not understood"
    return None if is_understood else b"an index that is not understood"


def _leaves_worktree(name: bytes) -> bool:
    return (b".." in name or b".git" in name) and not {b"..", b".git"}.isdisjoint(name.split(b"/"))


def _entries(index: bytes, at: int, count: int, hash_size: int) -> Iterator[_Entry]:
    is_compressed, previous = index[7] == 4, None
    for _ in range(count):
        start, name_at = at, at + 42 + hash_size
        flags = index[name_at - 2] << 8 | index[name_at - 1]
        if flags & _EXTENDED:
            if int.from_bytes(index[name_at : name_at + 2]) & ~_KNOWN_EXTENDED:
                raise ValueError  # Git stops here too.
            name_at += 2
        prefix = b""
        if is_compressed:
            dropped, name_at = _number(index, name_at)
            if previous is not None:
                if dropped > len(previous):
                    raise ValueError
                prefix = previous[: len(previous) - dropped]
        length = flags & _LENGTH
        end = index.index(b"\0", name_at) if length == _LENGTH else name_at + length - len(prefix)
        if end < name_at:
            raise ValueError
        if end - name_at + len(prefix) > 1 << 14:
            raise _TooLongError
        previous = prefix + index[name_at:end]
        at = end + 1 if is_compressed else end + 8 - (end - start) % 8
        # Git copies one byte more, and goes by the NUL.
        yield _Entry((previous + index[end : end + 1]).partition(b"\0")[0], index[start + 26] >> 4 == 4, at)


def _number(index: bytes, at: int) -> tuple[int, int]:
    value = index[at] & 0x7F
    while index[at] & 0x80:
        at += 1
        value = ((value + 1) << 7 | index[at] & 0x7F) & (1 << 64) - 1
    return value, at + 1


def _extensions(index: bytes, start: int, hash_size: int) -> dict[bytes, bytes]:
    found, at = {}, start
    while at < len(index) - hash_size:
        name, size = struct.unpack_from(">4sI", index, at)
        if name in found:
            raise ValueError
        found[name], at = index[at + 8 : at + 8 + size], at + 8 + size
    # With threads, git finds the extensions through a record at the end.
    last = index[-hash_size - 32 :]
    if at != len(index) - hash_size or (last[:4] == _END_OF_ENTRIES and int.from_bytes(last[8:12]) != start):
        raise ValueError
    return found
