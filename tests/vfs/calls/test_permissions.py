"""What the sandbox's user may do, and how owners appear."""

import errno
import os
import stat

import pytest

from sandboxmount.remote import UNKNOWN_ID, Stat, User
from sandboxmount.vfs import Settings
from sandboxmount.vfs.calls import Permissions
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno


async def test_a_sticky_directory_protects_others_files(tmp_path, autojump_clock):
    box = memory.Box(user=memory.NOBODY)
    (box.files / "theirs").put().chown(0, 0)
    box.files.chown(0, 0)
    box.files.chmod(0o1777)
    async with unmounted(box, tmp_path, write_back=True) as drive:
        await drive.write_file("ours", b"x")
        with raises_errno(errno.EPERM):
            await drive.unlink("theirs")
        with raises_errno(errno.EPERM):
            await drive.rename("ours", "theirs")
        await drive.unlink("ours")
        await drive.fs.sync()
    assert box.files.names() == ["theirs"]


@pytest.mark.parametrize(
    ("local", "idmap", "shown"),
    [
        (1000, True, [1000, 0, 65534, 65534]),
        (1000, False, [500, 0, 1000, 65534]),
        (0, True, [0, 65534, 65534, 65534]),
        (65534, True, [65534, 0, 65533, 65533]),
    ],
)
def test_only_the_sandboxs_user_appears_as_you(local, idmap, shown, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: local)
    monkeypatch.setattr(os, "getgid", lambda: local)
    access = Permissions(User(500, 500), Settings(map_owners=idmap), None)
    files = [Stat(stat.S_IFREG, 0, 0, uid=owner, gid=owner) for owner in (500, 0, local, UNKNOWN_ID)]
    assert [access.shown_uid(file) for file in files] == [access.shown_gid(file) for file in files] == shown
    assert access.new_owner(files[-1], shown[0], shown[0]) == (500, 500)
