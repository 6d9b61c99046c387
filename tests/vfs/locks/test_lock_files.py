"""Lock files: none of ours is left behind, and none of the agent's is removed."""

import errno
import os

import pytest
import trio

from sandboxmount.vfs.locks import is_lock
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.editors import editor_on
from tests.harness.errnos import raises_errno
from tests.harness.marks import both_remotes
from tests.harness.waiting import until
from tests.harness.watching import NEVER

LOCK = "repo/.git/index.lock"
NO_ANSWER = errno.ETIMEDOUT, errno.EHOSTDOWN


@pytest.fixture(autouse=True)
def index(box):
    return (box.files / "repo/.git/index").put(b"first")


async def take(drive):
    await drive.close(await drive.open(LOCK, os.O_WRONLY | os.O_CREAT | os.O_EXCL))


async def recovery(drive):
    await until(lambda: (drive.fs.status().link, drive.fs.status().unsent_changes) == ("up", 0), 60)
    assert drive.fs.status().parked == 0


@both_remotes
@pytest.mark.parametrize("is_still_ours", [True, False])
async def test_a_removal_in_an_outage_happens_later(is_still_ours, direct, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, direct=direct, idle=0) as drive:
        await take(drive)
        with box.down():
            await trio.sleep(60)  # Every listing on the way to it expires.
            with raises_errno(*NO_ANSWER):
                await drive.unlink(LOCK)
            if not is_still_ours:
                (box.files / LOCK).unlink()
                (box.files / LOCK).touch()
        await recovery(drive)
        assert (box.files / LOCK).exists() != is_still_ours


async def test_the_removal_survives_the_mount(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path) as drive:
        await take(drive)
        box.stop()
        with raises_errno(*NO_ANSWER):
            await drive.unlink(LOCK)
    box.resume()
    assert (box.files / LOCK).exists()
    async with unmounted(box, tmp_path) as drive:
        await recovery(drive)
    assert not (box.files / LOCK).exists()


async def test_only_a_lock_of_ours_that_someone_tried_to_remove(box, tmp_path, autojump_clock):
    (box.files / "theirs.lock").put()
    async with unmounted(box, tmp_path, ttl=NEVER, idle=0) as drive:
        await take(drive)
        await drive.write_file("plain", b"ours")
        with box.network.unanswered("apply"):
            for name in ("theirs.lock", "plain"):
                with raises_errno(*NO_ANSWER):
                    await drive.unlink(name)
        await recovery(drive)
    assert sorted(box.files.contents()) == ["plain", "repo/.git/index", LOCK, "theirs.lock"]


@both_remotes
@pytest.mark.parametrize("applied", [True, False], ids=["reply lost", "request lost"])
async def test_a_lock_whose_maker_heard_of_failure(applied, direct, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, direct=direct, idle=0) as drive:
        with box.network.unanswered("apply", applied=applied):
            with raises_errno(*NO_ANSWER):
                await take(drive)
            assert (box.files / LOCK).exists() == applied
            if not applied:
                (box.files / LOCK).touch()  # The agent's.
        await recovery(drive)
        assert (box.files / LOCK).exists() == (direct or not applied), "Direct cannot tell whose it is"


@both_remotes
async def test_a_killed_maker_leaves_the_agents_lock_alone(direct, box, tmp_path, autojump_clock):
    box.whole_seconds = True
    async with unmounted(box, tmp_path, direct=direct) as drive:
        with box.network.holding("apply") as held:
            with trio.move_on_after(1):
                await take(drive)
            (box.files / LOCK).touch()
            (box.files / LOCK).utime(held.calls[0].arguments[0][0][0].mtime_ns)
        await recovery(drive)
    assert (box.files / LOCK).exists()


async def test_the_holder_reads_the_guarded_file_as_it_is(box, index, tmp_path, autojump_clock):
    box.watches.mode = "off"
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        git = editor_on(drive)
        assert await git.read_file("repo/.git/index") == b"first"
        index.replace_with(b"the agent's")
        await take(git)
        assert await drive.read_file("repo/.git/index") == b"the agent's"
        await git.rename(LOCK, "repo/.git/index")
    assert index.parent.names() == ["index"]


@pytest.mark.parametrize("name", ["server.pid", "LOCK", "db.lck", "daemon-lock", "x.lockfile"])
async def test_an_exclusive_create_of_a_locks_name_has_one_winner(name, tmp_path, autojump_clock):
    box = memory.Box(watches="off")
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive:
        await drive.listdir()
        (box.files / name).touch()
        with raises_errno(errno.EEXIST):
            await drive.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL)


@pytest.mark.parametrize("name", ["package-lock.json", "lock.py", "pid.h", "block", "rapid", "refs/heads/fix-lock"])
def test_a_name_that_only_mentions_a_lock_is_no_locks(name):
    assert not is_lock(b"/repo/" + name.encode())


@pytest.mark.parametrize(("size", "is_sent"), [(5, True), (5000, False)])
async def test_a_small_exclusive_file_that_stays_open_is_sent(size, is_sent, box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path) as drive, drive.opened("running", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as file:
        await drive.write(file, 0, bytes(size))
        await trio.sleep(1)
        assert box.files.contents().get("running") == (bytes(size) if is_sent else None)
