"""The sandbox's own directories with a local name cost nothing."""

import pytest
import trio

from sandboxmount.kit import EventKind
from tests.wrappers.local.support import with_local


def listed(box):
    return {path for call in box.network.made("scan") for path in call.paths}


@pytest.mark.parametrize("direct", [False, True])
async def test_a_walk_lists_none_of_them(box, tmp_path, autojump_clock, direct):
    for project in "abc":
        (box.files / project / "node_modules/m/index.js").put()
        (box.files / project / "src/main.js").put()
    brought = set()

    async def note(call, send):
        listings = await send()
        brought.update(path for path, _ in listings)
        return listings

    with box.network.meddling(note, "scan"):
        async with with_local(box, tmp_path, direct=direct) as drive:
            for project in await drive.listdir():
                assert await drive.listdir(project) == ["src"]
                assert await drive.listdir(f"{project}/src") == ["main.js"]
    assert b"/workspace/c/src" in brought
    assert [path for path in brought | listed(box) if b"node_modules" in path] == []


async def test_a_link_that_passes_through_one_does_not_list_it(box, tmp_path):
    (box.files / ".venv/lib").mkdir(parents=True)
    (box.files / "link").symlink_to(".venv/lib/../../file")
    async with with_local(box, tmp_path) as drive:
        assert await drive.readlink("link") == "file"
    assert listed(box) == {b"/workspace"}


async def test_events_below_one_are_dropped(box, tmp_path, autojump_clock):
    (box.files / ".venv").mkdir()
    async with with_local(box, tmp_path) as drive:
        await trio.sleep(2)
        await drive.listdir()
        box.network.calls.clear()
        box.watches.send(EventKind.CREATED, box.files / ".venv/new")
        await trio.sleep(2)
        assert (await drive.listdir(), box.network.calls) == ([], [])
        (box.files / "node_modules").put()
        await trio.sleep(2)
        assert await drive.listdir() == ["node_modules"]


async def test_one_too_large_for_a_watch_leaves_its_siblings_watched(box, tmp_path, autojump_clock):
    box.has_inotify = False
    for number in range(4096):
        (box.files / f"node_modules/{number}").mkdir(parents=True)
    (box.files / "src/deep").mkdir(parents=True)
    async with with_local(box, tmp_path) as drive:
        assert await drive.listdir("src/deep") == []
        await trio.sleep(2)
        watches = {(stream.top, stream.recursive) for stream in box.watches.open}
    assert watches == {(b"/workspace", False), (b"/workspace/src", True)}


async def test_a_name_in_the_mounted_directorys_own_path_does_not_count(box, tmp_path, autojump_clock):
    (box.files / "node_modules/m").mkdir(parents=True)
    async with with_local(box, tmp_path, "node_modules") as drive:
        await trio.sleep(2)
        assert await drive.listdir("m") == []
        (box.files / "node_modules/m/new").put()
        await trio.sleep(2)
        assert await drive.listdir("m") == ["new"]
