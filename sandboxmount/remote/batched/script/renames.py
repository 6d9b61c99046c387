"""Renaming, on filesystems that can do all, some or none of it."""

from __future__ import annotations

import errno
import os
from contextlib import ExitStack, suppress
from stat import S_IMODE, S_ISREG, S_ISVTX

from . import contents, libc, stats
from .reading import open_regular, read_range

NOREPLACE = 1
EXCHANGE = 2

_BLOCK = 1 << 20
_NO_FLAGS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def rename(source: bytes, destination: bytes, flags: int) -> bool:
    """False if the filesystem cannot rename, as volumes cannot."""
    if flags not in (0, NOREPLACE, EXCHANGE):
        raise stats.failure(errno.EINVAL)
    if flags:
        code = libc.system_call("renameat2")(libc.AT_FDCWD, source, libc.AT_FDCWD, destination, flags)
        if code == 0:
            return True
        if flags == EXCHANGE:
            raise stats.failure(errno.EINVAL if code in _NO_FLAGS else code)
        if code not in (*_NO_FLAGS, errno.EPERM):
            raise stats.failure(code)
        if os.path.lexists(destination):
            raise stats.failure(errno.EEXIST)
    try:
        os.rename(source, destination)
    except OSError as error:
        if error.errno not in contents.REFUSALS or _is_protected(source) or _is_protected(destination):
            raise
        return False
    return True


def _is_protected(path: bytes) -> bool:
    """Whether EPERM comes from a sticky directory, which copying must not get round."""
    info, parent = stats.look(path), os.stat(os.path.dirname(path))
    return info is not None and bool(parent.st_mode & S_ISVTX) and os.geteuid() not in (0, info.st_uid, parent.st_uid)


def is_start_of(copy: bytes, source: bytes) -> bool:
    """Whether `copy` holds nothing but the first bytes of `source`."""
    with suppress(OSError), ExitStack() as stack:
        partial = stack.enter_context(contents.closing(open_regular(copy, os.O_RDONLY)))
        whole = stack.enter_context(contents.closing(open_regular(source, os.O_RDONLY)))
        offset = 0
        while block := read_range(partial, offset, _BLOCK):
            if block != read_range(whole, offset, len(block)):
                return False
            offset += len(block)
        return True
    return False


def move_by_copying(source: bytes, destination: bytes) -> None:
    info, replaced = os.lstat(source), stats.look(destination)
    if not S_ISREG(info.st_mode):
        raise stats.failure(errno.EXDEV)
    if replaced is not None and os.path.samestat(info, replaced):
        return
    if not os.access(os.path.dirname(source), os.W_OK) or not os.access(source, os.R_OK):
        raise stats.failure(errno.EPERM)
    contents.require_room(destination, info.st_size - (replaced.st_blocks * 512 if replaced else 0))
    with contents.closing(open_regular(source, os.O_RDONLY)) as original:
        copy = contents.open_to_write(destination, os.O_CREAT | os.O_TRUNC, info.st_mode)
        with contents.closing(copy):
            contents.copy(original, copy, info.st_size, sparse=False)
    with suppress(OSError):
        os.chmod(destination, S_IMODE(info.st_mode))
    with suppress(OSError):
        os.utime(destination, ns=(info.st_atime_ns, info.st_mtime_ns))
    try:
        os.unlink(source)
    except OSError:
        if replaced is None:
            os.unlink(destination)
        raise
