"""Which directories are listed, and which listing stands."""

import errno

import trio
from trio.testing import wait_all_tasks_blocked

from sandboxmount.remote.direct.transport import DirectTransport
from tests.harness.driver import unmounted
from tests.harness.errnos import errno_of
from tests.harness.marks import both_remotes
from tests.harness.trees import make_files
from tests.harness.watching import NEVER, watched


@both_remotes
async def test_one_listing_answers_concurrent_hits_and_misses(direct, box, tmp_path, autojump_clock):
    make_files(box.files, *(f"f{number}" for number in range(10)))
    errors = {}

    async def look(number):
        errors[number] = await errno_of(drive.stat(f"f{number}"))

    async with unmounted(box, tmp_path, ttl=NEVER, direct=direct) as drive:
        box.network.calls.clear()
        async with trio.open_nursery() as nursery:
            for number in range(12):
                nursery.start_soon(look, number)
        assert errors == dict.fromkeys(range(10), 0) | {10: errno.ENOENT, 11: errno.ENOENT}
        assert len(box.network.made("scan", "stat")) == 1


async def test_listing_the_top_scans_nothing_below_it(box, tmp_path, autojump_clock):
    make_files(box.files, "a/b/c", "d/e/f")
    async with unmounted(box, tmp_path) as drive:
        assert await drive.listdir() == ["a", "d"]
    [(directories, _, descends)] = [call.arguments for call in box.network.made("scan")]
    assert (directories, descends) == ([bytes(box.files)], False)


async def test_following_a_deep_path_takes_two_scans(box, tmp_path, autojump_clock):
    make_files(box.files, "a/b/c/d/e/f")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await drive.stat("a/b/c/d/e/f")
    assert len(box.network.made("scan", "stat")) == 3  # The mount's start takes a stat.


async def test_an_expired_path_is_relisted_with_only_what_fits_the_budget(box, tmp_path, autojump_clock):
    make_files(box.files, "small/f", *(f"large/{number}" for number in range(2_001)))
    async with unmounted(box, tmp_path, direct=True) as drive:
        await drive.stat("small/f")
        await drive.stat("large/0")
        await trio.sleep(5)
        box.network.calls.clear()
        await drive.stat("large/0")
        listed = [path for call in box.network.made("scan") for path in call.arguments[0]]
        assert listed == [bytes(box.files), bytes(box.files / "small")]


async def test_following_a_path_does_not_list_a_large_directory_beside_it(box, tmp_path, autojump_clock):
    make_files(box.files, "a/small/f", *(f"a/large/{number}" for number in range(400)))
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await drive.stat("a/small/f")
        box.network.calls.clear()
        await drive.stat("a/large/0")
    assert len(box.network.made("scan")) == 1


@both_remotes
async def test_a_lookup_does_not_wait_for_a_short_descent_from_above(direct, box, tmp_path, autojump_clock):
    make_files(box.files, "a/b/f")
    mount = unmounted(box, tmp_path, ttl=NEVER, direct=direct)
    async with mount as drive, drive.inode("a/b") as below, trio.open_nursery() as nursery:
        drive.fs.refresh(drive.fs.root + b"/a")
        with box.network.holding("scan", "a", times=1) as above:
            nursery.start_soon(drive.stat, "a/b")
            await above.reached()
            with trio.fail_after(1):
                assert (await drive.fs.lookup(drive.caller, below, b"f")).size == len("a/b/f")


async def test_a_partial_listing_never_beats_a_real_scan(box, tmp_path, autojump_clock):
    """The stat is asked for after the scan, and its reply finds no listing to go into, so it makes one of its own."""
    make_files(box.files, "changed", "unchanged")
    listed = []

    async def read_directory():
        listed.extend(await drive.listdir())

    async with unmounted(box, tmp_path, ttl=NEVER) as drive, trio.open_nursery() as nursery:
        await watched(drive)
        (box.files / "changed").write_bytes(b"x")
        await trio.sleep(1)
        with box.network.holding("scan") as scan:
            nursery.start_soon(read_directory)
            await scan.reached()
            await trio.sleep(1)
            with box.network.holding("stat", "changed", applied=True) as stat:
                nursery.start_soon(drive.stat, "changed")
                await stat.reached()
                drive.fs.refresh(drive.fs.root)
            await wait_all_tasks_blocked()
    assert listed == ["changed", "unchanged"]


async def test_a_late_reply_does_not_bring_back_an_older_stat_of_the_directory(box, tmp_path, autojump_clock):
    box.watches.mode = "off"
    (box.files / "d").mkdir()
    async with unmounted(box, tmp_path, ttl=600) as drive:
        async with trio.open_nursery() as nursery:
            with box.network.holding("apply", "first", applied=True) as held:
                nursery.start_soon(drive.mkdir, "d/first")
                await held.reached()
                await drive.mkdir("d/second")
        assert (await drive.stat("d")).links == 4


async def test_a_links_target_survives_a_listing_that_overtakes_it(make_box, tmp_path, monkeypatch):
    """Daytona's listings have no targets, so the Direct remote asks for each."""
    box, asked, listed = make_box("daytona"), trio.Event(), trio.Event()
    (box.backing / "link").symlink_to("f")
    stat = DirectTransport.stat

    async def slow_stat(self, path):
        found = await stat(self, path)
        if path.endswith(b"/link"):
            asked.set()
            await listed.wait()
        return found

    async def list_meanwhile():
        await asked.wait()
        drive.fs.refresh(drive.fs.root)
        await drive.listdir()
        listed.set()

    monkeypatch.setattr(DirectTransport, "stat", slow_stat)
    async with unmounted(box, tmp_path, direct=True) as drive, trio.open_nursery() as nursery:
        await drive.listdir()
        nursery.start_soon(list_meanwhile)
        assert await drive.readlink("link") == "f"


async def test_a_lookup_after_a_refresh_does_not_join_an_earlier_scan(box, tmp_path, autojump_clock):
    make_files(box.files, "d/old")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, trio.open_nursery() as nursery:
        await drive.stat("d")
        drive.fs.refresh(bytes(box.files / "d"))
        with box.network.holding("scan", "d", applied=True, times=1) as held:
            nursery.start_soon(drive.stat, "d/old")
            await held.reached()
            make_files(box.files, "d/new")
            drive.fs.refresh(bytes(box.files / "d"))
            nursery.start_soon(drive.stat, "d/new")
            await trio.sleep(1)
