"""The requests that each flag of an open saves."""

import collections
import platform
import re

import pytest

from sandboxmount import fuse
from sandboxmount.wrappers.forwarding import Forwarding
from tests.fuse.programs import mount_of


def version(text):
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


CAN_SKIP_FLUSH = version(platform.release()) >= (5, 16) and version(fuse.LIBFUSE_VERSION) >= (3, 11)


class Flagging(Forwarding):
    def __init__(self, inner):
        super().__init__(inner)
        self.flags, self.counts = {}, collections.Counter()

    async def open(self, *arguments):
        return (await self._inner.open(*arguments))._replace(**self.flags)

    async def create(self, *arguments):
        opened, attributes = await self._inner.create(*arguments)
        return opened._replace(**self.flags), attributes

    async def opendir(self, *arguments):
        return (await self._inner.opendir(*arguments))._replace(**{"caches_listing": False} | self.flags)

    async def flush(self, handle):
        self.counts["flush"] += 1
        await self._inner.flush(handle)

    async def readdir(self, handle, offset, add):
        self.counts["listing"] += offset == 0
        await self._inner.readdir(handle, offset, add)


@pytest.mark.parametrize("call", ["open('f').close()", "open('new{}', 'x').close()"], ids=["open", "create"])
async def test_a_close_sends_no_flush(call, tmp_path):
    async with mount_of(Flagging, tmp_path) as mount:
        program, flushes = await mount.program(), []
        for number, flags in enumerate([{}, {"skips_flush": True}, {}]):
            mount.fs.flags = flags
            assert await program(call.format(number)) is None
            flushes.append(mount.fs.counts.pop("flush", 0))
        assert flushes == [1, 0 if CAN_SKIP_FLUSH else 1, 1]


async def test_the_kernel_lists_from_its_cache_until_an_open_drops_it(tmp_path):
    caches, keeps = ({"caches_listing": True, "keeps_listing": each} for each in (False, True))
    async with mount_of(Flagging, tmp_path) as mount:
        program = await mount.program()
        for flags, listings in [({}, 1), ({}, 1), (keeps, 1), (keeps, 0), (keeps, 0), (caches, 1), (keeps, 0), ({}, 1)]:
            mount.fs.flags = flags
            assert await program("os.listdir('d')") == ["h"]
            assert mount.fs.counts.pop("listing", 0) == listings
