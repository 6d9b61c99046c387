"""`watch`."""

import contextlib

import pytest
import trio

from sandboxmount.kit import ErrorKind, EventKind, WatchEvent
from tests.kit.support import eventually, fails, shell

pytestmark = pytest.mark.needs_python


async def events_until(watch, path):
    events = []
    with trio.fail_after(20):
        while not any(event.path == path for event in events):
            events += await watch.receive()
    return events


@contextlib.asynccontextmanager
async def watching(sandbox, directory, **options):
    """A watch that is known to be in place, even where the provider does not confirm that."""
    async with sandbox.watch(directory, **options) as watch:
        while not sandbox.traits.watch_confirms_start:
            await sandbox.filesystem.write_file(f"{directory}/probe", b"")
            with trio.move_on_after(0.5):
                await watch.receive()
                break
        yield watch


async def test_changes_arrive_with_absolute_paths(sandbox, scratch):
    await shell(sandbox, scratch, "mkdir .git; cd .git; touch edited removed old; echo x >read")
    async with watching(sandbox, scratch) as watch:
        await shell(sandbox, f"{scratch}/.git", ": >created; echo x >>edited; rm removed; mv old new; cat read")
        await sandbox.filesystem.write_file(f"{scratch}/last", b"")
        events = await events_until(watch, f"{scratch}/last")
    seen = {(kind, path.removeprefix(f"{scratch}/.git/")) for kind, path in events}
    assert {(EventKind.CREATED, "created"), (EventKind.MODIFIED, "edited"), (EventKind.REMOVED, "removed")} <= seen
    # Daytona may end a rename with a creation.
    assert (EventKind.RENAMED, "old") in seen
    assert {(EventKind.RENAMED, "new"), (EventKind.CREATED, "new")} & seen
    assert "read" not in {name for _, name in seen}


async def test_a_flat_watch_ignores_subdirectories(sandbox, scratch):
    await shell(sandbox, scratch, "mkdir inner")
    async with watching(sandbox, scratch, recursive=False) as watch:
        await shell(sandbox, scratch, "touch inner/hidden last")
        assert f"{scratch}/inner/hidden" not in [event.path for event in await events_until(watch, f"{scratch}/last")]


async def test_watching_a_missing_directory_is_not_found(sandbox, scratch):
    with fails(ErrorKind.NOT_FOUND, operation="watch"):
        async with sandbox.watch(f"{scratch}/missing") as watch:
            assert not sandbox.traits.watch_confirms_start
            await watch.receive()


@pytest.mark.on("modal", "local", "ssh")
async def test_unread_events_collapse_into_one_lost(sandbox, scratch):
    async with watching(sandbox, scratch) as unread:
        await shell(sandbox, scratch, "for n in $(seq 11000); do : >$n; done")
        # Receiving would empty the buffer, so peek to learn when the flood has arrived.
        await eventually(lambda: WatchEvent(EventKind.LOST, scratch) in unread._buffer.events)
        assert await unread.receive() == [WatchEvent(EventKind.LOST, scratch)]
        events = []
        with trio.fail_after(20):  # The rest of the flood can fill the buffer again, and take one write with it.
            while not any(event.path == f"{scratch}/after" for event in events):
                if not events or WatchEvent(EventKind.LOST, scratch) in events:
                    await sandbox.filesystem.write_file(f"{scratch}/after", b"")
                events = await unread.receive()


@pytest.mark.on("daytona")
async def test_the_providers_overflow_is_lost(box, sandbox, scratch):
    async with sandbox.watch(scratch) as watch:
        box.control(overflow=True)
        assert await watch.receive() == [WatchEvent(EventKind.LOST, scratch)]


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_stream_that_ends_raises(box, sandbox, scratch):
    async with watching(sandbox, scratch) as watch:
        box.control(drop_watches=True)
        with fails(ErrorKind.UNREACHABLE, operation="watch"):
            async for _ in watch:
                pass


@pytest.mark.on("daytona", "modal", "e2b")
async def test_leaving_ends_the_remote_watcher(box, sandbox, scratch):
    async with watching(sandbox, scratch):
        assert box.control()["open_watches"] >= 1
    await eventually(lambda: box.control()["open_watches"] == 0)


@pytest.mark.on("local")
async def test_a_name_that_is_not_utf8_does_not_end_a_watch(sandbox, scratch):
    directory = scratch + "/\udcff"
    async with sandbox.watch(scratch) as watch:
        await shell(sandbox, scratch, r"mkdir $(printf '\377')")
        assert await events_until(watch, directory) == [WatchEvent(EventKind.CREATED, directory)]
        await shell(sandbox, scratch, r": >$(printf '\377')/after")
        assert await events_until(watch, f"{directory}/after")


@pytest.mark.on("local", "modal", "ssh", "e2b")
async def test_a_watcher_that_we_never_end_ends_by_itself(sandbox, scratch):
    async with sandbox.watch(scratch, lifetime=2) as watch:
        with fails(ErrorKind.UNREACHABLE):
            await events_until(watch, "never")
