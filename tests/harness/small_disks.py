"""A small tmpfs that a test can fill, or make read-only. Mounting one needs root."""

import contextlib
import errno
import shutil
import subprocess

from tests.harness.errnos import raises_errno


class SmallDisk:
    def __init__(self, path):
        self.path = path
        self._filler = path / "filler"

    def fill(self):
        """Use up every block and every inode."""
        self._filler.mkdir()
        with raises_errno(errno.ENOSPC), open(self._filler / "blocks", "wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        with raises_errno(errno.ENOSPC):
            for number in range(10_000):
                (self._filler / str(number)).touch()

    def free(self):
        shutil.rmtree(self._filler)

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True, timeout=30)


@contextlib.contextmanager
def small_disk(path):
    path.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,nr_inodes=200", "small", path], check=True, timeout=30)
    try:
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "-l", path], check=True, timeout=30)
