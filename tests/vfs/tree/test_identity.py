"""An inode stands for one file, even if the sandbox gives its number to the next."""

import errno

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.marks import both_remotes
from tests.harness.watching import NEVER

LARGE = 1 << 20


@pytest.fixture
def box():
    return memory.Box(rtt=0.001, watches="off", reuse_inodes=True)


def remake(file, data):
    number = file.lstat().st_ino
    file.unlink()
    file.write_bytes(data)
    assert file.lstat().st_ino == number


async def test_a_cached_open_file_outlives_its_successor_with_the_same_number(box, tmp_path, autojump_clock):
    file = (box.files / "f").put(b"the old program")
    async with unmounted(box, tmp_path, ttl=0) as drive, drive.opened("f") as running:
        remake(file, b"new")
        assert await drive.read_file("f") == b"new"
        assert (await drive.fstat(running)).size == 15
        assert await drive.read(running, 0, 100) == b"the old program"
        successor = await drive.stat("f")
        assert successor.ino != running.ino
        assert successor.ino & 0xFFFFFFFF == file.lstat().st_ino, "git compares these bits with the agent's index"


async def test_what_is_not_cached_never_comes_from_the_successor(box, tmp_path, autojump_clock):
    file = (box.files / "f").put(b"o" * LARGE)
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.opened("f") as reader:
        remake(file, b"n" * LARGE)
        with raises_errno(errno.ESTALE):
            await drive.read(reader, LARGE - 10, 10)


@both_remotes
@pytest.mark.parametrize("has_start_cached", [False, True])
async def test_a_large_file_opened_just_after_its_replacement_reads_whole(
    has_start_cached, direct, box, tmp_path, autojump_clock
):
    file = (box.files / "f").put(b"o" * 4 * LARGE)
    async with unmounted(box, tmp_path, ttl=NEVER, direct=direct) as drive:
        await drive.stat("f")
        if has_start_cached:
            async with drive.opened("f") as reader:
                await drive.read(reader, 0, 10)
        file.replace_with(b"n" * LARGE)
        async with drive.opened("f") as reader:
            assert (await drive.fstat(reader)).size == LARGE
            assert await drive.read(reader, 0, 2 * LARGE) == b"n" * LARGE


async def test_an_open_whose_own_lookup_asked_the_sandbox_fetches_nothing(box, tmp_path, autojump_clock):
    (box.files / "f").put(b"o" * LARGE)
    async with unmounted(box, tmp_path) as drive, drive.opened("f"):
        assert not box.network.made("read")


@pytest.mark.parametrize("noticed_by", ["read", "lookup", "listing"])
async def test_on_direct_a_file_that_stays_open_does_not_go_on_in_its_successor(
    noticed_by, box, tmp_path, autojump_clock
):
    file = (box.files / "f").put(b"o" * LARGE)
    async with unmounted(box, tmp_path, ttl=0, direct=True) as drive, drive.opened("f") as reader:
        await trio.sleep(1)
        file.append(b"more")
        await trio.sleep(1)
        assert (await drive.fstat(reader)).size == LARGE + 4
        assert await drive.read(reader, LARGE, 10) == b"more"
        remake(file, b"n" * 2 * LARGE)
        await trio.sleep(1)
        if noticed_by == "listing":
            await drive.listdir()
        if noticed_by == "lookup":
            assert await drive.read_file("f") == b"n" * 2 * LARGE
        with raises_errno(errno.ESTALE):
            await drive.read(reader, LARGE // 2, 10)
        assert await drive.read_file("f") == b"n" * 2 * LARGE


async def test_on_direct_a_short_reading_costs_no_call_to_identify_the_file(box, tmp_path, autojump_clock):
    (box.files / "f").put(b"small")
    async with unmounted(box, tmp_path, direct=True) as drive:
        await drive.read_file("f")
        await trio.sleep(1)
    assert not box.network.made("identify")
