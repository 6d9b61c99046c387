"""A kernel that keeps all that it is allowed to, for as long as it is allowed to, and answers from that."""

import contextlib
import os
import stat

import trio

from sandboxmount import vfs
from sandboxmount.vfs.api import LISTING, KeptMiss
from tests.harness.driver import unmounted
from tests.harness.watching import watched

CALLER = os.getpid()


class Kernel:
    """It never forgets an inode. `requests` counts lookups, getattrs and listings."""

    def __init__(self, fs):
        self.fs, self.expires_names = fs, True
        self.names, self.attributes, self.listings = {}, {}, {}
        self.requests = 0
        self.told = []
        self.stored_at = {}
        fs.subscribe(self)

    def attributes_changed(self, ino):
        self.attributes.pop(ino, None)

    async def pages_changed(self, ino):
        pass

    def names_changed(self, directory, names):
        for name in names:
            self.told.append(name)
            if self.stored_at.get((directory, name), 0) <= trio.current_time():
                self.listings.pop(directory, None) if name == LISTING else self.names.pop((directory, name), None)

    def drop_at_exit(self, name):
        pass

    async def wait_until_told(self):
        pass

    async def stat(self, path):
        """None if it is missing."""
        ino = vfs.ROOT
        for name in filter(None, os.fsencode(path).split(b"/")):
            if (ino := await self._find(ino, name)) is None:
                return None
        found, until = self.attributes.get(ino, (None, 0))
        if until <= trio.current_time():
            self.requests += 1
            found = self._keep(await self.fs.getattr(CALLER, ino))
        return found

    async def look_up_slowly(self, path, seconds=0.09):
        """The reply is stored only after that long, so notices about the name are lost until then."""
        parent, name = os.path.split(os.fsencode(path))
        place = (await self.stat(parent)).ino, name
        del self.names[place]
        await self._find(*place)
        self.stored_at[place] = trio.current_time() + seconds

    async def listdir(self, path):
        ino = (await self.stat(path)).ino
        opened = await self.fs.opendir(CALLER, ino)
        if not opened.keeps_listing:
            self.listings.pop(ino, None)
        names = self.listings.get(ino) if opened.caches_listing else None
        if names is None:
            names = await self.read(ino, opened)
        await self.fs.releasedir(opened.handle)
        return names

    async def read(self, ino, opened):
        def add(name, found, _):
            self._keep(found, (ino, name))
            names.append(os.fsdecode(name))
            return True

        names = []
        self.requests += 1
        await self.fs.readdir(opened.handle, 2, add)
        if opened.caches_listing:
            self.listings.setdefault(ino, names)
        return names

    async def walk(self, top=""):
        """Each path's mode, with the size of a file."""
        seen = {}
        for name in await self.listdir(top):
            found = await self.stat(path := os.path.join(top, name))
            seen[path] = found.mode, found.size if stat.S_ISREG(found.mode) else 0
            seen |= await self.walk(path) if stat.S_ISDIR(found.mode) else {}
        return seen

    async def _find(self, directory, name):
        ino, until = self.names.get((directory, name), (None, 0))
        if until > trio.current_time():
            return ino
        self.requests += 1
        self.names.pop((directory, name), None)
        try:
            return self._keep(await self.fs.lookup(CALLER, directory, name), (directory, name)).ino
        except FileNotFoundError as miss:
            if isinstance(miss, KeptMiss):
                self.names[directory, name] = None, trio.current_time() + miss.valid_for
            return None

    def _keep(self, found, place=None):
        until = trio.current_time() + found.valid_for
        self.attributes[found.ino] = found, until
        if place:
            self.names[place] = found.ino, until
        return found


@contextlib.asynccontextmanager
async def warm(box, state, *misses, **settings):
    """Yields a driver, and a kernel that has seen the whole tree under a watch."""
    async with unmounted(box, state, **settings) as drive:
        await watched(drive)
        kernel = Kernel(drive.fs)
        for _ in range(2):  # A directory's name has a lease only once the directory has been listed.
            await kernel.walk()
            await trio.sleep(1.1)
        for path in misses:
            assert await kernel.stat(path) is None
        kernel.requests = 0
        yield drive, kernel
