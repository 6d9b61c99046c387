"""Reading a directory that changes while it is open."""

import stat

import trio

from sandboxmount.remote import RENAME_EXCHANGE
from sandboxmount.vfs.cache import listings
from tests.harness.driver import unmounted
from tests.harness.trees import make_files
from tests.harness.watching import NEVER, watched


async def test_an_exchange_that_lands_while_a_directory_is_open_hides_neither_name(box, tmp_path, autojump_clock):
    make_files(box.files, "a/", "b")
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=True) as drive, drive.inode("a"), drive.inode("b"):
        await watched(drive)
        await drive.rename("a", "b", RENAME_EXCHANGE)
        async with drive.directory("") as handle:
            assert (box.files / "a").is_dir()
            await drive.fs.sync()
            kinds = {name: stat.S_IFMT(shown.mode) for name, shown in (await drive.entries(handle)).items()}
        assert kinds == {"a": stat.S_IFREG, "b": stat.S_IFDIR}
        assert await drive.read_file("a") == b"b"


async def test_a_stat_of_the_root_does_not_wait_for_a_dead_link(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, ttl=0) as drive:
        before = await drive.stat("")
        box.files.chmod(0o700)
        with box.network.holding("stat"), trio.fail_after(1):
            assert [(await drive.stat("")).mode for _ in range(3)] == [before.mode] * 3
        await trio.sleep(1)
        assert (await drive.stat("")).mode & 0o777 == 0o700


async def test_an_older_listing_hides_no_name_of_one_that_is_not_kept(box, tmp_path, autojump_clock, monkeypatch):
    box.watches.mode = "off"
    make_files(box.files, "old")
    async with unmounted(box, tmp_path) as drive:
        await drive.listdir()
        monkeypatch.setattr(listings, "_MOST_ENTRIES", 0)
        await trio.sleep(40)
        make_files(box.files, "new")
        assert await drive.listdir() == ["new", "old"]
