"""The `Transport` over a box, as either remote."""

import errno
import hashlib
from collections import deque
from contextlib import suppress
from functools import partial

import trio

from sandboxmount.remote import MAX_READ, Chunk, Outcome, Profile, Usage, os_error, paths
from sandboxmount.remote.batched.script.stats import TICK_NS
from sandboxmount.remote.errors import BadReply
from tests.harness.memory.changes import Batch

USAGE = Usage(4096, blocks=1 << 20, free_blocks=1 << 19, available_blocks=1 << 18, files=1 << 16, free_files=1 << 15)

_DIRECT_LISTINGS = 8
_DIRECT_PACKED_FILES = 16
_GROWTH_ALLOWED = 64 << 10


class MemoryTransport:
    holders = None

    """Each call takes effect in one step, halfway through its round trip."""

    def __init__(self, box, root, direct=False):
        self._box, self._disk, self._direct = box, box.disk, direct
        with self._disk.as_user():
            root = self._disk.resolve(root)
            if not self._disk.get(root).is_directory:
                raise os_error(errno.ENOTDIR)
        name, batch_size, lanes = ("direct", 1, 8) if direct else ("batched", 256, 3)
        self.profile = Profile(name, root, box.disk.user, box.staging, 512 << 10, batch_size, lanes)

    def time_ns(self):
        return self._disk.now()

    def translate_ns(self, local_ns):
        return self._disk.now()

    async def stat(self, path):
        return await self._call("stat", [path], self._describe, path)

    async def identify(self, path):
        return await self._call("identify", [path], lambda path: self._disk.get(path).stat().identity, path)

    async def count_links(self, path):
        return await self._call("count_links", [path], lambda path: self._disk.get(path).stat().links, path)

    async def allowed_access(self, path):
        """The disk has no ACLs, so nothing is allowed beyond the mode."""
        return await self._call("allowed_access", [path], lambda path: 0, path)

    async def scan(self, directories, budget, descend, found, skip=()):
        scan = partial(self._scan, skip=skip)
        for path, entries in await self._call("scan", directories, scan, list(directories), budget, descend):
            found(path, entries)
            await trio.lowlevel.checkpoint()

    async def read(self, path, offset, length, expected):
        return await self._call("read", [path], self._read, path, offset, length)

    async def read_after(self, path, offset, sha256):
        def read(path, offset):
            is_same = hashlib.sha256(self._disk.read(path)[:offset]).hexdigest() == sha256
            return self._read(path, offset, MAX_READ) if is_same else None

        return None if self._direct else await self._call("read_after", [path], read, path, offset)

    async def pack(self, files, found):
        for path, chunk in await self._call("pack", [path for path, _ in files], self._pack, list(files)):
            found(path, chunk)
            await trio.lowlevel.checkpoint()

    async def usage(self, path):
        return await self._call("usage", [path], lambda path: self._disk.get(path) and USAGE, path)

    async def count_directories(self, path, limit):
        return await self._call("count_directories", [path], self._count_directories, path, limit)

    async def apply(self, steps, expires, forget):
        carried = []  # The bytes are read now, because a late request outlives its local files.
        for change, payload, *_ in steps[: self.profile.batch_size]:
            data = b""
            with suppress(OSError):
                data = payload.read(0, change.length) if payload else b""
            if len(data) != change.length:
                break
            carried.append((change, data))
        if not carried:
            return [Outcome(errno.EIO, reached_sandbox=False)]
        about = [change.path for change, _ in carried]
        return await self._call("apply", about, partial(self._apply, steps), carried, expires, list(forget))

    async def tidy(self, forget):
        await self._call("tidy", [], self._forget, list(forget))

    async def _call(self, name, about, effect, *arguments):
        def take_effect():
            self._box.receive_request()
            with self._disk.as_user():
                return effect(*arguments)

        return await self._box.network.carry(name, about, arguments, take_effect)

    def _describe(self, path):
        stat = self._disk.get(path).stat()
        if stat.is_file and paths.is_pseudo(path):
            stat = stat._replace(size=0)
        if not self._direct:
            return stat
        mtime_ns = stat.mtime_ns // 10**9 * 10**9 if self._box.whole_seconds else stat.mtime_ns
        return stat._replace(mtime_ns=mtime_ns, ctime_ns=0, links=1, device=0, inode=0, blocks=None, birth_ns=0)

    def _list(self, path):
        return {name: self._describe(paths.join(path, name)) for name in self._disk.listdir(path)}

    def _scan(self, directories, budget, descend, skip):
        first, listings = directories[0], {}
        queue = deque(directories[:_DIRECT_LISTINGS] if self._direct else directories)
        while queue and (budget > 0 or not listings):
            path = queue.popleft()
            entries = self._list_extra(path, first) if listings else self._list(first)
            if listings and entries and len(entries) > budget and not self._direct:
                budget -= budget // 10 + 1  # As the batch script charges for reading its names.
                continue
            if entries is not None and path not in listings:
                listings[path] = entries
                budget -= len(entries)
                if descend and not self._direct:
                    below = (name for name, stat in entries.items() if stat.is_directory and name not in skip)
                    queue += (paths.join(path, name) for name in below)
        return listings.items()

    def _list_extra(self, path, first):
        with suppress(OSError):
            if not paths.is_pseudo(path) and self._disk.get(path).device == self._disk.get(first).device:
                return self._list(path)
        return None

    def _read(self, path, offset, length):
        data = self._disk.read(path)[offset : offset + min(length, MAX_READ)]
        inode = self._disk.get(path)
        is_settled = not inode.is_mapped and abs(self._disk.now() - inode.mtime_ns) >= TICK_NS
        return Chunk(self._describe(path), data, None if self._direct else is_settled)

    def _pack(self, files):
        packed = []
        for path, expected in files[:_DIRECT_PACKED_FILES] if self._direct else files:
            with suppress(OSError):
                chunk = self._read(path, 0, expected.size if self._direct else 2 * expected.size + _GROWTH_ALLOWED)
                is_wanted = not self._direct or chunk.stat.version == expected.version
                if is_wanted and len(chunk.data) == chunk.stat.size and not paths.is_pseudo(path):
                    packed.append((path, chunk))
        return packed

    def _count_directories(self, top, limit):
        found = [top]
        for path in found:
            if len(found) >= limit or paths.is_pseudo(path):
                return limit
            try:
                found += (paths.join(path, name) for name, stat in self._list(path).items() if stat.is_directory)
            except OSError:
                return limit
        return len(found)

    def _apply(self, steps, carried, expires, forget):
        box, outcomes = self._box, []
        self._forget(forget)
        batch = Batch(self._disk, self._describe, not self._direct, box.disturbed)
        for step, (change, data) in zip(steps, carried, strict=False):
            if change.id not in box.receipts:
                if trio.current_time() > expires:
                    break
                code = box.refusals.get(change.op)
                box.receipts[change.id] = Outcome(code) if code else batch.perform(change, data)
            outcomes.append(outcome := box.receipts[change.id])
            if not step.is_followed_after(outcome):
                break
            if not (outcome.error or outcome.conflict):
                batch.advance(change, outcome)
        if not outcomes:
            raise BadReply("the request came too late")
        return outcomes

    def _forget(self, names):
        for name in names:
            self._box.receipts.pop(name, None)
