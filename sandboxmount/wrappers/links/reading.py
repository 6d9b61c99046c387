"""Whether git or a copier is reading a link, or the kernel is following it for them. The request is the same."""

import errno
import posixpath

import cachetools

from sandboxmount import callers
from sandboxmount.remote import os_error, paths
from sandboxmount.vfs.api import LinkTarget
from sandboxmount.vfs.link_rule import BLOCKED, is_placeholder
from sandboxmount.wrappers.git import commands

_MOST_REMEMBERED = 1000
# Git asks again if a target fills its buffer, and the kernel looks up this one's first name.
_OVERLONG = BLOCKED.ljust(paths.PATH_MAX, b"/")
# These compare the worktree's links with the index, and leave it to the kernel to follow a path that they are given.
_HASHING_COMMANDS = frozenset(
    b"add am apply bisect bisect--helper blame checkout checkout-index cherry-pick commit describe diff diff-files "
    b"diff-index ls-files merge merge-recursive mv pull read-tree rebase reset restore revert rm sparse-checkout stage "
    b"stash status switch update-index".split()
)


class Reading:
    """A program that means to copy a link calls `lstat` first. Most that mean to resolve it themselves do not."""

    def __init__(self) -> None:
        self._examined = cachetools.LRUCache[tuple[int, int], bool](_MOST_REMEMBERED)  # By thread and inode.
        self._given_overlong = cachetools.LRUCache[int, int](_MOST_REMEMBERED)  # The inode, by thread.

    def note_lstat(self, caller: int, ino: int) -> None:
        self._examined[caller, ino] = True
        self._given_overlong.pop(caller, None)

    def note_blocked_lookup(self, caller: int) -> None:
        """If the kernel was following the overlong target, ESTALE has it start again, and it then gets the usual."""
        if (ino := self._given_overlong.pop(caller, None)) is not None:
            self._examined.pop((caller, ino), None)
            raise os_error(errno.ESTALE)

    async def target_for(self, caller: int, ino: int, name: bytes, target: LinkTarget) -> bytes:
        """This fails rather than give a placeholder, which the caller would take for the link's true target."""
        if (caller, ino) in self._examined:
            try:
                path = await callers.path_given_to_readlink(caller)
            except OSError:  # Yama, for one, hides a thread's system call from all but its ancestors and root.
                return await self._target_for_unknown_call(caller, ino, target)
            # Even readlink follows the links before the last name. Git gives an absolute path only to resolve it.
            is_this_link = path is not None and (not path or posixpath.basename(path) == name)
            if is_this_link and not (path and path.startswith(b"/") and callers.is_git(caller)):
                return target.stored
        if is_placeholder(target.shown):
            raise os_error(errno.EACCES)
        return target.shown

    async def _target_for_unknown_call(self, caller: int, ino: int, target: LinkTarget) -> bytes:
        if not callers.is_git(caller):
            raise os_error(errno.EACCES)  # Some copiers would keep the start of an overlong target.
        if self._given_overlong.pop(caller, None) == ino:  # So git has called readlink.
            if not await _only_hashes_links(caller):
                raise os_error(errno.EACCES)
            return target.stored
        self._given_overlong[caller] = ino
        return _OVERLONG


async def _only_hashes_links(git: int) -> bool:
    """Otherwise it may be resolving a path by itself, and would go on from the target with no link in its way."""
    if commands.subcommand(await callers.arguments_of(git)) not in _HASHING_COMMANDS:
        return False
    # Any command resolves these two. The path of its working directory has no link.
    worktree = await commands.setting(git, b"--work-tree", b"GIT_WORK_TREE")
    has_alternates = await callers.variable_of(git, b"GIT_ALTERNATE_OBJECT_DIRECTORIES")
    return not has_alternates and (worktree is None or worktree.rstrip(b"/") in (b".", callers.directory_of(git)))
