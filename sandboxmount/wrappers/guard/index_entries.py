"""Whether an index names a file outside its worktree. Git checks a path as it adds it, but not as it reads it."""

import struct
from collections.abc import Container, Iterator
from contextlib import suppress

from sandboxmount.vfs import git_index
from sandboxmount.vfs.git_index import END_OF_ENTRIES, HASH_SIZES, Entry, TooLongError

_OFFSET_TABLE, _SPARSE = b"IEOT", b"sdir"


def objection(index: bytes, top_names: Container[bytes]) -> bytes | None:
    """Why git must not read it, if so. `top_names` are those in this machine's root directory.

    An index does not say how long its hashes are, so it must be harmless when read either way.
    """
    try:
        return _objection(index, top_names)
    except TooLongError:
        return b"an index whose names are too long"


def _objection(index: bytes, top_names: Container[bytes]) -> bytes | None:
    room = 8 * len(index) + (16 << 20)  # In version 4, a few bytes can stand for a long name.

    def read(at: int, count: int, hash_size: int) -> Iterator[Entry]:
        nonlocal room
        for entry in git_index.entries(index, at, count, hash_size):
            if (room := room - len(entry.name)) < 0:
                raise TooLongError
            yield entry

    if index[:4] != b"DIRC" or len(index) < 12:
        return None  # Git reads no entry of this.
    count, is_understood = int.from_bytes(index[8:12]), False
    for hash_size in HASH_SIZES:
        entries: list[Entry] = []
        fits = False
        with suppress(*git_index.MALFORMED):
            entries.extend(read(12, count, hash_size))
            extensions = git_index.extensions(index, entries[-1].end if entries else 12, hash_size)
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
        for name, *_ in entries:
            # Read the wrong way, an honest index can have a name that starts with a slash.
            is_absolute = name[:1] == b"/" and (fits or name.lstrip(b"/.").partition(b"/")[0] in top_names)
            if is_absolute or _leaves_worktree(name):
                return b"an entry for " + name
        if not fits and index[-hash_size - 32 :].startswith(END_OF_ENTRIES) and hash_size == 20:
            return b"an index that is not understood"
    return None if is_understood else b"an index that is not understood"


def _leaves_worktree(name: bytes) -> bool:
    return (b".." in name or b".git" in name) and not {b"..", b".git"}.isdisjoint(name.split(b"/"))
