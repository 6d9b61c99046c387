"""Setting owner, mode and times."""

from __future__ import annotations

import errno
import os
import time
from contextlib import suppress
from stat import S_IMODE, S_ISLNK

from . import stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .step import Step
    from .versions import Versions

_ACL = "system.posix_acl_access"


def set_all(path: bytes, step: Step) -> None:
    for setter in _SETTERS:
        setter(path, step)


def set_what_is_allowed(path: bytes, step: Step) -> None:
    """As `set_all`, but ignores errors: volumes refuse these calls, and that must not fail a save."""
    for setter in _SETTERS:
        with suppress(OSError):
            setter(path, step)


def mode_for_copy(path: bytes, mode: int) -> int:
    """With an ACL, a mode's group bits only limit its entries. A copy has none, so they would admit the whole group."""
    with suppress(OSError, AttributeError):
        os.getxattr(path, _ACL, follow_symlinks=False)
        return mode & 0o707
    return mode & 0o777


def inherit_acl(step: Step, predecessor: bytes, versions: Versions) -> None:
    """The new file keeps the mode that its program gave it, whose group bits then limit the ACL's entries."""
    with suppress(OSError, AttributeError):  # There is no ACL, or this is not Linux.
        acl = os.getxattr(predecessor, _ACL, follow_symlinks=False)
        source = os.lstat(step.path)
        versions.note_ours(source)  # A retry after a kill must not take the new ctime for someone else's change.
        os.setxattr(step.path, _ACL, acl, follow_symlinks=False)
        os.chmod(step.path, S_IMODE(source.st_mode))


def _set_owner(path: bytes, step: Step) -> None:
    if step.uid is not None or step.gid is not None:
        os.lchown(path, -1 if step.uid is None else step.uid, -1 if step.gid is None else step.gid)


def _set_mode(path: bytes, step: Step) -> None:
    if step.mode is not None:
        if S_ISLNK(os.lstat(path).st_mode):
            raise stats.failure(errno.ENOTSUP)
        os.chmod(path, step.mode & 0o7777)


def _set_times(path: bytes, step: Step) -> None:
    if step.is_dated_on_arrival and step.op == "setattr":
        os.utime(path, follow_symlinks=False)  # Any writer may do this, and only the owner may choose a time.
    if step.is_dated_on_arrival and not step.append:
        with suppress(OSError):
            _refine_mtime(path)
    if step.atime_ns is None and step.mtime_ns is None:
        return
    info = os.lstat(path)
    atime = info.st_atime_ns if step.atime_ns is None else step.atime_ns
    mtime = info.st_mtime_ns if step.mtime_ns is None else step.mtime_ns
    os.utime(path, ns=(atime, mtime), follow_symlinks=False)


def _refine_mtime(path: bytes) -> None:
    """The kernel dates files by a coarse clock. A finer time tells this change from any other in the same tick."""
    info, now = os.lstat(path), time.time_ns()
    if 0 < now - info.st_mtime_ns < stats.TICK_NS:  # Otherwise the filesystem has a clock of its own.
        os.utime(path, ns=(info.st_atime_ns, now), follow_symlinks=False)


# A new owner clears the setuid bit, so the mode comes after it.
_SETTERS = (_set_owner, _set_mode, _set_times)
