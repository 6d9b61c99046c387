"""The journal on a real disk that is full. The sandbox is in memory."""

import errno

from tests.harness.errnos import errno_of, raises_errno
from tests.harness.marks import as_root
from tests.harness.small_disks import small_disk
from tests.harness.waiting import until
from tests.harness.workspaces import in_every_mode, with_write_back
from tests.vfs.outbox.kinds import (
    ALL_DONE,
    KINDS,
    expected,
    set_up_all,
    states,
)

pytestmark = as_root


@in_every_mode
async def test_every_kind_on_a_full_local_disk(workspace, autojump_clock):
    set_up_all(workspace)
    with small_disk(workspace.state / "state") as disk:
        async with workspace.mount() as drive:
            disk.fill()
            told = {kind.name: await errno_of(kind.act(drive)) for kind in KINDS}
            await drive.fs.sync()
            assert set(told.values()) == {0, errno.ENOSPC}
            assert states(workspace) == expected(lambda kind: not told[kind.name])
            disk.free()
            for kind in KINDS:
                if told[kind.name]:
                    await kind.act(drive)
            await drive.fs.sync()
            assert (workspace.unsent(), workspace.spooled()) == ([], [])
    assert states(workspace) == ALL_DONE


@with_write_back
async def test_changes_are_struck_off_although_the_local_disk_has_filled(workspace, autojump_clock):
    with small_disk(workspace.state / "state") as disk:
        async with workspace.mount() as drive:
            with workspace.network.holding("apply"):
                await drive.mkdir("d")
                await drive.rename("d", "e")
                disk.fill()
            await drive.fs.sync()
            disk.free()
            await until(lambda: not workspace.unsent())
    assert workspace.files.names() == ["e"]


async def test_a_write_that_failed_on_a_full_local_disk_stays_failed(workspace, autojump_clock):
    async def fill_and_fail(call, send):
        disk.fill()
        raise OSError(errno.EIO, "no answer came")

    with small_disk(workspace.state / "state") as disk:
        async with workspace.mount() as drive:
            with workspace.network.meddling(fill_and_fail, "apply"), raises_errno(errno.EIO):
                await drive.write_file("f", b"ours")
            disk.free()
        assert workspace.parked() == [("write", "f")]


@with_write_back
async def test_a_full_journal_disk_evicts_nothing_from_another_disk(workspace, autojump_clock):
    workspace.put("cached", b"cached")
    with small_disk(workspace.state / "state") as disk:
        async with workspace.mount(offline=True) as drive:
            await drive.read_file("cached")
            with workspace.box.down():
                disk.fill()
                with raises_errno(errno.ENOSPC):
                    await drive.write_file("new", b"bytes")
                assert await drive.read_file("cached") == b"cached"
            disk.free()
