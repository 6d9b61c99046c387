"""Files below a local directory, which may be a mount. No call here follows a link."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from sandboxmount.history.records import ABSENT, DIRECTORY, FILE, LINK, TOO_LARGE, UNKNOWN, Version, digest_of

_DIRECTORY = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW


class Files:
    """Paths are the sandbox's, and `top` is the one that `directory` stands for."""

    def __init__(self, directory: Path, top: bytes) -> None:
        self._directory = directory
        self._top = top

    def relative(self, path: bytes) -> bytes:
        return path[len(self._top) :].lstrip(b"/") or b"."

    def shown(self, path: bytes) -> str:
        """As a user would type it."""
        local = self._directory / os.fsdecode(self.relative(path))
        with suppress(OSError, ValueError):
            return str(local.relative_to(Path.cwd()))
        return str(local)

    def look(self, path: bytes, most: int) -> tuple[Version, bytes | None]:
        """What is there, with its bytes or target."""
        try:
            with self._parent(path) as (parent, name):
                info = os.lstat(name, dir_fd=parent)
                version = Version(FILE, path, mode=info.st_mode & 0o777, size=info.st_size)
                if stat.S_ISDIR(info.st_mode):
                    return version._replace(kind=DIRECTORY, size=0), None
                if stat.S_ISLNK(info.st_mode):
                    version, data = Version(LINK, path), os.readlink(name, dir_fd=parent)
                elif not stat.S_ISREG(info.st_mode):
                    return Version(UNKNOWN, path, problem="it is no ordinary file"), None
                elif info.st_size > most:
                    return version._replace(problem=TOO_LARGE), None
                else:
                    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
                        if len(data := file.read(most + 1)) > most:
                            return version._replace(problem=TOO_LARGE), None
                return version._replace(size=len(data), digest=digest_of(data)), data
        except (FileNotFoundError, NotADirectoryError):
            return Version(ABSENT, path), None
        except OSError as error:
            return Version(UNKNOWN, path, problem=error.strerror or ""), None

    def names(self, directory: bytes) -> list[bytes]:
        with (
            self._parent(directory + b"/.") as (parent, _),
            _closing(os.open(".", os.O_RDONLY, dir_fd=parent)) as opened,
        ):
            return list(map(os.fsencode, os.listdir(opened)))

    def remove(self, version: Version) -> None:
        with self._parent(version.path) as (parent, name), suppress(FileNotFoundError):
            (os.rmdir if version.kind == DIRECTORY else os.unlink)(name, dir_fd=parent)

    def make(self, version: Version, data: bytes | BinaryIO) -> None:
        """Nothing may have the name. A directory's mode comes later, with `set_mode`."""
        with self._parent(version.path, create=True) as (parent, name):
            if version.kind == DIRECTORY:
                os.mkdir(name, version.mode | 0o700, dir_fd=parent)
            elif version.kind == LINK and isinstance(data, bytes):
                os.symlink(data, name, dir_fd=parent)
            else:
                _write(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, version.mode, dir_fd=parent), version, data)

    def overwrite(self, version: Version, data: bytes) -> None:
        """The other names of a hard link keep what they have."""
        with self._parent(version.path) as (parent, name):
            info = os.lstat(name, dir_fd=parent)
            if info.st_nlink == 1 and info.st_mode & stat.S_IWUSR:
                _write(os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW, dir_fd=parent), version, data)
                return
        self.remove(version)
        self.make(version, data)

    def set_mode(self, version: Version) -> None:
        with self._parent(version.path) as (parent, name):
            if (mode := os.lstat(name, dir_fd=parent).st_mode) & 0o777 != version.mode:
                with _closing(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)) as opened:
                    os.chmod(f"/proc/self/fd/{opened}", mode & 0o3000 * stat.S_ISDIR(mode) | version.mode)

    @contextmanager
    def _parent(self, path: bytes, *, create: bool = False) -> Iterator[tuple[int, bytes]]:
        *directories, last = self.relative(path).split(b"/")
        parent = os.open(self._directory, os.O_PATH | os.O_DIRECTORY)
        try:
            for name in directories:
                if create and not os.access(name, os.F_OK, dir_fd=parent, follow_symlinks=False):
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=parent)
                inner = os.open(name, _DIRECTORY, dir_fd=parent)
                os.close(parent)
                parent = inner
            yield parent, last
        finally:
            os.close(parent)


def _write(descriptor: int, version: Version, data: bytes | BinaryIO) -> None:
    with open(descriptor, "wb") as file:
        file.writelines([data] if isinstance(data, bytes) else iter(partial(data.read, 1 << 20), b""))
        file.flush()
        if os.fstat(descriptor).st_mode & 0o777 != version.mode:
            os.fchmod(descriptor, version.mode)


@contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)
