"""How a remote fails. An OSError that is not a NoAnswer is the answer of the sandbox's filesystem."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sandboxmount.kit import ErrorKind, SandboxError

_ERRNO_OF_KIND = {
    ErrorKind.NOT_FOUND: errno.ENOENT,
    ErrorKind.ALREADY_EXISTS: errno.EEXIST,
    ErrorKind.NOT_A_DIRECTORY: errno.ENOTDIR,
    ErrorKind.IS_A_DIRECTORY: errno.EISDIR,
    ErrorKind.NOT_EMPTY: errno.ENOTEMPTY,
    ErrorKind.PERMISSION_DENIED: errno.EACCES,
    ErrorKind.TOO_LARGE: errno.EFBIG,
    ErrorKind.INVALID_ARGUMENT: errno.EINVAL,
    ErrorKind.UNSUPPORTED: errno.ENOTSUP,
}

# The errnos that a sandbox may report. The kernel acts on others:
# ENOSYS disables a call for good, and ENOTCONN means that the mount is dead.
_FILE_ERRNOS = frozenset(
    {
        errno.EACCES, errno.EAGAIN, errno.EBUSY, errno.EDQUOT, errno.EEXIST, errno.EFBIG, errno.EILSEQ, errno.EINVAL,
        errno.EIO, errno.EISDIR, errno.ELOOP, errno.EMLINK, errno.ENAMETOOLONG, errno.ENODEV, errno.ENOENT,
        errno.ENOLCK, errno.ENOSPC, errno.ENOTDIR, errno.ENOTEMPTY, errno.ENOTSUP, errno.ENXIO, errno.EOVERFLOW,
        errno.EPERM, errno.EROFS, errno.ESTALE, errno.ETXTBSY, errno.EXDEV,
    }
)  # fmt: skip


class NoAnswer(OSError):
    """No usable answer came, so what the sandbox did is unknown."""

    # Until this time on trio's clock, a change may yet arrive and be carried out, so its caller must not be told that
    # it failed. It is -inf if nothing is on its way: no request left, all were refused, or the sandbox is not running.
    live_until = -math.inf


class BadReply(Exception):
    """The answer was garbled, cut short or out of bounds. Asking again may help."""


class RequestEnded(BadReply):
    """The sandbox turned the request down, or the process that had it has exited. Nothing more can come of it."""


class StagingLost(Exception):
    """A write's staged parts are missing or the wrong length. Nothing was applied; stage them again."""


def file_errno(claimed: object) -> int:
    """An errno that the sandbox reported, as one that is safe to hand to the kernel."""
    if claimed == errno.ENOSYS:
        return errno.ENOTSUP
    return claimed if type(claimed) is int and claimed in _FILE_ERRNOS else errno.EIO


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def file_errors() -> Iterator[None]:
    """Around a Kit file call: what it says about the file becomes an OSError. Connection errors pass through."""
    try:
        yield
    except SandboxError as error:
        code = error.errno if error.errno in _FILE_ERRNOS else _ERRNO_OF_KIND.get(error.kind)
        if code is None:
            raise
        raise OSError(code, error.message) from error
