"""What is fetched again before anyone asks."""

import contextlib

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted


@contextlib.asynccontextmanager
async def file_in_use(state):
    """A mount that has just read `f` under a watch. The count of calls starts after that."""
    box = memory.Box(rtt=0.04)
    (box.files / "f").write_bytes(b"old")
    async with unmounted(box, state) as drive:
        await trio.sleep(2)
        await drive.read_file("f")
        box.network.calls.clear()
        yield box, drive


@pytest.mark.parametrize("pause", [0, 2])  # The watch starts after a second.
async def test_files_that_were_just_written_are_read_back_with_no_call(pause, tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04, watch_confirms_start=False)
    names = [f"d{directory}/f{file}" for directory in range(10) for file in range(5)]
    async with unmounted(box, tmp_path, write_back=True) as drive:
        await trio.sleep(pause)
        for directory in range(10):
            await drive.mkdir(f"d{directory}")
        for name in names:
            await drive.write_file(name, name.encode())
        await drive.fs.sync()
        box.network.calls.clear()
        await trio.sleep(3)
        assert 0 < len(box.network.calls) <= 3
        box.network.calls.clear()
        assert [await drive.read_file(name) for name in names] == [name.encode() for name in names]
        assert box.network.calls == []


async def test_a_change_that_hid_behind_our_own_is_seen(tmp_path, autojump_clock):
    box = memory.Box(rtt=0.04)
    async with unmounted(box, tmp_path) as drive:
        await trio.sleep(2)
        await drive.write_file("f", b"ours")
        (box.files / "f").write_bytes(b"theirs")
        await trio.sleep(1.5)
        assert await drive.read_file("f") == b"theirs"


async def test_a_file_in_use_is_fetched_in_one_call_when_it_changes(tmp_path, autojump_clock):
    async with file_in_use(tmp_path) as (box, drive):
        (box.files / "f").write_bytes(b"newer")
        await trio.sleep(0.04)
        assert await drive.read_file("f") == b"newer"
        assert [call.kind for call in box.network.calls] == ["read"]


async def test_a_file_that_is_not_opened_again_is_fetched_only_once(tmp_path, autojump_clock):
    async with file_in_use(tmp_path) as (box, _):
        for count in range(10):
            (box.files / "f").write_bytes(b"x" * count)
            await trio.sleep(0.2)
        assert len(box.network.made("read", "pack")) == 1


async def test_a_refetch_that_gets_no_answer_does_not_hold_up_a_stat(tmp_path, autojump_clock):
    async with file_in_use(tmp_path) as (box, drive):
        with box.network.unanswered("read") as lost:
            (box.files / "f").write_bytes(b"newer")
            await lost.reached()
            with trio.fail_after(1):
                assert (await drive.stat("f")).size == 5
