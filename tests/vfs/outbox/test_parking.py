"""Changes that the sandbox refuses: the errno, what is kept, and retry and discard."""

import errno
import os

from tests.harness import memory
from tests.harness.errnos import raises_errno
from tests.harness.workspaces import MemoryWorkspace, with_write_back


async def park_a_tree(workspace, drive):
    """A file gets in the way of `mkdir d`."""
    with workspace.network.holding("apply"):
        await drive.mkdir("d")
        await drive.write_file("d/f", b"ours")
        await drive.rename("d/f", "moved")
        await drive.append("moved", b"+")
        await drive.write_file("unrelated", b"x")
        workspace.put("d", b"theirs")
    with raises_errno(errno.EIO):
        await drive.fsync_directory()
    assert workspace.parked() == [("mkdir", "d"), ("write", "f"), ("rename", "f"), ("write", "moved")]


@with_write_back
async def test_dependents_are_parked_not_shown_and_sent_only_on_request(workspace, caplog, autojump_clock):
    async with workspace.mount() as drive:
        await park_a_tree(workspace, drive)
        assert (sorted(await drive.listdir()), await drive.read_file("d")) == (["d", "unrelated"], b"theirs")
    assert [each.parked for each in workspace.unsent()] == ["File exists"] + ["it follows change 1"] * 3
    assert caplog.text.count("parked change") == 4
    (workspace.files / "d").unlink()
    async with workspace.mount() as drive:
        await drive.fs.sync()
        assert (drive.fs.status().parked, await drive.listdir()) == (4, ["unrelated"])
        await workspace.retry_all(drive)
        assert await drive.read_file("moved") == b"ours+"
    assert (workspace.contents(), workspace.unsent()) == ({"moved": b"ours+", "unrelated": b"x"}, [])


@with_write_back
async def test_discard_is_for_good(workspace, autojump_clock):
    async with workspace.crashing_mount() as drive:
        await park_a_tree(workspace, drive)
        drive.fs.discard_parked([2, 3, 4, 99])
    assert (workspace.parked(), workspace.spooled()) == ([("mkdir", "d")], [])


async def test_rights_lost_since_open_are_eacces(mode, tmp_path, autojump_clock):
    workspace = MemoryWorkspace(memory.Box(user=memory.NOBODY), tmp_path, mode)
    async with workspace.mount() as drive:
        handle = await drive.open("f", os.O_WRONLY | os.O_CREAT)
        await drive.write(handle, 0, b"ours")
        workspace.files.chmod(0o555)
        with raises_errno(errno.EACCES):
            await drive.close(handle)
        assert [each.parked for each in workspace.unsent()] == ["Permission denied"]
        workspace.files.chmod(0o755)
        await workspace.retry_all(drive)
    assert workspace.contents() == {"f": b"ours"}
