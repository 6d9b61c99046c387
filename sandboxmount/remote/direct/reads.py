"""A file's bytes, together with a stat that they match."""

import errno
import os
import tempfile
import weakref
from pathlib import Path

import trio

from sandboxmount.remote import paths
from sandboxmount.remote.direct import limits
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.shell import Shell
from sandboxmount.remote.direct.stats import parse_stat_line
from sandboxmount.remote.errors import BadReply, os_error
from sandboxmount.remote.model import Chunk, Stat

LARGEST_DOWNLOAD = 1 << 30
_TRIES = 3


async def read_unchanged(files: Files, path: bytes, expected: Stat, *, bulk: bool = False) -> Chunk | None:
    """The whole file in the cheapest call there is, or None if it no longer has the expected size."""
    try:
        data = await files.read(path, expected.size, bulk=bulk)
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise
        return None
    return Chunk(expected, data) if len(data) == expected.size else None


def require_file(found: Stat) -> None:
    if not found.is_file:
        raise os_error(errno.EISDIR if found.is_directory else errno.ELOOP if found.is_symlink else errno.EINVAL)


async def download(files: Files, path: bytes, found: Stat, local: Path) -> None:
    require_file(found)
    if found.size > LARGEST_DOWNLOAD:
        raise limits.refusal(errno.EFBIG, path, limits.LARGE_FILES)
    await files.download(path, local, LARGEST_DOWNLOAD)


class RangeReader:
    """Reads through `dd`."""

    def __init__(self, files: Files, shell: Shell) -> None:
        self._files = files
        self._shell = shell

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        for tries_left in reversed(range(_TRIES)):
            reply = await self._shell.ask("read", output=length, path=path, offset=offset, length=length)
            line_before, _, line_after = reply.details.partition(b",")
            before, after = parse_stat_line(line_before), parse_stat_line(line_after)
            if not before.is_file or len(reply.output) > length:
                raise BadReply("the sandbox sent bytes that were not asked for")
            data = reply.output
            count = len(data) if paths.is_pseudo(path) else max(0, min(length, before.size - offset))
            is_steady = after == before or after.size > before.size or paths.is_pseudo(path)
            keeps_changing = after != before and not tries_left
            size = before.size if len(data) == count else _size_around(offset, length, len(data), after.size)
            if size is not None and ((is_steady and len(data) >= count) or keeps_changing):
                return Chunk((await self._files.from_snippet(path, line_before))._replace(size=size), data)
        raise BadReply("the sandbox keeps sending bytes that do not match the size of the file")

    def forget(self) -> None:
        """Does nothing, since this reader keeps no copy."""


def _size_around(offset: int, asked: int, got: int, size_after: int) -> int | None:
    """The size of the file that `dd` read, which may have replaced the one that was described just before."""
    if got == asked:
        return size_after if size_after >= offset + got else None
    return offset + got if got else min(size_after, offset)


class _Copy:
    """A downloaded file. It has no name, so even a crash leaves nothing behind."""

    def __init__(self, path: bytes, stat: Stat, local: Path) -> None:
        self.path = path
        self.stat = stat
        self.descriptor = os.open(local, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


class WholeReader:
    """Without a shell a file comes only whole, so the last one is kept for its other ranges."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._last: _Copy | None = None
        self._turn = trio.Lock()

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        async with self._turn:
            copy = self._last
            is_current = copy and (copy.path, copy.stat.version) == (path, expected.version)
            if copy is None or not is_current or (paths.is_pseudo(path) and offset == 0):
                self._last = None
                copy = self._last = await self._download(path)
            return Chunk(copy.stat, os.pread(copy.descriptor, length, offset))

    def forget(self) -> None:
        """Drop the copy, since a change of ours may alter a file without altering its version."""
        self._last = None

    async def _download(self, path: bytes) -> _Copy:
        with tempfile.TemporaryDirectory(prefix="sandboxmount-") as directory:
            local = Path(directory, "copy")
            after = await self._files.stat(path)
            for _ in range(_TRIES):
                before = after
                await download(self._files, path, before, local)
                after = await self._files.stat(path)
                if paths.is_pseudo(path) or (after == before and before.size == local.stat().st_size):
                    return _Copy(path, before, local)
            # The file keeps changing. This version matches no later one, so the copy is not trusted for long.
            return _Copy(path, before._replace(size=local.stat().st_size), local)
