"""What an event costs, and what it brings up to date."""

import os

import pytest
import trio

from tests.harness.driver import unmounted
from tests.harness.waiting import until
from tests.live.support import NEVER, make_files, shows, watched


@pytest.mark.parametrize(("provider", "write_back"), [("daytona", False), ("modal", True)])
async def test_our_own_writes_are_not_fetched_back(provider, write_back, make_box, tmp_path, calls):
    box = make_box(provider, rtt_ms=4)
    make_files(box.backing, "d/old", "other/")
    async with unmounted(box, tmp_path, ttl=NEVER, write_back=write_back) as drive:
        await watched(drive, "", "d", "other")
        calls.clear()
        await drive.write_file("d/old", b"rewritten")
        await drive.write_file("d/temporary", b"new" * 100_000)
        await drive.rename("d/temporary", "d/new")
        await drive.fs.sync()
        make_files(box.backing, "other/last")  # Events come in order, so ours have come once this shows.
        await shows(drive, "other", "last")

        async def read_back():
            assert await drive.listdir("d") == ["new", "old"]
            assert await drive.read_file("d/old") == b"rewritten"
            assert await drive.read_file("d/new") == b"new" * 100_000
            return [call[0] for call in calls if b"/workspace/d" in (call[1] if call[0] == "scan" else [])]

        assert await read_back() == []
        await trio.sleep(1.1)  # An echo might have hidden another's change, so the names are checked once.
        assert len(await read_back()) <= 1
        assert not [call for call in calls if call[0] in ("read", "pack")]


async def test_a_change_just_after_our_own_is_not_taken_for_its_echo(make_box, tmp_path):
    box = make_box("daytona")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "")
        await drive.write_file("f", b"ours")
        (box.backing / "f").write_bytes(b"theirs")

        async def is_theirs():
            return await drive.read_file("f") == b"theirs"

        await until(is_theirs, seconds=3)


async def test_every_kind_of_change_is_pushed(make_box, tmp_path):
    box = make_box("daytona")
    top, odd = box.backing, os.fsdecode(b"\xff")
    make_files(top, "a/linked", "b/", "mode", "gone/f", f"c/{odd}/f")
    os.link(top / "a/linked", top / "b/linked")

    async def comes_to(path, check):
        async def holds():
            return check(await drive.stat(path))

        await until(holds, seconds=3)

    async with unmounted(box, tmp_path, ttl=NEVER) as drive:
        await watched(drive, "", "a", "b", "c", "gone", f"c/{odd}")
        async with drive.inode("a/linked"), drive.inode("b/linked"):
            (top / "a/linked").write_bytes(b"x")
            await comes_to("b/linked", lambda shown: shown.size == 1)
        (top / "mode").chmod(0o600)
        await comes_to("mode", lambda shown: shown.mode & 0o777 == 0o600)
        (top / "gone").rename(top / "b/moved")
        make_files(top, "gone")
        await comes_to("gone", lambda shown: shown.size == len("gone"))
        await shows(drive, "b", "moved")
        for directory in ("", "b"):
            await comes_to(directory, lambda shown: shown.mtime_ns == (top / directory).stat().st_mtime_ns)  # noqa: B023
        make_files(top, f"c/{odd}/{odd}")
        await shows(drive, f"c/{odd}", odd)


async def test_a_watched_tree_at_rest_costs_no_calls(make_box, tmp_path, calls):
    box = make_box("local")
    make_files(box.backing, "d/f")
    async with unmounted(box, tmp_path, ttl=0.01) as drive:
        await watched(drive, "", "d")
        await drive.read_file("d/f")
        calls.clear()
        await trio.sleep(0.2)
        assert (await drive.listdir("d"), await drive.read_file("d/f"), calls) == (["f"], b"d/f", [])
