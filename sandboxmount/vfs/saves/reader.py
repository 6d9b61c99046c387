"""What one process has read, and whether a rename or unlink of its own is part of a save."""

from collections.abc import Callable

import trio

from sandboxmount import callers
from sandboxmount.remote import RENAME_EXCHANGE, Save, new_replaced_name, paths
from sandboxmount.vfs.locks import is_lock
from sandboxmount.vfs.saves.originals import Originals
from sandboxmount.vfs.saves.removals import SAVE_SECONDS, provisional_save
from sandboxmount.vfs.saves.seen_versions import Key, Reread, Seen, SeenVersions
from sandboxmount.vfs.tree import Inode, Revision, note_digest

_SHELLS = frozenset(b"sh ash bash dash ksh mksh zsh fish csh bsd-csh tcsh nu busybox".split())
# These make files without keeping what they wrote, so writing one again is no save.
_KEEP_NO_TEXT = _SHELLS | {b"git"}


class Reader:
    """A process that has neither read nor made a file means to overwrite it, as `cp` does, so that is no save."""

    __slots__ = ("_originals", "_process", "_sandbox_time_ns", "_seen", "group", "takes_no_record_locks")

    def __init__(
        self, caller: int, seen: SeenVersions, originals: Originals, sandbox_time_ns: Callable[[], int]
    ) -> None:
        self.group = callers.group_of(caller)
        self.takes_no_record_locks = callers.takes_no_record_locks(caller)
        self._process = callers.process_of(caller)
        self._seen = seen
        self._originals = originals
        self._sandbox_time_ns = sandbox_time_ns

    def note_read(self, inode: Inode, reread: Reread | None = None) -> None:
        self._note_read(inode, inode.path, reread)

    def begin_reread(self) -> Reread:
        """At the open of a file of which the process last saw another version."""
        return Reread(trio.current_time(), self._bytes_written())

    def has_only_backed_up(self, inode: Inode) -> bool:
        """Whether it has just read this version only to copy it: it has written as many bytes since, and few more."""
        seen, size = self._get(inode.path), inode.remote_version.size
        if not (seen and seen.reread) or trio.current_time() - seen.reread.at > SAVE_SECONDS:
            return False
        before, now = seen.reread.bytes_written, self._bytes_written()
        return before is None or now is None or size <= now - before <= size + size // 8

    def note_read_unless_outdated(self, inode: Inode) -> bool:
        """False if the process last saw another version."""
        path, revision = inode.path, inode.current_revision()
        if self._get(path) and not self._knows(inode, path, revision):
            return False
        self._note_read(inode, path)
        return True

    def note_written(self, inode: Inode) -> None:
        """The process knows all that the file holds now."""
        before, revision = self._get(path := inode.path), inode.current_revision()
        if inode.has_name:  # Otherwise the path may be another file's.
            seen = before or Seen(revision, was_read=False)
            self._put(path, seen._replace(revision=revision, moved_to=None, reread=None, until=0))
        if inode.shown.links > 1 or self._get(inode.ino) or not inode.has_name:
            self._put(inode.ino, Seen(revision))

    def note_own_change(self, inode: Inode, before: Revision) -> None:
        """The process has changed the file. If it knew what that held before, it still does."""
        if self._knows(inode, inode.path, before):
            self.note_written(inode)

    def note_linked(self, inode: Inode, old_path: bytes, new_path: bytes) -> None:
        self._remove(new_path)
        if self._knows(inode, old_path, inode.current_revision()):
            self._put(inode.ino, Seen(inode.current_revision()))

    def keeps_what_it_writes(self) -> bool:
        """Whether it may be an editor, whose buffer is the first version of a file that it makes."""
        return self._process is not None and callers.program_of(self._process.pid) not in _KEEP_NO_TEXT

    def is_shell(self) -> bool:
        """Ask during one of its own calls. Its executable's name may end in a version, as ksh93's does."""
        return self._process is not None and callers.executable_of(self._process.pid).rstrip(b"-.0123456789") in _SHELLS

    def is_exiting(self) -> bool:
        return self._process is not None and callers.is_exiting(self._process.pid)

    def save_over(self, path: bytes, inode: Inode | None, current: Revision | None = None) -> Save | None:
        """For a change that destroys the inode's contents, which were `current`, or whatever else is at the path."""
        if (seen := self._get(path)) is None:
            return None
        if not seen.until:  # Otherwise the save began with a removal.
            self._originals.note_save(path, seen.revision)
        is_unseen = inode is not None and not self._knows(inode, path, current or inode.current_revision())
        return Save(
            self._sandbox_time_ns(),
            new_replaced_name(paths.split(path)[1]),
            is_unseen,
            None if inode else seen.moved_to,
        )

    def save_by_rename(self, source: bytes, target: bytes, displaced: Inode | None, flags: int) -> Save | None:
        if is_lock(source):
            return None  # The lock has kept other writers out. A copy beside one of git's refs would be a new branch.
        if flags == RENAME_EXCHANGE:
            self._originals.note_save(target, seen.revision if (seen := self._get(target)) else None)
        save = None if flags else self.save_over(target, displaced)
        return save or (Save(self._sandbox_time_ns()) if self._get(source) else None)

    def note_renamed(self, source: bytes, target: bytes, moved: Revision, flags: int, *, was_vacant: bool) -> None:
        """The source stays on record, since the process may be about to make the file anew."""
        at_source, at_target = self._get(source), self._get(target)
        if at_source:
            self._put(source, at_source._replace(moved_to=target))
        was_read = any(seen.was_read for seen in (at_source, at_target) if seen)
        # Putting a temporary file in the place of one that it never read is overwriting, and not making.
        if was_read or at_target or (at_source and was_vacant):
            self._put(target, Seen(at_source.revision if at_source else moved, was_read, moved_from=source))
        if flags == RENAME_EXCHANGE and at_target:
            self._put(source, at_target._replace(moved_from=target))
        elif flags == RENAME_EXCHANGE:
            self._remove(source)

    def note_directory_renamed(self, source: bytes, target: bytes, flags: int) -> None:
        if self._process:
            moved, displaced = (self._seen.pop_below(self._process, top) for top in (source, target))
            for top, files in ((target, moved), (source, displaced if flags == RENAME_EXCHANGE else {})):
                for below, seen in files.items():
                    self._put(top + below, seen._replace(moved_from=None))

    def save_by_unlink(self, path: bytes, inode: Inode, is_waited: bool) -> Save | None:
        """A removal ends a save if the process moved the file aside, and has put another in its place.

        Any other may begin one. If nobody waits for it, its precondition guards a version that we have not seen.
        """
        seen = self._get(path)
        successor = self._get(seen.moved_from) if seen and seen.moved_from else None
        if not (seen and seen.moved_from and successor) or successor.revision is seen.revision:
            if not (seen and inode.shown.is_file) or is_lock(path):
                return None
            is_unseen = not self._knows(inode, path, inode.current_revision())
            return (
                provisional_save(path, is_unseen) if (is_unseen or is_waited) and self.keeps_what_it_writes() else None
            )
        save = self.save_over(path, inode)
        return save and save._replace(replaced_name=new_replaced_name(paths.split(seen.moved_from)[1]))

    def note_unlinked(self, path: bytes) -> None:
        """If this begins a save, someone else may fill the name before the process does."""
        if (seen := self._get(path)) and self.keeps_what_it_writes():
            self._originals.note_save(path, seen.revision)
            self._put(path, Seen(Revision(None), seen.was_read, until=trio.current_time() + SAVE_SECONDS))
        else:
            self._remove(path)

    def _bytes_written(self) -> int | None:
        return callers.bytes_written(self._process.pid) if self._process else None

    def _note_read(self, inode: Inode, path: bytes, reread: Reread | None = None) -> None:
        seen = Seen(inode.current_revision(), reread=reread)
        # A file that is still open may have lost its path to one that the process knows, or has put there.
        if inode.has_name or (inode.is_replaced and not self._get(path)):
            self._put(path, seen)
        if inode.shown.links > 1:
            self._put(inode.ino, seen)

    def _knows(self, inode: Inode, path: bytes, revision: Revision) -> bool:
        records = filter(None, (self._get(path), self._get(inode.ino)))
        known = next((seen for seen in records if seen.revision.matches(revision) and not seen.moved_to), None)
        if known and known.revision.digest:  # The inode may have been freed and made anew since the reading.
            note_digest(inode, known.revision.digest, revision)
        return known is not None

    def _get(self, key: Key) -> Seen | None:
        seen = self._seen.get(self._process, key) if self._process else None
        return None if seen and seen.until and seen.until < trio.current_time() else seen

    def _put(self, key: Key, seen: Seen) -> None:
        if self._process:
            self._seen.put(self._process, key, seen)

    def _remove(self, key: Key) -> None:
        if self._process:
            self._seen.remove(self._process, key)
