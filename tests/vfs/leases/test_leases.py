"""The kernel answers for as long as the cache would give the same answer, and no longer."""

import contextlib
import os
import random
import stat

import pytest
import trio

from sandboxmount.vfs.api import LISTING
from tests.harness.memory import NOBODY, Box
from tests.harness.trees import make_files
from tests.vfs.cache.test_wrong_bytes import inode_of
from tests.vfs.leases.kernel import CALLER, warm

EVENT = 0.01  # Time enough for one to arrive.


def truth(directory, top=""):
    seen = {}
    for each in directory.iterdir():
        found, path = each.lstat(), os.path.join(top, each.name)
        seen[path] = found.st_mode, found.st_size if stat.S_ISREG(found.st_mode) else 0
        seen |= truth(each, path) if stat.S_ISDIR(found.st_mode) else {}
    return seen


async def test_a_warm_tree_costs_only_the_root_s_own_stat(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.gitignore") as (_, kernel):
        await trio.sleep(10)
        assert (await kernel.walk(), await kernel.stat("top/d/.gitignore")) == (truth(box.files), None)
        assert kernel.requests == 1


async def test_a_change_takes_back_only_its_own_name_and_listing(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path) as (_, kernel):
        (box.files / "top/d/f").write_bytes(b"longer than before")
        await trio.sleep(EVENT)
        assert set(kernel.told) == {b"f"}
        assert await kernel.walk() == truth(box.files)


@pytest.mark.parametrize("ending", ["refresh", "lost", "ended", "sleep"])
async def test_what_ends_the_cache_s_belief_ends_the_kernel_s(ending, box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.ignore", idle=5) as (drive, kernel):
        box.watches.mode = "muted"
        (box.files / "top/d/.ignore").touch()
        (box.files / "top/d/f").replace_with(b"of another size")
        (box.files / "top/e").rmtree()
        acts = {"refresh": lambda: drive.fs.refresh(drive.fs.root), "lost": box.watches.lose, "ended": box.watches.end}
        acts.get(ending, lambda: None)()
        await trio.sleep(7 if ending == "sleep" else EVENT)
        assert await kernel.stat("top/d/.ignore") and not await kernel.stat("top/e/h")
        assert await kernel.walk() == truth(box.files)


async def test_a_change_with_no_event_shows_within_30_seconds(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.ignore") as (_, kernel):
        box.watches.kill_silently()
        (box.files / "top/d/.ignore").touch()
        (box.files / "top/e/h").chmod(0o600)
        await trio.sleep(29)
        assert await kernel.stat("top/d/.ignore")
        assert (await kernel.stat("top/e/h")).mode & 0o777 == 0o600


async def test_a_listing_that_is_renewed_takes_back_only_what_differs(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.gitignore") as (_, kernel):
        for _ in range(6):
            await trio.sleep(10)
            await kernel.walk()
        assert not {b"f", b"g", b"h", b".gitignore"} & set(kernel.told)
        kernel.attributes.clear()  # As a reading does, by outdating the atime.
        assert (await kernel.stat("top/d/f")).valid_for > 1


async def test_the_file_that_a_lock_file_may_guard_is_never_kept_as_missing(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/state") as (_, kernel):
        assert (await kernel.stat("top/d/state"), kernel.requests) == (None, 1)


@pytest.mark.parametrize("is_ours", [True, False])
async def test_a_directory_that_may_no_longer_be_searched_hides_its_files(is_ours, tmp_path, autojump_clock):
    make_files((box := Box(rtt=0.001, user=NOBODY)).files, "top/d/f")
    async with warm(box, tmp_path) as (drive, kernel):
        await drive.set("top/d", mode=0o600) if is_ours else (box.files / "top/d").chmod(0o600)
        await trio.sleep(EVENT)
        with pytest.raises(PermissionError):
            await kernel.stat("top/d/f")


async def test_a_directory_s_name_is_leased_only_while_its_listing_is_believed(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path) as (drive, kernel):
        assert (await kernel.stat("top/d")).valid_for > 1
        drive.fs.refresh(bytes(box.files / "top/d"))
        await trio.sleep(2)
        assert (await kernel.stat("top/d")).valid_for <= 1


async def test_another_s_lock_file_is_kept_for_only_a_second(box, tmp_path, autojump_clock):
    (box.files / "top/d/index.lock").touch()
    async with warm(box, tmp_path) as (_, kernel):
        assert (await kernel.stat("top/d/index.lock")).valid_for <= 1 < (await kernel.stat("top/d/f")).valid_for


async def test_a_notice_is_repeated_since_it_can_overtake_a_reply(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path, "top/d/.ignore") as (_, kernel):
        overtaken = dict(kernel.names)
        (box.files / "top/d/.ignore").touch()
        await trio.sleep(EVENT)
        kernel.names = overtaken
        await trio.sleep(1)
        assert await kernel.stat("top/d/.ignore")


async def test_an_older_handle_cannot_leave_its_names_in_the_kernel(box, tmp_path, autojump_clock):
    async with warm(box, tmp_path) as (drive, kernel):
        ino = (await kernel.stat("top/d")).ino
        older = await drive.fs.opendir(CALLER, ino)
        (box.files / "top/d/.ignore").touch()
        await trio.sleep(3)
        assert LISTING in kernel.told
        kernel.listings[ino] = ["f", "g"]
        assert await kernel.listdir("top/d") == [".ignore", "f", "g"]
        await drive.fs.releasedir(older.handle)
        assert await kernel.listdir("top/d") == [".ignore", "f", "g"]


async def test_an_open_file_whose_bytes_may_change_unseen_is_asked_about_each_second(box, tmp_path, autojump_clock):
    inode_of(box.files / "top/d/f").is_mapped = True
    async with warm(box, tmp_path) as (drive, kernel), drive.opened("top/d/f") as file:
        assert (await kernel.stat("top/d/f")).valid_for > 1
        await drive.read(file, 0, 1)
        assert (await kernel.stat("top/d/f")).valid_for <= 1


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("seed", range(6))
async def test_random_changes_on_both_sides(seed, write_back, box, tmp_path, autojump_clock):
    """The kernel is not even shown our own calls, so each of them must be taken back too."""
    chance = random.Random(seed)
    places = [f"top/{a}{b}" for a in "de" for b in ("", "/f", "/.ignore", "/f/f", "/f/.ignore")]

    async def change():
        one, other, data = chance.choice(places), chance.choice(places), b"x" * chance.randrange(50)
        there, mode = box.files / one, chance.choice([0o700, 0o755])
        theirs = [there.mkdir, there.unlink, there.rmtree, lambda: there.rename(box.files / other)]
        theirs += [lambda: there.write_bytes(data), lambda: there.chmod(mode)]
        ours = [drive.mkdir, drive.unlink, drive.rmdir, lambda path: drive.rename(path, other)]
        ours += [lambda path: drive.write_file(path, data), lambda path: drive.set(path, mode=mode)]
        if chance.random() < 0.5:
            chance.choice(theirs)()
        elif not (other.startswith(one) or one.startswith(other)):
            await chance.choice(ours)(one)

    async with warm(box, tmp_path, write_back=write_back) as (drive, kernel):
        for _ in range(80):
            with contextlib.suppress(OSError):
                await change()
            await drive.fs.sync()
            await trio.sleep(chance.choice([1.6, 3, 20]))
            expected = truth(box.files)
            for path in (path for path in places if stat.S_ISDIR(expected.get(os.path.dirname(path), [0])[0])):
                assert bool(await kernel.stat(path)) == (path in expected), path
            assert await kernel.walk() == expected
