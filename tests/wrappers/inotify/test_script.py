"""The child's own guards, on plain directories, where its calls would have their effect."""

import errno
import json
import subprocess
import sys

import pytest

from sandboxmount.wrappers.inotify import script
from tests.harness.trees import make_files


def answers(mountpoint, *calls):
    lines = "".join(json.dumps(words) + "\n" for words in ([str(mountpoint), "/secret"], *calls))
    command = [sys.executable, "-I", "-S", script.__file__]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=30, check=True)
    return [int(line) for line in done.stdout.split()]


def test_it_does_nothing_where_the_secret_name_is_not_shown(tmp_path):
    make_files(tmp_path, "f")
    assert answers(tmp_path, ["unlink", "/f"]) == [script.NOT_OUR_MOUNT]
    assert (tmp_path / "f").exists()
    make_files(tmp_path, "secret/")
    assert answers(tmp_path, ["unlink", "/f"]) == [0]
    assert not (tmp_path / "f").exists()


@pytest.mark.parametrize("above", ["/link", "/link/.", "/../outside"])
def test_it_leaves_the_mount_by_no_path(above, tmp_path):
    make_files(tmp_path, "mount/secret/", "mount/f", "outside/f")
    (tmp_path / "mount/link").symlink_to(tmp_path / "outside")
    (tmp_path / "mount/file-link").symlink_to(tmp_path / "outside/f")
    before = (tmp_path / "outside/f").stat()
    calls = [[call, f"{above}/f"] for call in ("mknod", "mkdir", "unlink", "rmdir", "attrib", "write")]
    errors = answers(tmp_path / "mount", *calls, ["rename", "/f", f"{above}/f"])
    assert len(errors) == 7 and set(errors) <= {errno.ELOOP, errno.ENOTDIR, errno.EXDEV}
    answers(tmp_path / "mount", ["write", "/file-link"])
    assert (tmp_path / "outside/f").stat() == before
