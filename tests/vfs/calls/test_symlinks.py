"""A target with ".." after a name is followed as the sandbox would follow it."""

import errno
import os

import pytest

from sandboxmount.vfs.link_rule import BLOCKED
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.trees import make_files


@pytest.mark.parametrize(
    ("target", "shown"),
    [
        ("src/../README", "README"),
        ("src/deep/../../../top/", "../top/"),
        ("src/..", "."),
        ("shortcut/../x", "src/x"),
        ("absolute/../x", "src/x"),
        ("../../workspace/p/README", "README"),
        ("/workspace/p/src/../README", "README"),
        ("src/../../../etc/passwd", None),
        ("../../etc/../workspace/p/README", None),
        ("outside/../README", None),
        ("missing/../README", None),
        ("README/../README", None),
        ("loop/../README", None),
    ],
)
async def test_what_is_shown(target, shown, box, tmp_path, autojump_clock):
    make_files(box.files, "p/README", "p/src/deep/")
    others = {"shortcut": "src/deep", "absolute": "/workspace/p/src/deep", "outside": "/etc", "loop": "loop"}
    for name, text in {"link": target, **others}.items():
        (box.files / "p" / name).symlink_to(text)
    async with unmounted(box, tmp_path) as drive:
        found = await drive.readlink("p/link")
        assert found == (shown or f"{BLOCKED.decode()}/{target.replace('..', '(..)')}")
        assert os.path.normpath(found).startswith(BLOCKED.decode()) == (shown is None)
        assert drive.fs.status().inodes == 1


async def test_a_placeholder_cannot_be_stored(box, tmp_path, autojump_clock):
    (box.files / "python").symlink_to("/usr/bin/python3")
    async with unmounted(box, tmp_path) as drive:
        with raises_errno(errno.EACCES):
            await drive.symlink(await drive.readlink("python"), "copy")
