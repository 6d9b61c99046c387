"""Git's locks with no link, and the delivery of what was done under them."""

import errno
import os

import pytest
import trio

from sandboxmount.remote import Op
from tests.harness.errnos import raises_errno
from tests.vfs.offline.support import both_remotes, notice_outage, offline_mount, refused, until_delivered

NEW = os.O_CREAT | os.O_EXCL
MAIN, INDEX = ".git/refs/heads/main", ".git/index"
OBJECT = ".git/objects/ab/" + "c" * 38
FILES = {".git/HEAD": b"ref: refs/heads/main\n", INDEX: b"base", MAIN: b"base\n", ".git/COMMIT_EDITMSG": b"base"}


@pytest.fixture(autouse=True)
def repository(box):
    for directory in (".git/refs/heads", ".git/objects/ab"):
        (box.files / directory).mkdir(parents=True)
    for path, data in FILES.items():
        (box.files / path).put(data)


async def cache_all(drive):
    await trio.sleep(5)
    for directory in (".git", ".git/refs", ".git/refs/heads", ".git/objects", ".git/objects/ab"):
        await drive.listdir(directory)
    for path in FILES:
        await drive.read_file(path)


async def update(drive, path, data):
    await drive.write_file(f"{path}.lock", data, NEW)
    await drive.rename(f"{path}.lock", path)


async def store_object(drive, data=b"object"):
    await drive.write_file(".git/objects/ab/tmp_obj", data, NEW)
    await drive.rename(".git/objects/ab/tmp_obj", OBJECT)


def changed(box):
    """Without the times in the names of copies."""
    found = {path: data for path, data in box.files.contents().items() if FILES.get(path) != data}
    return {path.partition("-2")[0]: data for path, data in found.items()}


async def test_a_lock_excludes_programs_here_and_is_never_sent(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await drive.write_file(f"{INDEX}.lock", b"new", NEW)
            with raises_errno(errno.EEXIST):
                await drive.write_file(f"{INDEX}.lock", b"", NEW)
        await until_delivered(drive)
        await drive.fs.sync()
        assert await drive.read_file(f"{INDEX}.lock") == b"new"
        await drive.unlink(f"{INDEX}.lock")
    assert box.network.made("apply") == []


@pytest.mark.parametrize("name", ["gc.pid.lock", "objects/maintenance.lock", "packed-refs.new", "index.lock"])
async def test_housekeeping_and_a_lock_on_an_uncached_file_are_refused(box, tmp_path, autojump_clock, name):
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir(".git/objects")
        with box.down():
            await notice_outage(drive)
            with refused():
                await drive.write_file(f".git/{name}", b"", NEW)


@both_remotes
async def test_the_lock_that_finds_the_link_down_is_granted(box, tmp_path, autojump_clock, direct):
    async with offline_mount(box, tmp_path, direct=direct, ttl=100) as drive:
        await cache_all(drive)
        with box.down():
            await update(drive, INDEX, b"ours")
        await until_delivered(drive)
        assert (changed(box), drive.fs.status().parked) == ({INDEX: b"ours"}, 0)


async def test_a_commit_that_began_with_a_link_moves_the_branch(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await cache_all(drive)
        await drive.write_file(f"{INDEX}.lock", b"ours", NEW)
        await until_delivered(drive)
        with box.down():
            await notice_outage(drive)
            await update(drive, MAIN, b"ours\n")
            await drive.rename(f"{INDEX}.lock", INDEX)
        await until_delivered(drive)
    assert changed(box) == {INDEX: b"ours", MAIN: b"ours\n"}


@both_remotes
@pytest.mark.parametrize("has_agent_staged", [False, True])
async def test_a_commit_that_ends_with_a_link_keeps_what_the_agent_staged(
    box, tmp_path, autojump_clock, has_agent_staged, direct
):
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await drive.write_file(f"{INDEX}.lock", b"ours", NEW)
            if has_agent_staged:
                (box.files / INDEX).write_bytes(b"theirs")
        await until_delivered(drive)
        await drive.read_file(INDEX)
        await update(drive, MAIN, b"ours\n")
        await until_delivered(drive)
        await drive.rename(f"{INDEX}.lock", INDEX)
        await until_delivered(drive)
    indexes = {INDEX: b"theirs", f"{INDEX}.conflict": b"ours"} if has_agent_staged else {INDEX: b"ours"}
    assert changed(box) == {MAIN: b"ours\n", **indexes}


async def test_a_branch_waits_for_its_objects_and_is_parked_with_them(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await store_object(drive, bytes(2 << 20))
            await update(drive, MAIN, b"ours\n")
        with box.network.holding("apply", "tmp_obj") as held:
            await held.reached()
            await trio.sleep(1)
            assert (box.files / MAIN).read_bytes() == b"base\n"
            with box.refusing(errno.ENOSPC, Op.WRITE):
                held.release()
                await until_delivered(drive)
        assert ((box.files / MAIN).read_bytes(), drive.fs.status().parked) == (b"base\n", 3)


async def test_a_parked_removal_of_another_branch_does_not_park_a_commit(box, tmp_path, autojump_clock):
    (old := box.files / ".git/refs/heads/old").put(b"base\n")
    async with offline_mount(box, tmp_path) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await drive.unlink(".git/refs/heads/old")
            await update(drive, MAIN, b"ours\n")
            old.write_bytes(b"theirs\n")
        await until_delivered(drive)
        assert ((box.files / MAIN).read_bytes(), drive.fs.status().parked) == (b"ours\n", 1)


async def test_an_object_or_message_that_both_sides_wrote_leaves_no_copy(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await store_object(drive)
            await drive.write_file(".git/COMMIT_EDITMSG", b"ours")
            (box.files / OBJECT).put(b"object")
            (box.files / ".git/COMMIT_EDITMSG").write_bytes(b"theirs")
        await until_delivered(drive)
        assert drive.fs.status().parked == 0
    assert changed(box) == {OBJECT: b"object", ".git/COMMIT_EDITMSG": b"theirs"}


async def test_a_lock_that_the_agent_holds_for_a_moment_is_waited_for(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await update(drive, MAIN, b"ours\n")
            (box.files / f"{INDEX}.lock").put(b"")
        with box.network.holding("read", "main") as held:
            await held.reached()
            (box.files / f"{INDEX}.lock").unlink()
            held.release()
            await until_delivered(drive)
    assert changed(box) == {MAIN: b"ours\n"}


@both_remotes
@pytest.mark.parametrize("path", [MAIN, f"{MAIN}.lock", f"{INDEX}.lock"])
async def test_an_agent_that_acts_after_the_check_keeps_the_name(box, tmp_path, autojump_clock, path, direct):
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await update(drive, MAIN, b"ours\n")
        with box.network.holding("apply", "index.lock", times=1) as held:
            await held.reached()
            (box.files / path).write_bytes(b"theirs\n")
            held.release()
            await until_delivered(drive)
    assert changed(box) == {path: b"theirs\n", f"{MAIN}.conflict": b"ours\n"}


@both_remotes
@pytest.mark.parametrize("has_agent_committed", [False, True])
@pytest.mark.parametrize("answered", range(8))
async def test_a_delivery_that_is_cut_short_is_finished_by_the_next_mount(
    box, tmp_path, autojump_clock, answered, has_agent_committed, direct
):
    async def lose_later_replies(call, send):
        nonlocal answered
        reply, answered = await send(), answered - 1
        if answered < 0:
            await trio.sleep_forever()
        return reply

    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await cache_all(drive)
        with box.down():
            await notice_outage(drive)
            await update(drive, MAIN, b"one\n")
            await update(drive, MAIN, b"two\n")
            if has_agent_committed:
                (box.files / MAIN).unlink()
                (box.files / ".git/packed-refs").put(b"theirs refs/heads/main\n")
        with box.network.meddling(lose_later_replies, "apply"):
            await trio.sleep(20)
    async with offline_mount(box, tmp_path, direct=direct) as drive:
        await until_delivered(drive)
        assert drive.fs.status().parked == 0
    beside = {".git/packed-refs": b"theirs refs/heads/main\n", f"{MAIN}.conflict": b"two\n"}
    assert changed(box) == (beside if has_agent_committed else {MAIN: b"two\n"})
