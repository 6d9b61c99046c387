"""Putting bytes in a file, with no seek or truncation that could be done without: volumes refuse both."""

from __future__ import annotations

import errno
import os
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_IWUSR

from . import attributes, stats
from .channel import write_all
from .reading import open_regular

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from .payload import Payload
    from .step import Step

REFUSALS = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM)  # How a filesystem says that it cannot.
_BLOCK = 1 << 20


@contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_to_write(path: bytes, flags: int, mode: int = 0) -> int:
    if flags & os.O_EXCL or (flags & os.O_CREAT and not os.path.lexists(path)):
        return os.open(path, flags | os.O_WRONLY | os.O_EXCL, S_IMODE(mode))
    flags = flags & ~os.O_CREAT | os.O_WRONLY
    try:
        return open_regular(path, flags)
    except PermissionError as error:
        info = os.lstat(path)
        if error.errno != errno.EACCES or info.st_uid != os.geteuid() or info.st_mode & S_IWUSR:
            raise
    # The client's program opened it while it could, or created it read-only.
    os.chmod(path, S_IMODE(info.st_mode) | S_IWUSR)
    try:
        return open_regular(path, flags)
    finally:
        os.chmod(path, S_IMODE(info.st_mode))


def require_room(path: bytes, needed: int, payload: Payload | None = None) -> None:
    """Raises ENOSPC while the old contents are still whole."""
    if needed <= 0:
        return
    directory = os.path.dirname(path)
    try:
        disk = os.statvfs(directory)
    except OSError:
        return
    free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    if needed <= free or not disk.f_blocks:  # Without a size, it is not a disk that can say.
        return
    if payload is None or needed > free + payload.staged_on(os.stat(directory).st_dev):
        raise stats.failure(errno.ENOSPC)
    payload.consumes_parts = True


def growth(step: Step, info: os.stat_result | None) -> int:
    """About how much more of the disk the file will take."""
    if info is None:
        return step.length
    held = info.st_blocks * 512
    kept = info.st_size if step.keep is None else min(step.keep, info.st_size)
    overwritten = sum(max(0, min(end, kept) - start) for start, end in step.extents)
    holes = max(0, info.st_size - held)
    return step.length - overwritten + min(overwritten, holes) - max(0, held - kept)


def fill(descriptor: int, step: Step, payload: Payload, *, sparse: bool = True) -> None:
    """Cut the file to `keep`, put the payload at the extents, and set the length."""
    length = os.fstat(descriptor).st_size
    if step.keep is not None and step.keep < length:
        os.ftruncate(descriptor, step.keep)
        length = step.keep
    position = 0
    for offset, piece in payload.placed(step.extents):
        _advance(descriptor, position, offset, sparse)
        write_all(descriptor, piece)
        position = offset + len(piece)
        length = max(length, position)
    if not sparse:
        _advance(descriptor, position, step.size, sparse)
    elif step.never_shortens:
        return
    elif length != step.size or not step.extents:  # A truncation marks the time even if the length stays.
        os.ftruncate(descriptor, step.size)


def copy(source: int, destination: int, length: int, *, sparse: bool = True) -> None:
    """Leaves the destination's position at its start, if `sparse`."""
    for offset in range(0, length, _BLOCK):
        block = os.pread(source, min(_BLOCK, length - offset), offset)
        if sparse and block.count(0) == len(block):
            os.lseek(destination, len(block), os.SEEK_CUR)
        else:
            write_all(destination, block)
    if sparse:
        os.ftruncate(destination, length)
        os.lseek(destination, 0, os.SEEK_SET)


def duplicate(source: bytes, destination: bytes) -> None:
    """Make a new file with the same bytes, permissions and mtime, whole or not at all."""
    with closing(open_regular(source, os.O_RDONLY)) as original:
        info = os.fstat(original)
        require_room(destination, info.st_blocks * 512)
        descriptor = open_to_write(destination, os.O_CREAT | os.O_EXCL, attributes.mode_for_copy(source, info.st_mode))
        try:
            with closing(descriptor):
                copy(original, descriptor, info.st_size, sparse=info.st_size - info.st_blocks * 512 > _BLOCK)
        except OSError:
            with suppress(OSError):
                os.unlink(destination)
            raise
    with suppress(OSError):
        os.utime(destination, ns=(info.st_atime_ns, info.st_mtime_ns))


def _advance(descriptor: int, position: int, target: int, sparse: bool) -> None:
    if not sparse:
        for offset in range(position, target, _BLOCK):
            write_all(descriptor, bytes(min(_BLOCK, target - offset)))
    elif position != target:
        os.lseek(descriptor, target, os.SEEK_SET)
