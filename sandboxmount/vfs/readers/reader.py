"""What one process has read, and whether a rename or unlink of its own is part of a save."""

from collections.abc import Callable

from sandboxmount import callers
from sandboxmount.callers import Process
from sandboxmount.remote import RENAME_EXCHANGE, Save, new_replaced_name, paths
from sandboxmount.vfs.readers.history import History, LastSeen
from sandboxmount.vfs.tree import LOCK_SUFFIX, Inode, Revision

# These make files without keeping what they wrote, so writing one again is no save.
_KEEP_NO_TEXT = frozenset(b"sh ash bash dash ksh mksh zsh fish csh tcsh nu busybox git".split())


class Reader:
    """A process that has neither read nor made a file means to overwrite it, as `cp` does, so that is no save."""

    __slots__ = ("_history", "_process", "_sandbox_time_ns")

    def __init__(self, process: Process | None, history: History, sandbox_time_ns: Callable[[], int]) -> None:
        self._process = process
        self._history = history
        self._sandbox_time_ns = sandbox_time_ns

    def note_read(self, inode: Inode) -> None:
        self._put(inode.path, LastSeen(inode.current_revision()))

    def note_written(self, inode: Inode) -> None:
        """The process knows all that the file holds now."""
        before = self._get(path := inode.path)
        self._put(path, LastSeen(inode.current_revision(), was_read=bool(before and before.was_read)))

    def has_seen_another_version(self, inode: Inode) -> bool:
        seen = self._get(inode.path)
        return seen is not None and not seen.revision.matches(inode.current_revision())

    def keeps_what_it_writes(self) -> bool:
        """Whether it may be an editor, whose buffer is the first version of a file that it makes."""
        return self._process is not None and callers.program_of(self._process.pid) not in _KEEP_NO_TEXT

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

    def note_renamed(self, source: bytes, target: bytes, moved: Revision, flags: int, *, was_vacant: bool) -> None:
        """What it saw at the source stays on record there, since it may be about to make the file anew."""
        at_source, at_target = self._get(source), self._get(target)
        was_read = any(seen.was_read for seen in (at_source, at_target) if seen)
        # Putting a temporary file in the place of one that it never read is overwriting, and not making.
        if was_read or at_target or (at_source and was_vacant):
            self._put(target, LastSeen(at_source.revision if at_source else moved, was_read, moved_from=source))
        if at_target and flags == RENAME_EXCHANGE:
            self._put(source, at_target._replace(moved_from=target))

    def save_by_unlink(self, path: bytes, inode: Inode) -> Save | None:
        """A removal ends a save only if it moved the file aside, and has put another in its place."""
        seen = self._get(path)
        successor = self._get(seen.moved_from) if seen and seen.moved_from else None
        if not (seen and seen.moved_from and successor) or successor.revision is seen.revision:
            return None
        return self.save_over(path, inode.current_revision(), paths.split(seen.moved_from)[1])

    def note_unlinked(self, path: bytes) -> None:
        if self._process and (seen := self._get(path)) and seen.moved_from:
            self._history.remove(self._process, path)

    def _get(self, path: bytes) -> LastSeen | None:
        return self._history.get(self._process, path) if self._process else None

    def _put(self, path: bytes, seen: LastSeen) -> None:
        if self._process:
            self._history.put(self._process, path, seen)
