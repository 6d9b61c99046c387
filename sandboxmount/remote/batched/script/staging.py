"""The private directory that holds receipts, and bytes on their way in or out."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from stat import S_IMODE, S_ISDIR

from . import stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Head

_PLACES = (b"/tmp", b"/var/tmp", b"/dev/shm")
_DAY = 24 * 3600
_RECEIPT_DAYS = 30
_ID_LENGTH = 20

CTIME_LOG = b"disturbed.log"  # See `Versions.note_ours`.


def of(request: Head) -> bytes | None:
    directory = request.get("staging")
    return None if directory is None else directory.encode("latin-1")


def set_up(owner: bytes) -> bytes | None:
    """Make the owner's directory in the first place that will do, and sweep up after earlier mounts."""
    for place in (os.environb.get(b"TMPDIR", b""), *_PLACES):
        if not os.path.isabs(place):
            continue
        directory = os.path.join(os.path.realpath(place), b"sandboxmount-%d" % os.geteuid(), owner)
        with suppress(OSError, UnicodeDecodeError):
            directory.decode()  # The providers' file calls take only UTF-8.
            ensure(directory)
            if os.access(directory, os.W_OK):
                _sweep(directory)
                return directory
    return None


def ensure(directory: bytes) -> None:
    """Raises unless both levels exist, or can be made, and nobody else can have put anything there."""
    for level in (os.path.dirname(directory), directory):
        info = stats.look(level)
        if info is None:
            with suppress(FileExistsError):
                os.mkdir(level, 0o700)
            info = os.lstat(level)
        if not S_ISDIR(info.st_mode) or info.st_uid != os.geteuid() or info.st_mode & 0o022:
            raise stats.failure(errno.EACCES)
        if S_IMODE(info.st_mode) != 0o700:  # An upload remakes missing parents with the provider's own mode.
            os.chmod(level, 0o700)


def forget(directory: bytes, names: list[str]) -> None:
    for name in names:
        with suppress(OSError):
            os.unlink(os.path.join(directory, os.path.basename(name.encode())))


def tidy(directory: bytes, receipts: list[str]) -> None:
    with suppress(OSError):
        ensure(directory)
        forget(directory, receipts)
        _remove_parts(directory)
        os.rmdir(directory)


def _is_receipt(name: bytes) -> bool:
    return len(name) == _ID_LENGTH and not name.strip(b"0123456789abcdef")


def _remove_parts(directory: bytes, sparing: bytes = b"") -> None:
    for name in os.listdir(directory):
        if not _is_receipt(name) and name != sparing:
            with suppress(OSError):
                os.unlink(os.path.join(directory, name))


def _sweep(own: bytes) -> None:
    _remove_parts(own, sparing=CTIME_LOG)  # A killed mount may have left changes that need it.
    for other in list(os.scandir(os.path.dirname(own))):
        with suppress(OSError):
            if other.path != own and other.is_dir(follow_symlinks=False):
                _sweep_by_age(other.path)


def _sweep_by_age(directory: bytes) -> None:
    """Its owner may be mounted right now, or may come back for its receipts."""
    now = time.time()
    is_idle = now - os.lstat(directory).st_mtime > _DAY
    for entry in list(os.scandir(directory)):
        with suppress(OSError):
            days = _RECEIPT_DAYS if _is_receipt(entry.name) else 1
            if now - entry.stat(follow_symlinks=False).st_mtime > days * _DAY:
                os.unlink(entry.path)
    if is_idle:
        os.rmdir(directory)
