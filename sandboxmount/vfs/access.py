"""What the sandbox's user may do, and how owners appear here."""

import errno
import os
from stat import S_ISGID, S_ISVTX

from sandboxmount.remote import UNKNOWN_ID, Stat, User, os_error
from sandboxmount.vfs.settings import Settings

NOBODY = 65534


class Access:
    """Where an owner is unknown, everything is allowed here and the sandbox decides."""

    def __init__(self, user: User, settings: Settings) -> None:
        self.user = user
        self._settings = settings
        self._local_uid, self._local_gid = os.getuid(), os.getgid()

    def allows(self, stat: Stat, wanted: int) -> bool:
        if self.user.uid == 0 or UNKNOWN_ID in (stat.uid, self.user.uid):
            return not wanted & os.X_OK or stat.is_directory or bool(stat.mode & 0o111)
        shift = 6 if stat.uid == self.user.uid else 3 if self._is_member(stat.gid) else 0
        return stat.mode >> shift & wanted == wanted

    def require(self, stat: Stat, wanted: int) -> None:
        if wanted & os.W_OK:
            self.require_writable_mount()
        if not self.allows(stat, wanted):
            raise os_error(errno.EACCES)

    def require_writable_mount(self) -> None:
        if self._settings.read_only:
            raise os_error(errno.EROFS)

    def require_owner(self, stat: Stat) -> None:
        if not self.owns(stat):
            raise os_error(errno.EPERM)

    def require_removal(self, directory: Stat, entry: Stat) -> None:
        self.require(directory, os.W_OK | os.X_OK)
        if directory.mode & S_ISVTX and not self.owns(directory):
            self.require_owner(entry)

    def require_chown(self, stat: Stat, uid: int | None, gid: int | None) -> None:
        self.require_owner(stat)
        if self.user.uid != 0 and (uid is not None or not (gid is None or self._is_member(gid))):
            raise os_error(errno.EPERM)

    def group_in(self, directory: Stat) -> int:
        """Of a new entry."""
        return directory.gid if directory.mode & S_ISGID else self.user.gid

    def shown_uid(self, stat: Stat) -> int:
        if self._settings.untrusted and stat.is_directory:
            return _stranger(self._local_uid)  # Git refuses a repository that is someone else's.
        return self._shown(stat.uid, self.user.uid, self._local_uid)

    def shown_gid(self, stat: Stat) -> int:
        return self._shown(stat.gid, self.user.gid, self._local_gid)

    def remote_uid(self, shown: int) -> int:
        return self.user.uid if self._settings.map_owners and shown == self._local_uid else shown

    def remote_gid(self, shown: int) -> int:
        return self.user.gid if self._settings.map_owners and shown == self._local_gid else shown

    def _shown(self, reported: int, users: int, local: int) -> int:
        if reported == UNKNOWN_ID:
            return _stranger(local)
        if not self._settings.map_owners:
            return reported
        return local if reported == users else _stranger(local) if reported == local else reported

    def owns(self, stat: Stat) -> bool:
        return self.user.uid in (0, stat.uid, UNKNOWN_ID) or stat.uid == UNKNOWN_ID

    def _is_member(self, gid: int) -> bool:
        return gid == self.user.gid or gid in self.user.groups


def _stranger(local: int) -> int:
    """An id that is not the local user's, even if that user is nobody."""
    return NOBODY - 1 if local == NOBODY else NOBODY
