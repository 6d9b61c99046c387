"""Saves and tracked trees, on the sandbox in memory."""

import errno
import os
import random
import subprocess
from contextlib import asynccontextmanager
from unittest import mock

import pytest
import trio

from sandboxmount.history import HistoryError, ignore, store
from sandboxmount.history.history import History
from sandboxmount.history.limits import Limits
from sandboxmount.history.records import SAVED, TOO_LARGE
from sandboxmount.history.store import Store
from sandboxmount.history.tracker import Progress
from sandboxmount.remote import background
from tests.harness import editors, memory
from tests.harness.driver import unmounted
from tests.harness.scene import GIT
from tests.vfs.offline.support import both_remotes, notice_outage


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    """A mock clock cannot wait for one."""

    async def run_sync(act, *arguments):
        await trio.lowlevel.checkpoint()
        return act(*arguments)

    monkeypatch.setattr(trio.to_thread, "run_sync", run_sync)
    monkeypatch.setattr(store, "_sync", lambda paths: None)


@pytest.fixture
def box():
    box = memory.Box(rtt=0.04)
    (box.files / "p/f").put(b"base\n")
    return box


class Mount:
    def __init__(self, drive, history):
        self.drive, self.history, self.top = drive, history, drive.fs.root.rstrip(b"/") + b"/p"

    async def update(self, **options):
        await self.history.tracker.update(self.top, Progress(), **options)
        await self.history.flush()

    def versions(self, name, role=None):
        """Oldest first."""
        stored = Store(self.history.recorder.directory)
        found = list(stored.load().versions(self.top + b"/" + os.fsencode(name)))[::-1]
        return [stored.read(each) or each.problem or each.kind for each in found if role in (None, each.role)]

    def files(self):
        stored = Store(self.history.recorder.directory)
        tree = stored.load().tree(self.top, stored.timeline.now)
        return {
            os.fsdecode(path[len(self.top) + 1 :]): stored.read(each)
            for path, each in tree.items()
            if each.has_contents
        }


@asynccontextmanager
async def mounted(box, state, limits=Limits(), **settings):  # noqa: B008
    async with unmounted(box, state, **settings) as drive, background() as nursery:
        history = History(drive.fs, state / "history/source", limits)
        nursery.start_soon(history.run)
        yield Mount(drive, history)


@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("save", [*editors.SAVES, editors.exchanging, *editors.SAVES_IN_STEPS])
async def test_each_way_of_saving_is_kept_with_what_it_began_with(save, write_back, box, tmp_path, autojump_clock):
    async with mounted(box, tmp_path, write_back=write_back) as mount:
        await editors.editor_on(mount.drive).read_file("p/f")
        for text in (b"my first\n", b"my second\n"):
            await save(editors.editor_on(mount.drive), "p/f", text)
        await mount.history.flush()
        assert list(dict.fromkeys(mount.versions("f", SAVED))) == [b"my first\n", b"my second\n"]
        stored = Store(mount.history.recorder.directory)
        assert b"base\n" in [stored.read_object(each.base) for each in stored.load().versions(mount.top + b"/f")]


@pytest.mark.parametrize(
    ("meanwhile", "kept"),
    [
        (b"base\nmine\ntheirs\n", b"base\nmine\n"),
        (b"a longer text of theirs\n", "the sandbox changed it before it could be fetched"),
    ],
)
async def test_an_append_to_an_uncached_file_is_kept_whole_or_named(meanwhile, kept, box, tmp_path, autojump_clock):
    async with mounted(box, tmp_path) as mount:
        await mount.drive.append("p/f", b"mine\n")
        (box.files / "p/f").write_bytes(meanwhile)
        await mount.history.flush()
        assert mount.versions("f") == [kept]


async def test_saves_with_no_link_are_kept_and_gits_files_are_not(box, tmp_path, autojump_clock):
    (box.files / "p/.git/HEAD").put(b"")
    async with mounted(box, tmp_path, write_back=True, offline=True) as mount:
        await mount.update(starts_tracking=True)
        with box.down():
            await notice_outage(mount.drive)
            await mount.drive.write_file("p/.git/note", b"x")
            await mount.drive.mkdir("p/d")
            await mount.drive.write_file("p/d/new", b"new")
            await mount.drive.rename("p/d", "p/e")
            await mount.drive.unlink("p/f")
            await mount.history.flush()
            assert (mount.files(), mount.versions(".git/note")) == ({"e/new": b"new"}, [])


@both_remotes
async def test_versions_are_seen_unasked_and_the_mount_still_sleeps(direct, box, tmp_path, autojump_clock):
    async with mounted(box, tmp_path, direct=direct) as mount:
        await mount.update(starts_tracking=True)
        for number in range(16):
            await trio.sleep(5)
            (box.files / "p/f").write_bytes(b"version %d" % number)
        assert mount.drive.fs.status().freshness == "asleep"
        assert mount.versions("f")[:4] == [b"base\n", b"version 0", b"version 1", b"version 2"]
        assert b"version 13" not in mount.versions("f")
        mount.drive.fs.note_use()
        await trio.sleep(5)
        assert mount.versions("f")[-1] == b"version 15"


async def test_a_log_that_keeps_growing_is_fetched_less_and_less_often(box, tmp_path, autojump_clock):
    async with mounted(box, tmp_path, idle=0) as mount:
        await mount.update(starts_tracking=True)
        for number in range(1, 1500):
            await trio.sleep(0.2)
            (box.files / "p/log").write_bytes(b"line\n" * number)
        await mount.update()
        assert len(mount.versions("log")) < 25 and mount.files()["log"] == b"line\n" * 1499


async def test_too_much_is_refused_before_any_file_is_fetched_and_a_large_file_is_named(box, tmp_path, autojump_clock):
    (box.files / "p/large").put(bytes(60_000))
    async with mounted(box, tmp_path, Limits(size=50_000)) as mount:
        with pytest.raises(HistoryError, match="--history-size"):
            await mount.update(starts_tracking=True)
        assert (mount.history.recorder.tops, mount.files()) == (set(), {})
    async with mounted(box, tmp_path, Limits(size=50_000, file_size=1000)) as mount:
        await mount.update(starts_tracking=True)
        assert mount.versions("large") == [TOO_LARGE]


async def test_a_save_through_an_ignored_name_is_a_save(box, tmp_path, autojump_clock):
    (box.files / "p/.gitignore").put(b"*.tmp\n")
    async with mounted(box, tmp_path) as mount:
        await mount.update(starts_tracking=True)
        await mount.drive.write_file("p/f.tmp", b"mine")
        await mount.update()
        await mount.drive.rename("p/f.tmp", "p/f")
        await mount.update()
        assert mount.versions("f", SAVED) == [b"mine"]


async def test_an_append_to_a_large_file_delays_no_other(box, tmp_path, autojump_clock):
    (box.files / "p/large").put(bytes(5 << 20))
    async with mounted(box, tmp_path) as mount:
        for name in ("large", "f"):
            await mount.drive.append(f"p/{name}", b"mine\n")
            await trio.sleep(2)
        assert mount.versions("f") == [b"base\nmine\n"]


async def test_a_current_version_that_has_made_room_is_fetched_again_for_a_command(box, tmp_path, autojump_clock):
    async with mounted(box, tmp_path) as mount:
        await trio.sleep(5)
        await mount.update(starts_tracking=True)
        for path in (tmp_path / "history/source/objects").iterdir():
            path.unlink()
        await mount.update()
        assert mount.files() == {"f": b"base\n"}


async def test_saves_wait_for_a_full_disk(box, tmp_path, autojump_clock, monkeypatch):
    async with mounted(box, tmp_path) as mount:
        with monkeypatch.context() as full:
            full.setattr(store, "_sync", mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
            await mount.drive.write_file("p/f", b"mine")
            await mount.history.flush()
            assert "No space" in mount.history.recorder.problem
        await trio.sleep(10)
        assert (mount.versions("f"), mount.history.recorder.problem) == ([b"mine"], None)


PATTERNS = "a|b/|/a|*.o|!*.o|!a|!b/|*|!*/|a/**|**/b|a/b|a/*/c|/b/*.o|c?o|[ab]|\\!x|!/b/c.o|b/**/|#a|b |a\r".split("|")  # noqa: SIM905


@pytest.mark.parametrize("seed", range(12))
async def test_what_is_tracked_is_what_git_would_not_ignore(seed, box, tmp_path, autojump_clock):
    def git(*arguments):
        return subprocess.run(
            ["git", *arguments], cwd=real, env=os.environ | GIT, check=True, capture_output=True
        ).stdout

    rng, real = random.Random(seed), tmp_path / "real"
    directories = ["", "a/", "b/", "a/b/", "b/a/", "a/b/a/"]
    names = [directory + name for directory in directories for name in ("c", "c.o", "!x")] + ["b/b", "a/a"]
    for name in [*names, "f"]:
        (real / name).parent.mkdir(parents=True, exist_ok=True)
        (real / name).write_text("base\n")
    git("init", "-q", "--template=")
    git("add", *rng.sample(names, 2))
    (real / ".git/info").mkdir()
    for name in [".git/info/exclude", *(directory + ".gitignore" for directory in rng.sample(directories, 3))]:
        (real / name).write_text("".join(f"{line}\n" for line in rng.sample(PATTERNS, 3)))
    for file in real.rglob("*"):
        if file.is_file() and "objects" not in file.parts:
            (box.files / "p" / str(file.relative_to(real))).put(file.read_bytes())
    async with mounted(box, tmp_path) as mount:
        await mount.update(starts_tracking=True)
        assert sorted(mount.files()) == sorted(git("ls-files", "-co", "--exclude-standard").decode().split())


def test_a_pattern_that_would_take_for_ever_ignores_nothing():
    rules = ignore.Rules(((b"/", ignore._parse(b"*a" * 30 + b"b\n")),))
    assert not rules.ignores(b"/" + b"a" * 200, False)


@pytest.mark.parametrize("is_cached", [False, True])
async def test_appends_that_are_joined_in_the_queue_are_delivered_once_and_kept(
    is_cached, box, tmp_path, autojump_clock
):
    async with mounted(box, tmp_path, write_back=True) as mount:
        await (mount.drive.read_file if is_cached else mount.drive.stat)("p/f")
        for line in (b"1\n", b"2\n", b"3\n"):
            await mount.drive.append("p/f", line)
        await mount.drive.fs.sync()
        await mount.history.flush()
        assert mount.versions("f")[-1] == (box.files / "p/f").read_bytes() == b"base\n1\n2\n3\n"
