"""One set of calls over a real directory, and the same over the unmounted filesystem."""

import ctypes
import os
import stat
from pathlib import Path
from typing import NamedTuple

_libc = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD = -100


class Facts(NamedTuple):
    mode: int
    size: int
    links: int
    mtime_ns: int


def rename(old, new, flags):
    if _libc.renameat2(_AT_FDCWD, os.fsencode(old), _AT_FDCWD, os.fsencode(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class RealTree:
    """Through the kernel. Paths are relative to `top`."""

    def __init__(self, top):
        self.top = Path(top)

    def stat(self, path):
        return _facts(os.lstat(self.top / path))

    def listdir(self, path):
        return sorted(os.listdir(self.top / path))

    def readlink(self, path):
        return os.readlink(self.top / path)

    def read_file(self, path):
        return (self.top / path).read_bytes()

    def write_file(self, path, data, flags):
        with open(os.open(self.top / path, os.O_WRONLY | flags, 0o644), "wb") as file:
            file.write(data)

    def truncate(self, path, size):
        os.truncate(self.top / path, size)

    def chmod(self, path, mode):
        os.chmod(self.top / path, mode)

    def utime(self, path, time_ns):
        os.utime(self.top / path, ns=(time_ns, time_ns), follow_symlinks=False)

    def mkdir(self, path):
        os.mkdir(self.top / path, 0o755)

    def mkfifo(self, path):
        os.mkfifo(self.top / path, 0o644)

    def symlink(self, path, target):
        os.symlink(target, self.top / path)

    def link(self, old, new):
        os.link(self.top / old, self.top / new, follow_symlinks=False)

    def unlink(self, path):
        os.unlink(self.top / path)

    def rmdir(self, path):
        os.rmdir(self.top / path)

    def rename(self, old, new, flags):
        rename(self.top / old, self.top / new, flags)

    def open(self, path, flags):
        return os.open(self.top / path, flags, 0o644)

    def fstat(self, handle):
        return _facts(os.fstat(handle))

    def read(self, handle, offset, length):
        return os.pread(handle, length, offset)

    def write(self, handle, offset, data):
        assert os.pwrite(handle, data, offset) == len(data)

    def fchmod(self, handle, mode):
        os.fchmod(handle, mode)

    ftruncate, fsync, close = map(staticmethod, (os.ftruncate, os.fsync, os.close))


class DrivenTree:
    """With no kernel, and so no kernel caches. `run` takes a coroutine function to the filesystem's own loop."""

    def __init__(self, drive, run, top):
        self._drive, self._run, self._top = drive, run, top

    def __getattr__(self, name):
        """The driver's calls that take a path first, and need no adapting."""
        return lambda path, *rest: self._run(getattr(self._drive, name), self._at(path), *rest)

    def stat(self, path):
        return _driven_facts(self._run(self._drive.stat, self._at(path)))

    def listdir(self, path):
        return sorted(self._run(self._drive.listdir, self._at(path)))

    def chmod(self, path, mode):
        self._run(lambda: self._drive.set(self._at(path), mode=mode))

    def utime(self, path, time_ns):
        self._run(lambda: self._drive.set(self._at(path), atime_ns=time_ns, mtime_ns=time_ns))

    def mkfifo(self, path):
        self._run(self._drive.mknod, self._at(path), stat.S_IFIFO | 0o644)

    def symlink(self, path, target):
        self._run(self._drive.symlink, target, self._at(path))

    def link(self, old, new):
        self._run(self._drive.link, self._at(old), self._at(new))

    def rename(self, old, new, flags):
        self._run(self._drive.rename, self._at(old), self._at(new), flags)

    def fstat(self, handle):
        return _driven_facts(self._run(self._drive.fstat, handle))

    def read(self, handle, offset, length):
        return self._run(self._drive.read, handle, offset, length)

    def write(self, handle, offset, data):
        self._run(self._drive.write, handle, offset, data)

    def fchmod(self, handle, mode):
        self._run(lambda: self._drive.fset(handle, mode=mode))

    def ftruncate(self, handle, size):
        self._run(lambda: self._drive.fset(handle, size=size))

    def fsync(self, handle):
        self._run(self._drive.fsync, handle)

    def close(self, handle):
        self._run(self._drive.close, handle)

    def _at(self, path):
        return os.path.join(self._top, path).rstrip("/")


def _facts(found):
    return Facts(found.st_mode, found.st_size, found.st_nlink, found.st_mtime_ns)


def _driven_facts(found):
    return Facts(found.mode, found.size, found.links, found.mtime_ns)
