"""Whether a file is as the client last knew it, allowing for what the client's own changes have done to it."""

from __future__ import annotations

import os
from contextlib import suppress
from stat import S_ISDIR

from . import staging, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Tuple

    Version = Tuple[int, ...]

_LOG_BYTES = 1 << 20
_DIRECT_RESOLUTIONS_NS = (10**6, 10**7, 10**8, 10**9)


class Versions:
    """Lives for one batch, in which every change to a file carries the same base."""

    def __init__(self, directory: bytes | None) -> None:
        self._now: dict[tuple[Version, int], Version] = {}
        self._ctime_changes: set[bytes] = set()
        self._log = directory and os.path.join(directory, staging.CTIME_LOG)

    def advance(self, base: Version, now: Version) -> None:
        self._now[_key(base, now[0])] = now

    def is_same_file(self, info: os.stat_result | None, base: Version) -> bool:
        if info is None:
            return False
        inode = self._now.get(_key(base, info.st_ino), base)[0]
        return inode <= 0 or inode == info.st_ino

    def is_born_since(self, path: bytes, info: os.stat_result, base: Version) -> bool:
        """A new file may have been given a removed one's number. A birth after the ctime is only a clock's doing."""
        ctime = self._now.get(_key(base, info.st_ino), base)[3]
        return 0 < ctime < stats.fields(path)[-1] <= stats.version(info)[3]

    def is_at(self, info: os.stat_result | None, base: Version | None) -> bool:
        if info is None or base is None:
            return False
        if S_ISDIR(info.st_mode):
            return self.is_same_file(info, base)
        expected, actual = self._now.get(_key(base, info.st_ino), base), stats.version(info)
        if expected[0] == 0:  # Journalled by a mount on the Direct remote, which knows only size and a rounded mtime.
            rounded = (actual[2] - actual[2] % resolution for resolution in _DIRECT_RESOLUTIONS_NS)
            return expected[1] == actual[1] and expected[2] in (actual[2], *rounded)
        if expected[:3] != actual[:3]:
            return False
        return expected[3] in (0, actual[3]) or info.st_nlink > 1 or self.is_ours(info)

    def is_alike(self, path: bytes, info: os.stat_result, base: Version) -> bool:
        inode, size, mtime, ctime = self._now.get(_key(base, info.st_ino), base)
        if not S_ISDIR(info.st_mode):
            return inode > 0 and (size, mtime) == stats.version(info)[1:3]
        parent_birth = stats.fields(os.path.dirname(path))[-1]
        return mtime == stats.version(info)[2] or not 0 < parent_birth <= ctime

    def note_ours(self, info: os.stat_result) -> None:
        """The file is as our changes have left it, whatever its ctime, though the client may not know that."""
        line = _log_line(info)
        self._ctime_changes.add(line)
        if self._log:
            with suppress(OSError), open(self._log, "ab", opener=_privately) as log:
                if log.tell() > _LOG_BYTES:
                    log.truncate(0)  # At worst, a needless conflict copy.
                log.write(line)

    def is_ours(self, info: os.stat_result) -> bool:
        line = _log_line(info)
        if line in self._ctime_changes:
            return True
        if self._log:
            with suppress(OSError), open(self._log, "rb") as log:
                return line in log.read()
        return False


def _key(base: Version, inode: int) -> tuple[Version, int]:
    """A version from the Direct remote has no inode, so several files may share it."""
    return base, 0 if base[0] else inode


def _log_line(info: os.stat_result) -> bytes:
    return b"[%d %d %d %d]\n" % (info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
