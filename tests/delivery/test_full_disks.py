"""A full disk, in the sandbox or here."""

import errno
import os
from dataclasses import replace

from tests.delivery.kinds import KINDS, LARGE, expected, is_deferred, set_up_all, states
from tests.delivery.support import on, retry_all, small_disk
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.marks import as_root
from tests.harness.waiting import until

pytestmark = as_root

EVERY_MODE = on("local", "local-writeback", "local-direct", "local-direct-writeback")
NEED_NO_ROOM = {"truncate", "rename", "rename-over", "unlink", "rmdir", "setattr"}


def staging_on(spot, disk):
    spot.box = replace(spot.box, env=spot.box.env | {"TMPDIR": str(disk.path)})


@EVERY_MODE
async def test_every_kind_on_a_full_disk_in_the_sandbox(spot):
    def fits(kind):
        return kind.name in NEED_NO_ROOM

    with small_disk(spot.files) as disk:
        set_up_all(spot)
        disk.fill()
        async with spot.mount() as drive:
            for kind in sorted(KINDS, key=fits):  # The rest make room.
                told = await errno_of(kind.act(drive))
                assert told == (0 if fits(kind) or is_deferred(kind, spot) else errno.ENOSPC), kind.name
                await drive.fs.sync()
            assert states(spot) == expected(fits)
            assert {each.parked for each in spot.unsent()} == {os.strerror(errno.ENOSPC)}
            disk.free()
            await retry_all(drive)
        assert states(spot) == expected(lambda kind: fits(kind) or kind.has_bytes or is_deferred(kind, spot))
        assert spot.unsent() == []


@EVERY_MODE
async def test_every_kind_on_a_full_local_disk(spot):
    set_up_all(spot)
    with small_disk(spot.state / "state") as disk:
        async with spot.mount() as drive:
            disk.fill()
            told = {kind.name: await errno_of(kind.act(drive)) for kind in KINDS}
            await drive.fs.sync()
            assert set(told.values()) == {0, errno.ENOSPC}
            assert states(spot) == expected(lambda kind: not told[kind.name])
            disk.free()
            for kind in KINDS:
                if told[kind.name]:
                    await kind.act(drive)
            await drive.fs.sync()
            assert (spot.unsent(), spot.spooled()) == ([], [])
    assert states(spot) == expected(lambda kind: True)


@on("local-writeback")
async def test_changes_are_struck_off_although_the_local_disk_has_filled(spot, wire):
    with small_disk(spot.state / "state") as disk:
        async with spot.mount() as drive:
            with wire.holding():
                await drive.mkdir("d")
                await drive.rename("d", "e")
                disk.fill()
            await drive.fs.sync()
            disk.free()
            await until(lambda: not spot.unsent())
    assert os.listdir(spot.files) == ["e"]


@on("local")
async def test_a_write_that_failed_on_a_full_local_disk_stays_failed(spot, wire):
    async def fill_and_fail(names, send):
        disk.fill()
        raise OSError(errno.EIO, "no answer came")

    with small_disk(spot.state / "state") as disk:
        async with spot.mount() as drive:
            with wire.meddling(fill_and_fail), raises_errno(errno.EIO):
                await drive.write_file("f", b"ours")
            disk.free()
        assert spot.parked() == [("write", "f")]


@on("local", "local-direct")
async def test_no_room_to_stage_leaves_the_file_alone(spot, tmp_path):
    spot.put("f", b"old")
    with small_disk(tmp_path) as disk:
        staging_on(spot, disk)
        async with spot.mount() as drive:
            disk.fill()
            with raises_errno(errno.ENOSPC):
                await drive.write_file("f", LARGE)
            assert spot.contents() == {"f": b"old"}
            disk.free()
            await retry_all(drive)
    assert spot.contents() == {"f": LARGE}


@on("local-writeback", "local-direct-writeback")
async def test_a_replay_that_cannot_be_staged_keeps_its_receipt(spot, wire, tmp_path):
    with small_disk(tmp_path) as disk:
        staging_on(spot, disk)
        async with spot.doomed() as drive:
            with wire.unanswered(applied=True):
                await drive.append("log", LARGE)
                await errno_of(drive.fs.sync())
        disk.fill()
        async with spot.mount() as drive:
            await drive.fs.sync()
            assert spot.parked() == [("write", "log")]
            disk.free()
            await retry_all(drive)
    assert ((spot.files / "log").stat().st_size, spot.unsent()) == (len(LARGE), [])
