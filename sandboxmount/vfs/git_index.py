"""Reads an index as git would, whatever its bytes. Where git would stop, this raises one of `MALFORMED`."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

HASH_SIZES = (20, 32)  # An index does not say which it has.
MALFORMED = (ValueError, IndexError, struct.error)
END_OF_ENTRIES = b"EOIE"
_EXTENDED, _KNOWN_EXTENDED, _LENGTH = 0x4000, 0x6000, 0xFFF


class TooLongError(Exception):
    """Git would read on, so this is no reason to take the index for one with the other hash."""


class Entry(NamedTuple):
    name: bytes
    is_directory: bool
    has_stated_length: bool
    start: int
    name_end: int
    end: int


def entries(index: bytes, at: int, count: int, hash_size: int) -> Iterator[Entry]:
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
            raise TooLongError
        previous = prefix + index[name_at:end]
        at = end + 1 if is_compressed else end + 8 - (end - start) % 8
        # Git copies one byte more, and goes by the NUL.
        name = (previous + index[end : end + 1]).partition(b"\0")[0]
        yield Entry(name, index[start + 26] >> 4 == 4, name == previous and end < len(index), start, end, at)


def _number(index: bytes, at: int) -> tuple[int, int]:
    value = index[at] & 0x7F
    while index[at] & 0x80:
        at += 1
        value = ((value + 1) << 7 | index[at] & 0x7F) & (1 << 64) - 1
    return value, at + 1


def extensions(index: bytes, start: int, hash_size: int) -> dict[bytes, bytes]:
    found, at = {}, start
    while at < len(index) - hash_size:
        name, size = struct.unpack_from(">4sI", index, at)
        if name in found:
            raise ValueError
        found[name], at = index[at + 8 : at + 8 + size], at + 8 + size
    # With threads, git finds the extensions through a record at the end.
    last = index[-hash_size - 32 :]
    if at != len(index) - hash_size or (last[:4] == END_OF_ENTRIES and int.from_bytes(last[8:12]) != start):
        raise ValueError
    return found
