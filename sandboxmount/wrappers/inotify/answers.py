"""Answers the child's calls without doing anything, and passes on everyone else's."""

import errno
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from stat import S_ISDIR

from sandboxmount.remote import os_error, paths
from sandboxmount.vfs.api import Attributes, Filesystem, NewAttributes, Opened, OpenedDirectory
from sandboxmount.wrappers.forwarding import Forwarding
from sandboxmount.wrappers.inotify.steps import SECRET, STAND_IN_BIT, Step, new_stand_in, stand_in

_SECRET_DIRECTORY = new_stand_in(is_directory=True)
_HANDLE = Opened(STAND_IN_BIT, bypasses_pages=False, keeps_pages=True)


def _refusal() -> OSError:
    """After any other error from a lookup, the kernel would forget the name, even of a working directory."""
    return os_error(errno.ENOMEM)


class ChildAnswers(Forwarding):
    """This is the outermost wrapper. Of the child's requests, only `lookup` and `getattr` ever pass it."""

    def __init__(self, inner: Filesystem, note_caller: Callable[[int], None]) -> None:
        super().__init__(inner)
        self.children: set[int] = set()  # The child's pid, and that of any earlier one that has not ended yet.
        self._note_caller = note_caller
        self._step: Step | None = None
        self._told: dict[bytes, Attributes | None] = {}  # What this step's lookups were told in place of the truth.
        self._lent = Counter[int]()  # The kernel's references to real inodes that the inner filesystem did not count.

    def expect(self, step: Step | None) -> None:
        self._step, self._told = step, {}

    async def lookup(self, caller: int, parent: int, name: bytes) -> Attributes:
        if caller not in self.children:
            self._note_caller(caller)
            return await self._inner.lookup(caller, parent, name)
        step, path = self._step, self._path(parent, name)
        if step is None:
            raise _refusal()
        if path == SECRET or path in step.shown:
            return self._tell(path, step.shown.get(path, _SECRET_DIRECTORY))
        if not any(paths.within(each, path) for each in step.paths):
            raise _refusal()
        found = None if path in self._told else await self._real(caller, parent, name)
        if found and (path in step.paths or S_ISDIR(found.mode)):
            return found
        if found:
            self._inner.forget(found.ino, 1)
        if path in step.paths:
            raise os_error(errno.ENOENT)
        return self._tell(path, self._told.get(path) or step.gone.get(path) or new_stand_in(is_directory=True))

    def forget(self, ino: int, count: int) -> None:
        if ino in self._lent:
            lent = self._lent.pop(ino)
            if lent > count:
                self._lent[ino] = lent - count
            count -= lent
        if count > 0 and not ino & STAND_IN_BIT:
            self._inner.forget(ino, count)

    async def getattr(self, caller: int, ino: int) -> Attributes:
        if caller not in self.children:
            self._note_caller(caller)
            return await self._inner.getattr(caller, ino)
        if ino & STAND_IN_BIT:
            return stand_in(ino)
        if told := next((each for each in self._told.values() if each and each.ino == ino), None):
            return told
        try:
            return await self._inner.getattr(caller, ino)
        except OSError as error:
            raise _refusal() from error

    async def opendir(self, caller: int, ino: int) -> OpenedDirectory:
        self._note_caller(caller)
        return await self._inner.opendir(caller, ino)

    async def setattr(self, caller: int, ino: int, wanted: NewAttributes, handle: int | None) -> Attributes:
        if caller not in self.children:
            return await self._inner.setattr(caller, ino, wanted, handle)
        # The kernel drops a file's pages when a stat brings a new mtime, but not when this reply does.
        return (await self.getattr(caller, ino))._replace(mtime_ns=0, valid_for=0)

    async def open(self, caller: int, ino: int, flags: int) -> Opened:
        if caller in self.children:
            return _HANDLE
        self._note_caller(caller)
        return await self._inner.open(caller, ino, flags)

    async def flush(self, handle: int) -> None:
        if handle != STAND_IN_BIT:
            await self._inner.flush(handle)

    async def release(self, handle: int) -> None:
        if handle != STAND_IN_BIT:
            await self._inner.release(handle)

    async def mknod(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._made("mknod") if caller in self.children else await self._inner.mknod(caller, parent, name, mode)

    async def mkdir(self, caller: int, parent: int, name: bytes, mode: int) -> Attributes:
        return self._made("mkdir") if caller in self.children else await self._inner.mkdir(caller, parent, name, mode)

    async def unlink(self, caller: int, parent: int, name: bytes) -> None:
        if caller in self.children:
            self._require_expected("unlink")
        else:
            await self._inner.unlink(caller, parent, name)

    async def rmdir(self, caller: int, parent: int, name: bytes) -> None:
        if caller in self.children:
            self._require_expected("rmdir")
        else:
            await self._inner.rmdir(caller, parent, name)

    async def rename(self, caller: int, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int) -> None:
        if caller in self.children:
            self._require_expected("rename")
        else:
            await self._inner.rename(caller, parent, name, new_parent, new_name, flags)

    def _path(self, parent: int, name: bytes) -> bytes:
        for path, told in self._told.items():
            if told and told.ino == parent:
                return paths.join(path, name)
        with suppress(OSError):
            return paths.join(self._inner.path_of(parent), name)
        raise _refusal()

    async def _real(self, caller: int, parent: int, name: bytes) -> Attributes | None:
        try:
            return await self._inner.lookup(caller, parent, name)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise _refusal() from error
        return None

    def _tell(self, path: bytes, attributes: Attributes | None) -> Attributes:
        self._told[path] = attributes
        if attributes is None:
            raise os_error(errno.ENOENT)
        if not attributes.ino & STAND_IN_BIT:
            self._lent[attributes.ino] += 1
        return attributes

    def _require_expected(self, call: str) -> Step:
        """The kernel locks the directory from its lookup to the call. With no lookup, it may hold a live inode."""
        step = self._step
        if not (step and step.call == call and all(path in self._told for path in step.paths)):
            raise _refusal()
        return step

    def _made(self, call: str) -> Attributes:
        made = self._require_expected(call).made
        assert made is not None
        return made
