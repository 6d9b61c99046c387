"""What one process has read, and whether a rename or unlink of its own is part of a save."""

from collections.abc import Callable

from sandboxmount.callers import Process
from sandboxmount.remote import RENAME_EXCHANGE, Save, new_replaced_name, paths
from sandboxmount.vfs.readers.history import History, LastSeen
from sandboxmount.vfs.tree import LOCK_SUFFIX, Inode, Revision


class Reader:
    """A process that has never read a file means to overwrite it, as `cp` and `>` do, so its changes are no saves."""

    __slots__ = ("_history", "_process", "_sandbox_time_ns")

    def __init__(self, process: Process | None, history: History, sandbox_time_ns: Callable[[], int]) -> None:
        self._process = process
        self._history = history
        self._sandbox_time_ns = sandbox_time_ns

    def note_seen(self, inode: Inode) -> None:
        """The process has read what the file holds now, or has written it."""
        self._put(inode.path, LastSeen(inode.current_revision()))

    def save_over(self, path: bytes, current: Revision | None, name: bytes | None = None) -> Save | None:
        """For a change that destroys `current`, or whatever else the sandbox has at the path."""
        if (seen := self._get(path)) is None:
            return None
        is_unseen = current is not None and not seen.revision.matches(current)
        return Save(self._sandbox_time_ns(), new_replaced_name(name or paths.split(path)[1]), is_unseen)

    def save_by_rename(self, source: bytes, target: bytes, displaced: Inode | None, flags: int) -> Save | None:
        if source.endswith(LOCK_SUFFIX):
            return None  # The lock has kept other writers out. A copy beside one of git's refs would be a new branch.
        save = None if flags else self.save_over(target, displaced.current_revision() if displaced else None)
        return save or (Save(self._sandbox_time_ns()) if self._get(source) else None)

    def note_renamed(self, source: bytes, target: bytes, moved: Revision, flags: int) -> None:
        """What it saw at the source stays on record there, since it may be about to make the file anew."""
        at_source, at_target = self._get(source), self._get(target)
        if at_target and not at_target.moved_from:
            self._put(target, LastSeen(at_source.revision if at_source else moved))
            if flags == RENAME_EXCHANGE:
                self._put(source, LastSeen(at_target.revision, moved_from=paths.split(target)[1]))
        elif at_source:
            self._put(target, LastSeen(at_source.revision, at_source.moved_from or paths.split(source)[1]))

    def save_by_unlink(self, path: bytes, inode: Inode) -> Save | None:
        """Only the removal of a file that it has moved aside ends a save. Any other is meant to leave nothing."""
        seen = self._get(path)
        return self.save_over(path, inode.current_revision(), seen.moved_from) if seen and seen.moved_from else None

    def note_unlinked(self, path: bytes) -> None:
        if self._process and (seen := self._get(path)) and seen.moved_from:
            self._history.remove(self._process, path)

    def _get(self, path: bytes) -> LastSeen | None:
        return self._history.get(self._process, path) if self._process else None

    def _put(self, path: bytes, seen: LastSeen) -> None:
        if self._process:
            self._history.put(self._process, path, seen)
