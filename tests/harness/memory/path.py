"""How a test plays the agent and inspects the result: the part of `pathlib.Path` that tests use, and a little more."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from stat import S_IFDIR, S_IFIFO, S_ISDIR, S_ISLNK, S_ISREG
from types import SimpleNamespace

from tests.harness.memory.disk import Disk

LONG_AGO_NS = 1_600_000_000 * 10**9


@dataclass(frozen=True, order=True)
class MemoryPath:
    """It is no `os.PathLike`, so that `os.listdir(path)` fails instead of reaching this machine's files."""

    disk: Disk = field(compare=False, repr=False)
    pure: PurePosixPath

    def __truediv__(self, name):
        return MemoryPath(self.disk, self.pure / os.fsdecode(name))

    def __bytes__(self):
        return bytes(self.pure)

    def __str__(self):
        return str(self.pure)

    @property
    def name(self):
        return self.pure.name

    @property
    def parent(self):
        return MemoryPath(self.disk, self.pure.parent)

    def relative_to(self, other):
        return self.pure.relative_to(other.pure)

    def lstat(self):
        inode = self.disk.get(bytes(self))
        stat = inode.stat()
        values = {"mode": stat.mode, "size": stat.size, "uid": stat.uid, "gid": stat.gid}
        values |= {"ino": stat.inode, "dev": stat.device, "nlink": stat.links}
        for name, time_ns in (("atime", inode.atime_ns), ("mtime", inode.mtime_ns), ("ctime", inode.ctime_ns)):
            values |= {name: time_ns / 10**9, f"{name}_ns": time_ns}
        return SimpleNamespace(**{f"st_{name}": value for name, value in values.items()})

    def stat(self):
        return (self / self._resolved).lstat()

    def exists(self):
        return bool(_mode(self.stat))

    def is_file(self):
        return S_ISREG(_mode(self.stat))

    def is_dir(self):
        return S_ISDIR(_mode(self.stat))

    def is_symlink(self):
        return S_ISLNK(_mode(self.lstat))

    def read_bytes(self):
        return self.disk.read(self._resolved)

    def readlink(self):
        return PurePosixPath(os.fsdecode(self.disk.get(bytes(self)).stat().target))

    def iterdir(self):
        return iter([self / name for name in self.disk.listdir(self._resolved)])

    def write_bytes(self, data):
        (self.disk.write if self.exists() else self.disk.create)(self._resolved, data)

    def touch(self):
        self.append(b"")

    def mkdir(self, mode=0o755, parents=False, exist_ok=False):
        if parents and not self.parent.exists():
            self.parent.mkdir(parents=True)
        if not (exist_ok and self.is_dir()):
            self.disk.make(bytes(self), S_IFDIR | mode)

    def symlink_to(self, target):
        self.disk.symlink(os.fsencode(target) if isinstance(target, str) else bytes(target), bytes(self))

    def hardlink_to(self, target):
        self.disk.link(bytes(target), bytes(self))

    def rename(self, target):
        self.disk.rename(bytes(self), bytes(target))
        return target

    replace = rename

    def unlink(self):
        self.disk.remove(bytes(self), is_directory=False)

    def rmdir(self):
        self.disk.remove(bytes(self), is_directory=True)

    def chmod(self, mode):
        self.disk.set(self._resolved, mode=mode)

    # `pathlib.Path` has none of the rest.

    def names(self):
        return sorted(path.name for path in self.iterdir())

    def contents(self):
        """The bytes of every regular file below this directory, by relative path."""
        found = {}
        for path in sorted(self.iterdir()):
            if S_ISDIR(path.lstat().st_mode):
                found |= {f"{path.name}/{name}": data for name, data in path.contents().items()}
            elif S_ISREG(path.lstat().st_mode):
                found[path.name] = path.read_bytes()
        return found

    def put(self, data=b"", mode=0o644):
        """Write the file, with any missing parents, and date it long ago so that any later write changes its mtime."""
        self.parent.mkdir(parents=True, exist_ok=True)
        self.write_bytes(data)
        self.chmod(mode)
        self.utime(LONG_AGO_NS)
        return self

    def append(self, data):
        self.write_bytes((self.read_bytes() if self.exists() else b"") + data)

    def replace_with(self, data):
        """Save as an editor does, by renaming a new file over this one."""
        temporary = self.parent / f".{self.name}.new"
        temporary.write_bytes(data)
        temporary.rename(self)

    def rmtree(self):
        if not S_ISDIR(self.lstat().st_mode):
            return self.unlink()
        for path in self.iterdir():
            path.rmtree()
        return self.rmdir()

    def mknod(self, mode=S_IFIFO | 0o644):
        self.disk.make(bytes(self), mode)

    def chown(self, uid=None, gid=None):
        self.disk.set(bytes(self), uid=uid, gid=gid)

    def utime(self, time_ns):
        self.disk.set(bytes(self), atime_ns=time_ns, mtime_ns=time_ns)

    @property
    def _resolved(self):
        return self.disk.resolve(bytes(self))


def _mode(stat):
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return stat().st_mode
    return 0
