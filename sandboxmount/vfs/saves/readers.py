"""Which process a request comes from, and what it does with the files that it has open."""

from collections.abc import Callable
from dataclasses import dataclass

import trio

from sandboxmount.remote import Abilities, Save, new_replaced_name
from sandboxmount.vfs.cache import SMALL_FILE
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.saves.originals import Originals
from sandboxmount.vfs.saves.reader import Reader
from sandboxmount.vfs.saves.removals import Removals
from sandboxmount.vfs.saves.running_digest import RunningDigest
from sandboxmount.vfs.saves.seen_versions import Reread, SeenVersions
from sandboxmount.vfs.tree import FileHandle, Revision, note_digest

_THREAD_SECONDS = 1.0  # Too short for the kernel to give a thread's id to another.


@dataclass(slots=True)
class _OpenFile:
    reader: Reader
    opened_at_ns: int = 0
    size_at_open: int = 0
    is_redirection: bool = False
    save: Save | None = None  # What overwriting the file would be. None if its process has not read it, or has done so.
    awaits_read: bool = False  # The kernel was told to drop its pages, so that we see whether it reads.
    reread: Reread | None = None
    overwritten: int = 0  # How many bytes from the start.
    digest: RunningDigest | None = None


class Readers:
    """A save in place truncates the file, or overwrites all of it. Any other write leaves the rest as it is."""

    def __init__(self, pending: Pending, sandbox_time_ns: Callable[[], int], abilities: Abilities) -> None:
        # With no ctime, nothing else tells of a rewrite that keeps the size and mtime.
        self._digests_large_files = not abilities.has_inodes
        self.removals = Removals(pending)
        self.originals = Originals(pending)
        self._pending = pending
        self._sandbox_time_ns = sandbox_time_ns
        self._seen = SeenVersions()
        self._open_files: dict[FileHandle, _OpenFile] = {}
        self._by_thread: dict[int, Reader] = {}
        self._threads_expire = 0.0

    def of(self, caller: int) -> Reader:
        if (now := trio.current_time()) >= self._threads_expire:
            self._by_thread, self._threads_expire = {}, now + _THREAD_SECONDS
        if caller not in self._by_thread:
            self._by_thread[caller] = Reader(caller, self._seen, self.originals, self._sandbox_time_ns)
        return self._by_thread[caller]

    def on_open(self, reader: Reader, handle: FileHandle) -> bool:
        """True if we must hear of its first read, so that the kernel may not answer that from its own pages."""
        inode, is_emptied = handle.inode, handle.truncates or handle.base_revision is None
        if handle.is_generated:
            return False
        opened = self._open_files[handle] = _OpenFile(reader)
        if is_emptied:
            self.removals.note_filled(inode.path)
        if not is_emptied and handle.is_reader:
            # The kernel may answer every read from its own pages, so an open counts as reading where that is harmless.
            # A writer may never read, and a process that saw another version may only be probing the file.
            if not inode.shown.size:
                reader.note_read(inode)
            elif handle.is_writer or not reader.note_read_unless_outdated(inode):
                opened.awaits_read = True
                opened.reread = None if handle.is_writer else reader.begin_reread()
            if not reader.takes_no_record_locks:  # Those that take none are tools such as grep, which save nothing.
                self.originals.keep(inode)
        if not (handle.is_writer or is_emptied):
            return opened.awaits_read
        opened.opened_at_ns, opened.size_at_open = self._sandbox_time_ns(), inode.shown.size
        opened.is_redirection = self._pending.calls_wait and reader.is_shell()
        opened.save = reader.save_over(inode.path, inode if handle.base_revision else None, handle.base_revision)
        if opened.save and handle.base_revision and reader.has_only_backed_up(inode):
            opened.save = opened.save._replace(is_unseen=True)
        if handle.base_revision is None and (opened.save or reader.keeps_what_it_writes()):
            reader.note_written(inode)
        if is_emptied:
            self.on_truncate(handle, handle.base_revision or inode.current_revision())
        return opened.awaits_read

    def on_read(self, handle: FileHandle, offset: int, data: bytes) -> None:
        """The pages that this read fills also serve the other readers, whose reads we then never see."""
        if self._digests_large_files and (reading := self._open_files.get(handle)):
            before = handle.inode.current_revision()
            self._add_to_digest(reading, handle, offset, data, before)
            if handle.inode.current_revision() is not before:
                reading.reader.note_read(handle.inode, reading.reread)
        if offset != 0:
            return
        if not handle.is_generated:
            self._pending.drafts.note_contents(handle.inode, data)
        for each in handle.inode.handles:
            opened = self._open_files.get(each)
            if opened and (each is handle or (opened.awaits_read and not each.is_writer)):
                opened.reader.note_read(handle.inode, opened.reread)
                opened.awaits_read = False
                if each.is_writer:
                    self.originals.note_save(handle.inode.path, handle.inode.current_revision())
                    opened.save = Save(opened.opened_at_ns, new_replaced_name(handle.inode.name))

    def on_write(self, handle: FileHandle, offset: int, data: bytes, before: Revision) -> None:
        if (opened := self._open_files.get(handle)) is None:
            return
        opened.reader.note_own_change(handle.inode, before)
        if self._digests_large_files and not handle.is_appender:
            opened.digest = opened.digest if opened.digest and opened.digest.length == offset else None
            self._add_to_digest(opened, handle, offset, data, before)
        if opened.save and not handle.is_appender and offset <= opened.overwritten:
            opened.overwritten = max(opened.overwritten, offset + len(data))
            # Over a version that it has not read, the first bytes count, since an fsync may send them by themselves.
            if opened.save.is_unseen or opened.overwritten >= opened.size_at_open:
                self._mark_save(opened, handle)

    def on_truncate(self, handle: FileHandle, before: Revision) -> None:
        if opened := self._open_files.get(handle):
            opened.reader.note_own_change(handle.inode, before)
            if opened.digest:
                self._add_to_digest(opened, handle, opened.digest.length, b"", before)
            self._mark_save(opened, handle)

    def is_close_checked(self, handle: FileHandle) -> bool:
        """Nobody checks the `close` of a shell's redirection, or the one that ends a process."""
        opened = self._open_files.get(handle)
        return opened is None or not (opened.is_redirection or opened.reader.is_exiting())

    def of_same_job(self, handle: FileHandle) -> list[FileHandle]:
        """The handles that were opened in the same process group as this one."""
        if (opened := self._open_files.get(handle)) is None:
            return []
        return [each for each, other in self._open_files.items() if other.reader.group == opened.reader.group]

    def on_release(self, handle: FileHandle) -> None:
        if self._open_files.pop(handle, None) and handle.is_writer and not handle.is_appender:
            self.originals.keep(handle.inode)

    def _add_to_digest(self, opened: _OpenFile, handle: FileHandle, offset: int, data: bytes, before: Revision) -> None:
        inode, digest = handle.inode, opened.digest
        if digest is None or (offset == 0 and digest.length):
            digest = opened.digest = RunningDigest(before)
        if digest.subject is not before or digest.length > inode.shown.size or not digest.add(offset, data):
            opened.digest = None
            return
        digest.subject = inode.current_revision()
        if digest.length == inode.shown.size > SMALL_FILE:
            note_digest(inode, digest.hexdigest())

    def _mark_save(self, opened: _OpenFile, handle: FileHandle) -> None:
        if opened.save:
            self._pending.drafts.mark_save(handle.inode, opened.save)
            opened.save = None
            opened.reader.note_written(handle.inode)
