"""What the sandbox's user may do, and how owners appear here."""

import errno
import math
import os
from collections.abc import Awaitable, Callable
from stat import S_ISGID, S_ISVTX

import cachetools
import trio

from sandboxmount.remote import UNKNOWN_ID, NoAnswer, Stat, User, os_error
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.tree import Inode

NOBODY = 65534

_MOST_ANSWERS = 10_000
_GRANT_SECONDS = 30  # The sandbox still refuses a change once the grant has ended.


class Permissions:
    """Where an owner is unknown, everything is allowed here and the sandbox decides."""

    def __init__(self, user: User, settings: Settings, ask_access: Callable[[bytes], Awaitable[int]]) -> None:
        self._user = user
        self._ask_access = ask_access
        self._answers = cachetools.LRUCache[tuple[int, ...], tuple[int, float]](_MOST_ANSWERS)  # With their times.
        self._settings = settings
        self._local_uid, self._local_gid = os.getuid(), os.getgid()

    def _allows(self, stat: Stat, wanted: int) -> bool:
        if self._user.uid == 0 or UNKNOWN_ID in (stat.uid, self._user.uid):
            return not wanted & os.X_OK or stat.is_directory or bool(stat.mode & 0o111)
        shift = 6 if stat.uid == self._user.uid else 3 if self._is_member(stat.gid) else 0
        return stat.mode >> shift & wanted == wanted

    def may_search(self, directory: Stat) -> bool:
        return self._allows(directory, os.X_OK)

    async def require(self, inode: Inode, wanted: int) -> None:
        """It waits only where the mode refuses, and an ACL could allow."""
        if wanted & os.W_OK:
            self.require_writable_mount()
        if not (self._allows(inode.shown, wanted) or await self._acl_allows(inode, wanted)):
            raise os_error(errno.EACCES)

    async def _acl_allows(self, inode: Inode, wanted: int) -> bool:
        """An ACL gives an owner nothing, and nobody more than the group's bits show."""
        stat = inode.shown
        if self.owns(stat) or stat.mode >> 3 & wanted != wanted:
            return False
        key, now = (inode.ino, stat.mode, stat.uid, stat.gid), trio.current_time()
        allowed, asked_at = self._answers.get(key, (0, -math.inf))
        is_allowed = allowed & wanted == wanted
        if now - asked_at < (_GRANT_SECONDS if is_allowed else self._settings.ttl):
            return is_allowed
        try:
            allowed = await self._ask_access(inode.path)
        except NoAnswer:
            if asked_at == -math.inf:
                raise
        self._answers[key] = allowed, now
        return allowed & wanted == wanted

    def require_writable_mount(self) -> None:
        if self._settings.read_only:
            raise os_error(errno.EROFS)

    def require_owner(self, stat: Stat) -> None:
        if not self.owns(stat):
            raise os_error(errno.EPERM)

    async def require_removal(self, directory: Inode, entry: Inode) -> None:
        await self.require(directory, os.W_OK | os.X_OK)
        if directory.shown.mode & S_ISVTX and not self.owns(directory.shown):
            self.require_owner(entry.shown)

    def require_chown(self, stat: Stat, uid: int | None, gid: int | None) -> None:
        self.require_owner(stat)
        if self._user.uid != 0 and (uid is not None or not (gid is None or self._is_member(gid))):
            raise os_error(errno.EPERM)

    def owner_of_new_entry(self, directory: Stat) -> tuple[int, int]:
        return self._user.uid, directory.gid if directory.mode & S_ISGID else self._user.gid

    def shown_uid(self, stat: Stat) -> int:
        if self._settings.untrusted and stat.is_directory:
            return _other_than(self._local_uid)  # Git refuses a repository that is someone else's.
        return self._shown(stat.uid, self._user.uid, self._local_uid)

    def shown_gid(self, stat: Stat) -> int:
        return self._shown(stat.gid, self._user.gid, self._local_gid)

    def new_owner(self, stat: Stat, uid: int | None, gid: int | None) -> tuple[int | None, int | None]:
        """The sandbox's ids for those that `chown` was given. None for one that would not change."""
        uid = None if uid == self.shown_uid(stat) else self._in_sandbox(uid, self._user.uid, self._local_uid)
        gid = None if gid == self.shown_gid(stat) else self._in_sandbox(gid, self._user.gid, self._local_gid)
        return None if uid == stat.uid else uid, None if gid == stat.gid else gid

    def _in_sandbox(self, shown: int | None, sandbox_user: int, local_user: int) -> int | None:
        return sandbox_user if self._settings.map_owners and shown == local_user else shown

    def _shown(self, reported: int, sandbox_user: int, local_user: int) -> int:
        if reported == UNKNOWN_ID:
            return _other_than(local_user)
        if not self._settings.map_owners:
            return reported
        return (
            local_user if reported == sandbox_user else _other_than(local_user) if reported == local_user else reported
        )

    def owns(self, stat: Stat) -> bool:
        return self._user.uid in (0, stat.uid, UNKNOWN_ID) or stat.uid == UNKNOWN_ID

    def _is_member(self, gid: int) -> bool:
        return gid == self._user.gid or gid in self._user.groups


def _other_than(local_user: int) -> int:
    """An id that is not the local user's, even if that user is nobody."""
    return NOBODY - 1 if local_user == NOBODY else NOBODY
