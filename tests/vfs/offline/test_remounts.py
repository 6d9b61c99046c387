"""A mount that starts with no link, from what an earlier one left."""

import shutil

import trio

from sandboxmount.kit import State
from sandboxmount.remote import RENAME_EXCHANGE, User
from tests.harness import memory
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.vfs.offline.support import both_remotes, notice_outage, offline_mount, refused, until_delivered


@both_remotes
async def test_a_change_delivered_just_before_a_kill_is_shown(box, tmp_path, direct, autojump_clock):
    make_files(box.files, "f")
    async with offline_mount(box, tmp_path / "live", direct=direct) as drive:
        await drive.read_file("f")
        await trio.sleep(5)
        await drive.write_file("f", b"saved")
        await drive.fs.sync()
        shutil.copytree(tmp_path / "live", tmp_path / "killed")
    with box.down():
        async with offline_mount(box, tmp_path / "killed", direct=direct, late=True) as drive:
            assert await drive.read_file("f") == b"saved"


async def lose_reply_and_list(box, drive, change):
    """The stored listing of the root then has the change, and so does the journal."""
    with box.network.unanswered("apply", applied=True) as lost:
        await change
        await lost.reached()
        drive.fs.refresh(drive.fs.root)
        await drive.listdir()


async def test_an_exchange_that_the_listing_has_already_is_not_made_twice(box, tmp_path, autojump_clock):
    make_files(box.files, "a/in-a", "b/in-b", "other")
    async with offline_mount(box, tmp_path) as drive:
        for path in ("a", "b"):
            await drive.listdir(path)
        await lose_reply_and_list(box, drive, drive.rename("a", "b", RENAME_EXCHANGE))
    async with offline_mount(box, tmp_path, late=True) as drive:
        with box.down():
            with refused():
                await drive.listdir("a")
            assert (await drive.stat("other")).size == len("other")
        await until_delivered(drive)
        assert await drive.listdir("a") == ["in-b"]


async def test_what_a_change_that_cannot_be_shown_alters_is_refused(box, tmp_path, autojump_clock):
    make_files(box.files, "d/old")
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir("d")
        with box.network.unanswered("apply", applied=True) as lost:
            await drive.rename("d/old", "d/new")
            await lost.reached()
            drive.fs.refresh(drive.fs.root)
            await drive.listdir("d")
            await drive.write_file("d/old", b"again")
    async with offline_mount(box, tmp_path, late=True) as drive:
        with box.down():
            for directory in ("d", "e"):
                with refused():
                    await drive.listdir(directory)
                with refused():
                    await drive.stat(f"{directory}/old")
                await drive.rename(directory, "e")
    async with offline_mount(box, tmp_path, late=True) as drive:
        with box.down(), refused():
            await drive.stat("e/old")
        await until_delivered(drive)
    assert box.files.contents() == {"e/new": b"d/old", "e/old": b"again"}


async def test_a_new_directory_is_not_listed_without_the_changes_that_cannot_be_shown(box, tmp_path, autojump_clock):
    make_files(box.files, "d/old")
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir("d")
        with box.network.unanswered("apply", applied=True) as lost:
            await drive.mkdir("new")
            await drive.write_file("new/f", b"f")
            await drive.rename("d/old", "d/f")
            await drive.rename("new/f", "d/f")
            await lost.reached()
            drive.fs.refresh(drive.fs.root)
            await drive.listdir("d")
    async with offline_mount(box, tmp_path, late=True) as drive:
        with box.down():
            for call in (drive.listdir, drive.rmdir):
                with refused():
                    await call("new")
        await until_delivered(drive)
        assert await drive.listdir("new") == []


async def test_a_stopped_sandbox_is_started_only_on_request(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, wakes_on_request=True)
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir()
    box.stop()
    async with offline_mount(box, tmp_path, late=True) as drive:
        await drive.write_file("f", b"new")
        await trio.sleep(100)
        assert drive.fs.status().link == "stopped"
    assert box.status is State.STOPPED
    async with offline_mount(box, tmp_path, late=True, start=True) as drive:
        await until_delivered(drive)
    assert box.files.contents() == {"f": b"new"}


async def test_nothing_is_sent_to_a_sandbox_that_has_changed(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir()
    box.disk.user = User(1000, 1000)
    async with offline_mount(box, tmp_path, late=True) as drive:
        await drive.write_file("f", b"new")
        await until(lambda: "mount it again" in drive.fs.status().link_reason)
        await trio.sleep(100)
        assert (drive.fs.status().link, drive.fs.status().unsent_changes) == ("down", 1)
        await notice_outage(drive)
    assert box.files.names() == []


async def test_a_deleted_sandbox_ends_the_mount(box, tmp_path, autojump_clock):
    async with offline_mount(box, tmp_path) as drive:
        await drive.listdir()
    box.delete()
    async with offline_mount(box, tmp_path, late=True) as drive:
        with trio.fail_after(5):
            await drive.fs.wait_gone()
        assert drive.fs.status().link == "gone"
