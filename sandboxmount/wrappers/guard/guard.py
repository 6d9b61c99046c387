"""Applies the rules to every request that opens, makes or renames a file of a git directory."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from stat import S_ISREG

import cachetools

from sandboxmount import callers
from sandboxmount.remote import os_error, paths
from sandboxmount.vfs.api import NO_CALLER, Attributes, Filesystem, LinkTarget, NewAttributes, Opened
from sandboxmount.wrappers.git import commands
from sandboxmount.wrappers.guard import hooks, links
from sandboxmount.wrappers.guard.approvals import Item
from sandboxmount.wrappers.guard.authors import Author, Authors
from sandboxmount.wrappers.guard.directories import GuardedFile
from sandboxmount.wrappers.guard.held_files import Held, HeldFiles
from sandboxmount.wrappers.guard.hiding import Hiding
from sandboxmount.wrappers.guard.layout import LOCK, REWRITTEN_NAMES, Kind
from sandboxmount.wrappers.guard.rules import RULES, Edited
from sandboxmount.wrappers.guard.temporaries import Temporaries
from sandboxmount.wrappers.guard.view import MOST_REMEMBERED, Context

_EXECUTING = 0o40  # The kernel adds this flag to the open behind execve.


class GitGuard(HeldFiles):
    """`is_local` says whether an inode is kept on this machine, where the sandbox cannot write."""

    def __init__(self, inner: Filesystem, context: Context, authors: Authors, is_local: Callable[[int], bool]) -> None:
        super().__init__(inner)
        self._context = context
        self._directories = context.directories
        self._authors = authors
        self._is_local = is_local
        # What git typed, by its process and the lock's path.
        self._locks = cachetools.FIFOCache[tuple[callers.Process | None, bytes], list[Item]](MOST_REMEMBERED)
        self._temporaries = Temporaries(inner, context, authors)
        self.hiding = Hiding()

    async def access(self, caller: int, ino: int, mode: int) -> None:
        self._note_if_refs(caller, ino)
        if self._inner.path_of(ino).endswith(b"/refs"):
            self._authors.note_repository(caller)
        await self._inner.access(caller, ino, mode)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        found = await self._inner.getattr(caller, ino)
        if not self._may_be_rewritten(found):
            return found
        with suppress(OSError):  # A file that is refused still has attributes.
            if (file := await self._guarded(caller, ino)) and file.kind in RULES:
                handle = (await self._inner.open(NO_CALLER, ino, os.O_RDONLY)).handle
                try:
                    found = found._replace(size=len((await self._checked(handle, ino, file)).shown))
                finally:
                    await self._inner.release(handle)
        return found._replace(valid_for=0)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        found = await super().setattr(caller, ino, wanted, handle)
        return found._replace(valid_for=0) if self._may_be_rewritten(found) else found

    async def readlink(self, caller: int, ino: int) -> LinkTarget:
        target = await self._inner.readlink(caller, ino)
        if caller == NO_CALLER or self._is_local(ino):
            return target
        self._authors.note_link(caller, target.shown)
        self._note_if_refs(caller, ino)  # Behind a link, `access` would come for another name.
        shown = await links.target_for(self._context, self._authors, caller, self._inner.path_of(ino), target.stored)
        return target._replace(shown=shown) if shown else target

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        if (file := await self._guarded(caller, ino)) is None:
            return await self._inner.open(caller, ino, flags)
        is_reader = flags & os.O_ACCMODE == os.O_RDONLY
        if file.kind is Kind.HOOK and flags & _EXECUTING:
            text = self._context.stand_ins.hook_text()
            return self._hold(await self._inner.open(caller, ino, flags), Held(ino, text, text))
        if (
            file.kind is Kind.HOOK
            and flags & os.O_TRUNC
            and (held := await hooks.reinstalled(self._context, file, ino))
        ):
            return self._hold(await self._inner.open(caller, ino, flags), held)
        if file.kind not in RULES or not (is_reader or RULES[file.kind].store):
            # No page of a hook may be kept, since the kernel is shown other bytes when it runs one.
            opened = await self._inner.open(caller, ino, flags)
            return opened._replace(bypasses_pages=True, keeps_pages=False)
        opened = await self._inner.open(caller, ino, flags if is_reader else _for_rewriting(flags))
        return await self._hold_checked(caller, opened, ino, file, flags)

    async def create(self, caller: int, parent: int, name: bytes, mode: int, flags: int) -> tuple[Opened, Attributes]:
        path = paths.join(self._inner.path_of(parent), name)
        file = None if self._is_local(parent) else await self._rule_for(caller, path)
        if (
            file
            and file.kind is Kind.UNKNOWN
            and not commands.is_git_or_helper(caller)
            and not callers.is_copier(caller)
        ):
            self._context.approvals.allow_any_text(file.directory, file.name)  # It is another tool's file.
            file = None
        if file is None and name == b"config" and self._is_copying_config(caller) and not self._is_local(parent):
            file = GuardedFile(Kind.CONFIG, *paths.split(path))
        if not (file and file.kind in RULES and RULES[file.kind].store):
            opened, found = await self._inner.create(caller, parent, name, mode, flags)
            self._temporaries.note_create(path, found.ino, opened.handle)
            return opened, found
        opened, found = await self._inner.create(caller, parent, name, mode, _for_rewriting(flags))
        try:
            return await self._hold_checked(caller, opened, found.ino, file, flags), found
        except BaseException:
            self._inner.forget(found.ino, 1)
            raise

    async def write(self, handle: int, offset: int, data: bytes) -> None:
        await super().write(handle, offset, data)
        self._temporaries.note_write(handle, data)

    async def release(self, handle: int) -> None:
        self._temporaries.note_release(handle)
        await super().release(handle)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        old, new = paths.join(self._inner.path_of(parent), name), paths.join(self._inner.path_of(new_parent), new_name)
        file = None if self._is_local(new_parent) else self._directories.file_at(new)
        typed = self._locks.pop((callers.process_of(caller), old), []) if old == new + LOCK else []
        if file and file.kind in RULES and RULES[file.kind].store and self._directories.file_at(old) != file:
            with suppress(PermissionError):  # A read-only file can still be renamed.
                await self._temporaries.translate(caller, old, file)
        for item in typed:
            self._context.approvals.add_own(item)
        await self._inner.rename(caller, parent, name, new_parent, new_name, flags)
        self.hiding.forget_within(old)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        path = paths.join(self._inner.path_of(parent), name)
        await self._inner.unlink(caller, parent, name)
        self.hiding.note(path, hides=False)

    async def _guarded(self, caller: int, ino: int) -> GuardedFile | None:
        """A hard link has several names, and we are not told by which one it is opened."""
        if self._is_local(ino):
            return None
        files = set()
        for path in self._inner.paths_of(ino):
            if file := await self._rule_for(caller, path):
                files.add(file)
        if len(files) > 1 and {file.kind for file in files} not in ({Kind.HOOK}, {Kind.REF}, {Kind.PACK_LIST}):
            raise os_error(errno.EACCES)
        return files.pop() if files else None

    async def _rule_for(self, caller: int, path: bytes) -> GuardedFile | None:
        file = self._directories.file_at(path)
        if file is None or file.kind is Kind.DATA:
            return None
        if file.kind is Kind.UNKNOWN and self._context.approvals.has_any_text(file.directory, file.name):
            return None
        may_be_tracked = self._directories.is_stray(file) or (
            self._directories.may_be_tracked(file) and file.kind not in (Kind.HOOK, Kind.INDEX, Kind.COMMONDIR)
        )
        if may_be_tracked and await self._authors.only_tracks(caller, path):
            return file._replace(kind=Kind.DATA)
        return file

    async def _checked(self, handle: int, ino: int, file: GuardedFile) -> Held:
        rule = RULES[file.kind]
        stored = await self._context.files.read_open(handle, rule.longest)
        shown = await rule.show(self._context, file, stored)
        self.hiding.note(file.path, hides=bool(shown.hidden))
        if shown.text is None or (shown.text != stored and self._directories.is_stray(file)):
            raise os_error(errno.EACCES)
        return Held(ino, shown.text, stored)

    async def _hold_checked(self, caller: int, opened: Opened, ino: int, file: GuardedFile, flags: int) -> Opened:
        try:
            held = await self._checked(opened.handle, ino, file)
            if flags & os.O_ACCMODE != os.O_WRONLY:
                held.reader = caller
                self._authors.note_reading(caller, file)
            if flags & os.O_ACCMODE != os.O_RDONLY:
                path, held.is_appender = self._inner.path_of(ino), bool(flags & os.O_APPEND)
                author = await self._authors.of_write(caller, file, flags, is_lock=path.endswith(LOCK))
                if self._authors.may_mean_another(caller, self._inner.paths_of(ino)):
                    author = Author.OTHER
                held = Edited(self._context, file, author, held)
                self._locks[callers.process_of(caller), path] = held.typed if author is Author.USER_IF_RENAMED else []
            # Mappings share pages, and parts of two harmless indexes could make up a harmful one.
            elif file.kind in (Kind.INDEX, Kind.PACK_LIST) and any(
                other.ino == ino and other.shown != held.shown for other in self._held.values()
            ):
                raise os_error(errno.ESTALE)
        except BaseException:
            await self._inner.release(opened.handle)
            raise
        return self._hold(opened, held)

    def _is_copying_config(self, caller: int) -> bool:
        """A copy of a bare repository can get its config before any sign, and must not keep our markers."""
        return callers.is_copier(caller) and any(
            held.reader == caller and self._inner.path_of(held.ino).endswith(b"/config") for held in self._held.values()
        )

    def _note_if_refs(self, caller: int, ino: int) -> None:
        for directory, name in map(paths.split, self._inner.paths_of(ino)):
            if name == b"refs":
                self._authors.note_entry(caller, directory)

    def _may_be_rewritten(self, found: Attributes) -> bool:
        return S_ISREG(found.mode) and self._inner.path_of(found.ino).rpartition(b"/")[2] in REWRITTEN_NAMES


def _for_rewriting(flags: int) -> int:
    """A writer must be able to read the file, and to write anywhere in it."""
    return flags & ~(os.O_ACCMODE | os.O_APPEND) | os.O_RDWR
