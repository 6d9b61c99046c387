"""What is built on starting a command: markers, listings, the watch, and containers."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, EventKind, State, WatchEvent
from sandboxmount.kit.providers.commands.programs import MarkedStream
from tests.kit.support import fails, shell
from tests.kit.test_watch import events_until

MARKER = b"\x1fmarker"
near_misses = st.lists(st.sampled_from([b"\x1f", b"\x1fmark", b"x", b"0", b"\n"])).map(b"".join)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(near_misses, near_misses, st.integers(1, 30))
def test_output_is_exact_however_it_is_cut_up(noise, output, size):
    stream, whole = MarkedStream(MARKER, has_end=True), b"%s%s%010d%s%s%010d" % (noise, MARKER, 7, output, MARKER, 3)
    assert b"".join(stream.feed(whole[start : start + size]) for start in range(0, len(whole), size)) == output
    assert stream.numbers == [7, 3]


@pytest.mark.on("ssh", "podman")
async def test_a_listing_keeps_names_that_are_not_utf8(sandbox, files, scratch):
    await shell(sandbox, scratch, r""": >"$(printf '\377\n81a4 0')" """)
    assert [os.fsencode(each.name) for each in await files.list_directory(scratch)] == [b"\xff\n81a4 0"]


@pytest.mark.on("ssh")
async def test_a_watch_follows_new_and_moved_directories_and_ends_with_its_own(sandbox, scratch):
    async with sandbox.watch(scratch) as watch:
        for script, path in (("mkdir -p a/b", "a"), (": >a/b/f", "a/b/f"), ("mv a c", "c"), (": >c/b/g", "c/b/g")):
            await shell(sandbox, scratch, script)
            await events_until(watch, f"{scratch}/{path}")
        await shell(sandbox, scratch, r": >$(printf '\377')")
        odd = os.fsdecode(b"%s/\xff" % scratch.encode())
        assert WatchEvent(EventKind.CREATED, odd) in await events_until(watch, odd)
        await sandbox.filesystem.remove(scratch, recursive=True)
        with fails(ErrorKind.NOT_FOUND):
            await events_until(watch, "never")


@pytest.mark.on("podman")
async def test_a_watch_needs_python(sandbox, scratch):
    with fails(ErrorKind.UNSUPPORTED):
        async with sandbox.watch(scratch):
            pass


@pytest.mark.on("docker")
async def test_a_container_is_found_by_name_stops_starts_and_goes(provider, own_box):
    box = own_box(image="busybox")
    async with kit.Client(provider) as client:
        sandbox = await client.get("box")
        assert await client.find("box") == [kit.SandboxSummary(sandbox.id, "box", State.RUNNING)]
        assert sandbox.id == box.id
        await sandbox.stop()
        assert await sandbox.state() is State.STOPPED
        with fails(ErrorKind.UNREACHABLE):
            await sandbox.filesystem.stat("/")
        await sandbox.start()
        assert (await sandbox.run(["true"])).exit_code == 0
        await sandbox.delete()
        assert (await sandbox.state(), await client.list()) == (State.GONE, [])


@pytest.mark.on("podman")
async def test_a_container_with_no_shell_says_so(provider, own_box):
    box = own_box(image="bare")
    async with kit.Client(provider) as client:
        with fails(ErrorKind.UNSUPPORTED) as caught:
            await (await client.get(box.id)).filesystem.stat("/")
    assert "has no sh" in caught.value.message


async def test_an_engine_that_is_not_installed_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    with fails(ErrorKind.UNSUPPORTED, message="docker is not installed"):
        async with kit.Client("docker"):
            pass
