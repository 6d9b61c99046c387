"""The bytes and receipts that the real remotes keep in the sandbox's staging directory."""

import os
import random

import pytest

from tests.harness.real_workspaces import on
from tests.harness.waiting import until
from tests.harness.workspaces import MIB
from tests.vfs.outbox.kinds import (
    BEFORE,
    KINDS,
    crash_during,
)


@on("modal", "daytona-direct")
async def test_a_large_file_is_on_its_way_before_close(real):
    data = random.Random(2).randbytes(5 * MIB)
    async with real.mount() as drive, drive.opened("f", os.O_WRONLY | os.O_CREAT) as handle:
        before = real.box.link.bytes_moved()
        await drive.write(handle, 0, data[: 4 * MIB])
        await until(lambda: real.staged_bytes() == 4 * MIB)
        assert real.contents() == {}
        await drive.write(handle, 4 * MIB, data[4 * MIB :])
    assert real.box.link.bytes_moved() - before < 6 * MIB
    assert real.contents() == {"f": data}


@on("local-writeback")
async def test_the_staged_bytes_of_a_cancelled_file_are_removed(real):
    async with real.mount() as drive:
        with real.network.holding("apply"):
            await drive.mkdir("d")
            async with drive.opened("d/f", os.O_WRONLY | os.O_CREAT) as handle:
                await drive.write(handle, 0, bytes(4 * MIB))
                await until(lambda: real.staged_bytes() == 4 * MIB)
            await drive.unlink("d/f")
        await drive.fs.sync()
        await drive.rmdir("d")
        await drive.fs.sync()
        assert real.staged_bytes() == 0


@on("local", "local-direct-writeback")
@pytest.mark.parametrize("applied", [False, True])
async def test_the_next_mount_carries_on_from_what_a_crash_left_there(real, applied):
    for kind in KINDS:
        if kind.name in ("append", "large-append", "rename-over"):  # A repeat of any of these would show.
            kind.set_up(real)
            await crash_during(kind, real, applied)
            assert kind.found(real) == (kind.after if applied or kind.has_bytes or real.write_back else BEFORE)


@on("local-writeback", "local-direct-writeback")
async def test_a_conflict_whose_reply_died_with_the_mount_makes_one_copy_on_the_other_remote(real):
    real.put("f", b"base")
    async with real.crashing_mount() as drive:
        await drive.read_file("f")
        with real.network.unanswered("apply", applied=True) as lost:
            with real.network.holding("apply"):
                await drive.write_file("f", b"ours")
                await drive.append("f", b"+")
                (real.files / "f").write_bytes(b"theirs")
            await lost.reached()
    async with real.mount(direct=not real.direct) as drive:
        await drive.fs.sync()
    assert (real.contents(), real.unsent()) == ({"f": b"theirs", "f.conflict": b"ours+"}, [])
