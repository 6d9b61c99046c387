"""Reading bytes together with the state of the file that they came from."""

from __future__ import annotations

import errno
import os
import time
from stat import S_ISDIR, S_ISLNK, S_ISREG

from . import stats, writers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .channel import Reply
    from .frames import Frame, Head

_PAUSES = (0, 0, 0.001, 0.004, 0.015)  # Before each try at a file that keeps changing.
_FRAME_BYTES = 256 << 10
_FRAME_FILES = 512


def read(request: Head) -> Frame:
    fields, data, is_settled = _read(request["path"].encode("latin-1"), request["offset"], request["length"])
    return {"stat": [*fields, None], "settled": is_settled}, data


def read_after(request: Head) -> Frame:
    """As `read`, if the bytes before the offset have the given hash. Otherwise the reply is empty."""
    offset, descriptor = request["offset"], open_regular(request["path"].encode("latin-1"), os.O_RDONLY)
    try:
        first = stats.fields(b"", descriptor)
        is_settled = writers.is_settled(descriptor, first)
        if first[1] < offset or _sha256(descriptor, offset) != request["sha256"]:
            return {}, b""
        fields, data = _read_steadily(descriptor, stats.fields(b"", descriptor), offset, request["length"])
        if fields[1:4] != first[1:4]:  # That may have been an append, or a write to what was already hashed.
            is_settled = False
            if fields[1] < offset or _sha256(descriptor, offset) != request["sha256"]:
                return {}, b""
        return {"stat": [*fields, None], "settled": is_settled}, data
    finally:
        os.close(descriptor)


def pack(request: Head, reply: Reply) -> Frame:
    """A frame's head has, for each file whose bytes are in its blob, its index, its stat and whether it is settled."""
    files: list[object] = []
    contents: list[bytes] = []
    size = 0
    for index, (name, most) in enumerate(request["files"]):
        if files and (index == 1 or size >= _FRAME_BYTES or len(files) >= _FRAME_FILES):
            reply.send({"files": files}, b"".join(contents))
            files, contents, size = [], [], 0
        path = name.encode("latin-1")
        if stats.is_pseudo(path):
            continue
        try:
            fields, data, is_settled = _read(path, 0, most)
        except OSError:
            continue
        if len(data) == fields[1]:
            files.append((index, [*fields, None], is_settled))
            contents.append(data)
            size += len(data)
    return {"files": files}, b"".join(contents)


def require_regular(info: os.stat_result) -> None:
    if not S_ISREG(info.st_mode):
        mode = info.st_mode
        raise stats.failure(errno.EISDIR if S_ISDIR(mode) else errno.ELOOP if S_ISLNK(mode) else errno.EINVAL)


def open_regular(path: bytes, flags: int) -> int:
    require_regular(os.lstat(path))  # Merely opening a device or a FIFO has effects.
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        require_regular(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def read_range(descriptor: int, offset: int, length: int) -> bytes:
    """Short only at the end of the file."""
    pieces = []
    while length > 0:
        piece = os.pread(descriptor, length, offset)
        if not piece:
            break
        pieces.append(piece)
        offset += len(piece)
        length -= len(piece)
    return b"".join(pieces)


def _sha256(descriptor: int, length: int) -> str:
    import hashlib  # It is slow to import, and seldom needed.

    digest = hashlib.sha256()
    for start in range(0, length, _FRAME_BYTES):
        digest.update(read_range(descriptor, start, min(_FRAME_BYTES, length - start)))
    return digest.hexdigest()


def _read(path: bytes, offset: int, length: int) -> tuple[tuple[int, ...], bytes, bool | None]:
    descriptor = open_regular(path, os.O_RDONLY)
    try:
        first = stats.fields(b"", descriptor)
        if stats.is_pseudo(path):
            return first, read_range(descriptor, offset, length), False
        is_settled = writers.is_settled(descriptor, first)
        fields, data = _read_steadily(descriptor, first, offset, length)
        return fields, data, is_settled if fields[2:4] == first[2:4] else False
    finally:
        os.close(descriptor)


def _read_steadily(descriptor: int, after: tuple[int, ...], offset: int, length: int) -> tuple[tuple[int, ...], bytes]:
    earlier = None  # What the last try read, if the file grew during it.
    for pause in _PAUSES:
        if pause:
            time.sleep(pause)
        before = stats.fields(b"", descriptor) if pause else after
        size = before[1]
        expected = max(0, min(length, size - offset))
        data = read_range(descriptor, offset, expected)
        after = stats.fields(b"", descriptor)
        is_full = len(data) == expected
        if after[1:4] == before[1:4]:
            # Some filesystems overstate sizes.
            return (before if is_full else (before[0], offset + len(data), *before[2:])), data
        has_grown = is_full and after[1] > size
        # Growing twice over the same bytes tells appending from being rewritten at greater length.
        if has_grown and earlier is not None and data.startswith(earlier):
            return before, data
        earlier = data if has_grown else None
    if is_full and after[1] == size:
        return before, data  # Forever changed in place, as a database is: a local reader would see no better.
    raise stats.failure(errno.EAGAIN)
