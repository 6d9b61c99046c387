"""Following all that is below a directory."""

import errno
import random

import pytest
import trio

from sandboxmount.kit import EventKind, State
from sandboxmount.vfs.feed import snapshots
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.trees import make_files
from tests.harness.watching import NEVER
from tests.vfs.feed.support import following_subtree

MINUTE = 60


async def test_each_kind_of_change_is_reported_with_no_earlier_listing(box, tmp_path, autojump_clock):
    top = box.files / "top"
    make_files(box.files, "outside", "top/a/b/f", "top/a/b/mode", "top/old", "top/tree/x/y")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, following_subtree(drive, "top") as heard:
        (box.files / "outside").write_bytes(b"x")
        (top / "a/b/f").write_bytes(b"x")
        assert await heard.after() == ["modified a/b/f"]
        (top / "a/b/mode").chmod(0o600)
        assert await heard.after() == ["modified a/b/mode"]
        (top / "old").rename(top / "a/new")
        assert await heard.after() == ["renamed old a/new"]
        make_files(top, "d/e/f")
        assert await heard.after() == ["created d", "created d/e", "created d/e/f"]
        (top / "d").rename(top / "moved")
        assert await heard.after() == ["renamed d moved"]
        (top / "moved/e/f").unlink()
        assert await heard.after() == ["removed moved/e/f"]
        (top / "tree").rename(box.files / "away")
        make_files(top, "tree")
        assert await heard.after() == ["removed tree/x/y", "removed tree/x", "removed tree", "created tree"]
        await drive.write_file("top/ours", b"x")
        assert await heard.after() == ["created ours"]
        assert (await heard.after(10 * MINUTE), heard.gaps) == ([], [])


async def test_a_hint_that_no_listing_confirms_is_not_reported(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        for kind in (EventKind.CREATED, EventKind.MODIFIED, EventKind.REMOVED):
            box.watches.send(kind, box.files / "f")
            box.watches.send(kind, box.files / "invented")
        assert await heard.after(5) == []


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
@pytest.mark.parametrize("loss", ["overflow", "end", "outage", "silence"])
async def test_changes_with_no_hint_are_found_by_comparing(loss, direct, box, tmp_path, autojump_clock):
    make_files(box.files, "d/edited", "d/removed")
    async with unmounted(box, tmp_path, direct=direct, timeout=2) as drive, following_subtree(drive) as heard:
        box.watches.mode = "muted"
        make_files(box.files, "d/new")
        (box.files / "d/edited").write_bytes(b"x")
        (box.files / "d/removed").unlink()
        if loss == "overflow":
            box.watches.lose()
        elif loss == "end":
            box.watches.end()
        elif loss == "outage":
            with box.down():
                assert await heard.after(MINUTE) == []
        events = await heard.after({"silence": 30, "outage": 10}.get(loss, 1))
        assert sorted(events) == ["created d/new", "modified d/edited", "removed d/removed"]
        assert bool(heard.gaps) == (loss != "silence")


async def test_directories_that_no_watch_reaches_are_polled_at_a_bounded_rate(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, watches="refused")
    make_files(box.files, *(f"d{number}/" for number in range(600)))
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        box.network.calls.clear()
        make_files(box.files, "d599/new")
        assert await heard.after(3) == ["created d599/new"]
        assert len(box.network.made("scan")) <= 7
        assert "polled" in heard.gaps[0]


async def test_a_storm_comes_in_bounded_batches_and_holds_up_nothing_else(box, tmp_path, autojump_clock):
    make_files(box.files, "storm/", "quiet/")
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        box.network.calls.clear()
        names = [f"storm/{number}" for number in range(3_000)]
        make_files(box.files, *names, "quiet/f")
        events = await heard.after(5)
        assert sorted(events) == sorted(f"created {name}" for name in [*names, "quiet/f"])
        assert max(map(len, heard.batches)) <= 512
        assert events.index("created quiet/f") < 1_100
        assert len(box.network.made("scan", "stat")) < 20


async def test_a_tree_past_the_limit_says_so_and_the_rest_is_followed(box, tmp_path, autojump_clock, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_ENTRIES", 10)
    make_files(box.files, "small/", *(f"large/{number}" for number in range(20)))
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        make_files(box.files, "large/new", "small/new")
        assert await heard.after() == ["created small/new"]
        assert "/workspace/large" in heard.gaps[0]


async def test_a_directory_that_cannot_be_listed_says_so(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, user=memory.NOBODY)
    make_files(box.files, "closed/f")
    (box.files / "closed").chmod(0)
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        assert heard.gaps == ["changes in /workspace/closed are missed: Permission denied"]


async def test_local_directories_are_neither_listed_nor_reported(box, tmp_path, autojump_clock):
    make_files(box.files, "a/.venv/lib/f")
    async with unmounted(box, tmp_path, local_names=frozenset([b".venv"])) as drive, following_subtree(drive) as heard:
        make_files(box.files, ".venv/f", "a/.venv/new", "a/new")
        assert await heard.after() == ["created a/new"]
        assert not any(".venv" in call.names for call in box.network.made("scan"))
        with raises_errno(errno.EXDEV):
            await drive.fs.follow_subtree(b"/workspace/a/.venv")


async def test_a_watched_mount_sleeps_after_a_quarter_hour_with_no_use_or_change(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, idle=10) as drive:
        async with following_subtree(drive) as heard:
            for name in ("first", "second"):
                await trio.sleep(14 * MINUTE)
                make_files(box.files, name)
                assert await heard.after(2) == [f"created {name}"]
            await trio.sleep(15 * MINUTE + 5)
            assert (drive.fs.status().freshness, box.watches.open) == ("asleep", [])
            assert "sleep" in heard.gaps[-1]
            box.network.calls.clear()
            make_files(box.files, "at night")
            assert (await heard.after(8 * 60 * MINUTE), box.network.calls) == ([], [])
            await drive.stat("")
            assert await heard.after(2) == ["created at night"]
        await trio.sleep(11)
        assert drive.fs.status().freshness == "asleep"


async def test_following_does_not_wake_a_stopped_sandbox(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, wakes_on_request=True)
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        box.stop()
        await trio.sleep(5 * MINUTE)
        assert box.status is State.STOPPED
        make_files(box.files, "new")
        box.resume()
        assert await heard.after(10) == ["created new"]


@pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])
@pytest.mark.parametrize("seed", range(6))
async def test_replaying_the_events_gives_the_sandboxs_names(seed, direct, tmp_path, autojump_clock):
    def names(directory):
        for child in directory.iterdir():
            yield str(child).removeprefix("/workspace/")
            if child.is_dir():
                yield from names(child)

    box, chance, replayed = memory.Box(rtt=0.04, reuse_inodes=True), random.Random(seed), set()
    async with unmounted(box, tmp_path, direct=direct) as drive, following_subtree(drive) as heard:
        for _ in range(400):
            one, other = (box.files / "/".join(chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
            acts = [one.mkdir, one.mkdir, one.rmdir, one.unlink, lambda: one.write_bytes(b"x")]  # noqa: B023
            try:
                chance.choice([*acts, lambda: one.rename(other)])()  # noqa: B023
            except OSError:
                continue
            await trio.sleep(chance.choice([0, 0, 0.02, 0.05, 0.3]))
        for event in await heard.after(10):
            kind, *paths = event.split()
            assert (paths[0] in replayed) == (kind != "created"), event
            moved = {name for name in replayed if f"{name}/".startswith(f"{paths[0]}/")}
            if kind == "created":
                replayed.add(paths[0])
            elif kind == "removed":
                assert moved == {paths[0]}
                replayed -= moved
            elif kind == "renamed":
                replayed = replayed - moved | {paths[1] + name.removeprefix(paths[0]) for name in moved}
        assert replayed == set(names(box.files))


async def test_many_directories_that_together_pass_the_limit_leave_those_that_fit(
    box, tmp_path, autojump_clock, monkeypatch
):
    monkeypatch.setattr(snapshots, "MOST_ENTRIES", 100)
    make_files(box.files, *(f"{directory}/{name}" for directory in range(10) for name in range(20)))
    async with unmounted(box, tmp_path) as drive, following_subtree(drive) as heard:
        for directory in range(10):
            (box.files / f"{directory}/0").write_bytes(b"x")
        assert len(await heard.after()) == (100 - 10) // 20


async def test_it_says_when_the_directory_itself_has_gone_and_follows_its_successor(box, tmp_path, autojump_clock):
    make_files(box.files, "top/f")
    async with unmounted(box, tmp_path) as drive, following_subtree(drive, "top") as heard:
        (box.files / "top").rename(box.files / "away")
        assert (await heard.after(2), heard.gaps) == (["removed f"], ["/workspace/top has been removed or renamed"])
        make_files(box.files, "top/new")
        assert await heard.after(2) == ["created new"]
