"""A large new file is joined in the sandbox while its last parts are still on their way."""

import errno
import os
import random
import time

import pytest
import trio

from sandboxmount.remote import stager
from sandboxmount.remote.batched.transport import BatchedTransport

pytestmark = pytest.mark.remotes("python-local")

PART = 16 << 10
DATA = random.Random(3).randbytes(30 * PART + 5) * 2


def nameless_files(site):
    """The inode numbers of those that any process has open in the site's directory."""
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        try:
            links = [f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
            found += (os.stat(link).st_ino for link in links if os.readlink(link).startswith(f"{site.files}/"))
        except OSError:
            continue
    return found


@pytest.fixture
def before_apply(monkeypatch):
    """Functions to await between the upload and the change. The last parts wait for the first to be joined."""
    actions, is_begun = [], trio.Event()
    assemble_meanwhile, send, apply = stager.Stager._assemble_meanwhile, stager.Stager._send, BatchedTransport.apply

    async def noting_assembly(self, assemble, *arguments):
        async def noting(*arguments):
            try:
                return await assemble(*arguments)
            finally:
                is_begun.set()

        await assemble_meanwhile(self, noting, *arguments)

    async def held_send(self, upload, index):
        if index > 10:
            await is_begun.wait()
        await send(self, upload, index)

    async def late_apply(self, *arguments):
        while actions:
            await actions.pop()()
        return await apply(self, *arguments)

    monkeypatch.setattr(stager, "PART_SIZE", PART)
    monkeypatch.setattr(stager.Stager, "_assemble_meanwhile", noting_assembly)
    monkeypatch.setattr(stager.Stager, "_send", held_send)
    monkeypatch.setattr(BatchedTransport, "apply", late_apply)
    return actions


@pytest.mark.parametrize("mode", [0o640, 0o444])
async def test_the_joined_file_has_no_name_until_its_change(mode, before_apply, site):
    async def look():
        await trio.sleep(0.1)
        seen.extend((site.names(), nameless_files(site), time.time() - 0.05))

    seen = []
    before_apply.append(look)
    outcome = await site.write("file", DATA, create=True, mode=mode)
    names, joined, applied_from = seen
    assert (names, joined) == ([], [outcome.stat.inode])
    assert (site.contents("file") == DATA, site.mode("file"), outcome.stat.links) == (True, mode, 1)
    assert outcome.stat.mtime_ns / 1e9 > applied_from
    assert (site.staged_parts(), nameless_files(site)) == ([], [])


@pytest.mark.parametrize("is_exclusive", [False, True])
async def test_a_second_writer_keeps_the_name(is_exclusive, before_apply, site):
    async def take_name():
        site.put("file", b"theirs")

    before_apply.append(take_name)
    fields = {"exclusive": True} if is_exclusive else {"conflict_name": b"copy"}
    outcome = await site.write("file", DATA, create=True, mode=0o644, base_is_required=True, **fields)
    assert site.contents("file") == b"theirs"
    assert outcome.error == errno.EEXIST if is_exclusive else site.contents("copy") == DATA
    await site.stat("file")
    assert nameless_files(site) == []


async def test_a_directory_that_is_replaced_meanwhile_gets_a_file_of_its_own(before_apply, site):
    async def replace():
        joined.extend(nameless_files(site))
        (site.files / "d").rename(site.files / "old")
        (site.files / "d").mkdir()

    joined = []
    (site.files / "d").mkdir()
    before_apply.append(replace)
    await site.write("d/file", DATA, create=True, mode=0o644)
    assert (len(joined), site.contents("d/file") == DATA, site.names("old")) == (1, True, [])


async def test_the_parts_serve_if_the_script_is_killed(before_apply, site):
    async def kill():
        [worker] = [each for each in site.remote._transport._workers._idle if each.assembly]
        await worker._process.kill()

    before_apply.append(kill)
    assert (await site.write("file", DATA, create=True, mode=0o644)).error == 0
    assert (site.contents("file") == DATA, site.names()) == (True, ["file"])


async def test_a_missing_directory_is_the_changes_error(before_apply, site):
    assert (await site.write("no/file", DATA, create=True, mode=0o644)).error == errno.ENOENT
