"""What a caller is doing with a git directory.

Having been written through the mount does not make a text the user's: `git checkout` writes the sandbox's bytes too.
"""

import os
import posixpath
from enum import Enum, auto

import cachetools

from sandboxmount import callers
from sandboxmount.remote import paths
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.layout import Kind

_MOST_REMEMBERED = 4096
_UNPACKERS = (b"patch", b"unzip")
# These write what they found in the worktree.
_COPYING_COMMANDS = (b"mv", b"submodule", b"submodule--helper", b"apply", b"am")
# These may work on a git directory that they have not looked into.
_MAKING_COMMANDS = (b"config", b"init", b"init-db", b"clone", b"worktree", b"submodule--helper")
# These are given a repository by its path.
_SERVING_COMMANDS = (b"clone", b"upload-pack", b"upload-archive", b"upload-archive--writer", b"receive-pack", b"daemon")


class Author(Enum):
    OTHER = auto()  # The text may be the sandbox's.
    USER = auto()
    USER_IF_RENAMED = auto()  # It is a lock, or else a tracked file with such a name.


class Authors:
    """Without `sees_access`, the kernel does not pass on the call by which git shows that it uses a directory."""

    def __init__(self, *, sees_access: bool) -> None:
        self._sees_access = sees_access
        self._entered: dict[callers.Process, set[bytes]] = {}
        self._with_repository = cachetools.LRUCache[callers.Process | None, bool](_MOST_REMEMBERED)
        self._readers = cachetools.LRUCache[tuple[callers.Process | None, bytes], bool](_MOST_REMEMBERED)
        self._links = cachetools.LRUCache[tuple[int, bytes], bool](_MOST_REMEMBERED)  # By thread and target's name.

    def note_link(self, caller: int, target: bytes) -> None:
        self._links[caller, posixpath.basename(target)] = True

    def may_mean_another(self, caller: int, names: list[bytes]) -> bool:
        """Whether it may have come to a file with these paths by a link, and so not know what it writes to."""
        return len(names) > 1 or (caller, posixpath.basename(names[0])) in self._links

    def note_entry(self, caller: int, directory: bytes) -> None:
        if process := callers.process_of(caller):
            if len(self._entered) > 256:
                self._entered = {each: entered for each, entered in self._entered.items() if not each.has_ended}
            self._entered.setdefault(process, set()).add(directory)

    def note_repository(self, caller: int) -> None:
        if process := callers.process_of(caller):
            self._with_repository[process] = True

    def note_reading(self, caller: int, file: GuardedFile) -> None:
        if not commands.is_git_or_helper(caller):
            self._readers[callers.process_of(caller), file.path] = True

    async def only_tracks(self, caller: int, path: bytes) -> bool:
        """Whether it is a git to which this is an ordinary file, which it must hash as it is stored."""
        if not (self._sees_access and callers.is_git(caller) and (process := callers.process_of(caller))):
            return False
        is_in_use = any(paths.within(path, directory) for directory in self._entered.get(process, ()))
        return not is_in_use and await _subcommand(caller) not in _MAKING_COMMANDS

    async def may_be_opening_repository(self, caller: int) -> bool:
        """Whether it is a git that may have been given a file of any name as its repository."""
        if not commands.is_git_or_helper(caller):
            return False
        if await _subcommand(caller) in _SERVING_COMMANDS:
            return True
        named = await commands.setting(caller, b"--git-dir", b"GIT_DIR")
        has_opened = callers.process_of(caller) in self._with_repository
        return named is not None and posixpath.basename(named) != b".git" and not has_opened

    async def of_write(self, caller: int, file: GuardedFile, flags: int, *, is_lock: bool) -> Author:
        if not commands.is_git_or_helper(caller):
            return Author.USER if self.is_editing(caller, file, flags) else Author.OTHER
        if await _subcommand(caller) in _COPYING_COMMANDS and file.kind is not Kind.OPTIONS:
            return Author.OTHER
        if flags & os.O_EXCL:  # That is how a checkout makes a file.
            return Author.USER_IF_RENAMED if is_lock else Author.OTHER
        return Author.USER

    def is_editing(self, caller: int, file: GuardedFile, flags: int = 0) -> bool:
        """Whether a program other than git changes the file, and does not just put another in its place."""
        if callers.is_copier(caller) or callers.program_of(caller) in _UNPACKERS:
            return False
        has_read = (process := callers.process_of(caller)) is not None and (process, file.path) in self._readers
        return has_read or bool(flags & os.O_APPEND)


async def _subcommand(caller: int) -> bytes | None:
    return commands.subcommand(await callers.arguments_of(caller))
