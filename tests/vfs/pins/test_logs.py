"""A pinned file that grows costs what is appended to it, and one that is rewritten is never taken for that."""

import pytest
import trio

from sandboxmount import vfs
from tests.harness.driver import unmounted
from tests.vfs.store.support import KIB, MIB, fetched, noise, offline, open_store, put_old_files, size_on_disk

START = noise(0, MIB + 5)


async def pin_log(box, drive):
    await drive.fs.pinner.pin(b"/workspace/d", vfs.PinProgress())
    await trio.sleep(5)
    box.network.calls.clear()
    return box.disk.get(b"/workspace/d/log")


async def assert_held(box, state, expected):
    with open_store(state, "another") as store:
        store.release_disk(state.stat().st_dev)
    async with offline(box, state) as drive:
        is_right = await drive.read_file("d/log") == expected
    assert is_right
    assert size_on_disk(state) < len(expected) + 400 * KIB


@pytest.mark.parametrize("writer", ["closes it", "keeps it open", "keeps it open, and we read its end"])
async def test_only_what_is_appended_is_fetched(box, tmp_path, autojump_clock, writer):
    await put_old_files(box, {"d/log": (data := START)})
    async with unmounted(box, tmp_path) as drive:
        (await pin_log(box, drive)).is_mapped = writer != "closes it"
        for _ in range(5):
            (box.files / "d/log").write_bytes(data := data + b"line\n")
            await trio.sleep(5)
            assert fetched(box) == set()
            if writer.endswith("end"):
                async with drive.opened("d/log") as file:
                    assert await drive.read(file, len(data) - 5, 5) == b"line\n"
                fetched(box)
        (box.files / "d/log").write_bytes(data := data + b"last\n")
        await trio.sleep(5)
    await assert_held(box, tmp_path, data)


async def test_so_it_is_after_a_remount(box, tmp_path, autojump_clock):
    await put_old_files(box, {"d/log": START})
    async with unmounted(box, tmp_path) as drive:
        await pin_log(box, drive)
    (box.files / "d/log").write_bytes(START + b"line\n")
    async with unmounted(box, tmp_path):
        await trio.sleep(5)
    assert fetched(box) == set()
    await assert_held(box, tmp_path, START + b"line\n")


async def test_a_log_that_grows_again_before_each_answer_is_not_fetched_anew(box, tmp_path, autojump_clock):
    async def append_first(_, send):
        (box.files / "d/log").write_bytes((box.files / "d/log").read_bytes() + b"more\n")
        return await send()

    await put_old_files(box, {"d/log": START})
    async with unmounted(box, tmp_path) as drive:
        await pin_log(box, drive)
        with box.network.meddling(append_first, "read_after"):
            (box.files / "d/log").write_bytes(START + b"line\n")
            await trio.sleep(1.5)
        (box.files / "d/log").write_bytes((box.files / "d/log").read_bytes() + b"last\n")
        await trio.sleep(5)
        assert fetched(box) == set()
    await assert_held(box, tmp_path, START + b"line\nmore\nlast\n")


@pytest.mark.parametrize("at", [0, 500 * KIB, MIB + 4])
async def test_a_longer_file_with_one_other_byte_is_fetched_whole(box, tmp_path, autojump_clock, at):
    await put_old_files(box, {"d/log": START})
    data = START[:at] + bytes([START[at] ^ 1]) + START[at + 1 :] + b"line\n"
    async with unmounted(box, tmp_path) as drive:
        await pin_log(box, drive)
        (box.files / "d/log").write_bytes(data)
        await trio.sleep(5)
        assert fetched(box) == {"log"}
    await assert_held(box, tmp_path, data)
