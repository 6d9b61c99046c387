"""Kit's file calls in a transport's terms: paths as bytes, stats, errnos and no deadlines."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from sandboxmount import kit
from sandboxmount.remote import paths
from sandboxmount.remote.direct import limits
from sandboxmount.remote.direct.names import as_bytes, as_text, eilseq_if_mangled
from sandboxmount.remote.direct.stats import StatFormat, parse_stat_line
from sandboxmount.remote.errors import BadReply, file_errors, os_error
from sandboxmount.remote.model import MAX_DIRECTORY_ENTRIES, Entries, Stat
from sandboxmount.remote.pool import Pool


class Files:
    def __init__(self, pool: Pool, stat_format: StatFormat) -> None:
        self._pool = pool
        self.stat_format = stat_format

    async def describe(self, path: bytes) -> kit.FileInfo:
        async with self._calls() as calls:
            return await calls.stat(as_text(path), timeout=0)

    async def stat(self, path: bytes) -> Stat:
        found = self.stat_format.stat(await self.describe(path))
        if not found.is_plausible:
            raise BadReply("the provider described a file in a way that makes no sense")
        return found

    async def find(self, path: bytes) -> Stat | None:
        try:
            return await self.stat(path)
        except FileNotFoundError:
            return None

    async def from_snippet(self, path: bytes, stat_line: bytes) -> Stat:
        """Parse a snippet's stat line, rounding its mtime as the provider would, so that versions compare equal."""
        exact = parse_stat_line(stat_line)
        mtime_ns = self.stat_format.round(exact.mtime_ns)
        if self.stat_format.may_round_up(exact.mtime_ns):
            with suppress(OSError):
                if (await self.stat(path)).mtime_ns == mtime_ns + self.stat_format.resolution_ns:
                    mtime_ns += self.stat_format.resolution_ns
        return exact._replace(mtime_ns=mtime_ns)

    async def list(self, path: bytes, *, bulk: bool = False) -> Entries:
        try:
            with eilseq_if_mangled(path):
                async with self._calls(bulk=bulk) as calls:
                    listing = await calls.list_directory(as_text(path), timeout=0)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise limits.refusal(errno.EOVERFLOW, path, limits.HUGE_LISTING) from error
            raise
        if len(listing) > MAX_DIRECTORY_ENTRIES:
            raise os_error(errno.EOVERFLOW)
        entries = ((as_bytes(info.name), self.stat_format.stat(info)) for info in listing)
        return {name: found for name, found in entries if paths.is_name(name) and found.is_plausible}

    async def read(self, path: bytes, limit: int, *, bulk: bool = False) -> bytes:
        """EFBIG for more than `limit` bytes."""
        async with self._calls(bulk=bulk) as calls:
            return await calls.read_file(as_text(path), limit=limit, timeout=0)

    async def download(self, path: bytes, local: Path, limit: int) -> None:
        async with self._calls(bulk=True) as calls:
            await calls.copy_to_local(as_text(path), local, limit=limit, timeout=0)

    async def write(self, path: bytes, data: bytes) -> None:
        async with self._calls() as calls:
            await calls.write_file(as_text(path), data, timeout=0)

    async def upload(self, local: Path, path: bytes) -> None:
        async with self._calls(bulk=True) as calls:
            await calls.copy_from_local(local, as_text(path), timeout=0)

    async def make_directory(self, path: bytes) -> None:
        """Strict where the provider can be. Elsewhere it accepts an existing directory and makes parents."""
        async with self._calls() as calls:
            try:
                await calls.make_directory(as_text(path), parents=False, timeout=0)
            except kit.SandboxError as error:
                if error.field != "parents":
                    raise
                await calls.make_directory(as_text(path), timeout=0)

    async def remove(self, path: bytes) -> None:
        async with self._calls() as calls:
            await calls.remove(as_text(path), timeout=0)

    @asynccontextmanager
    async def _calls(self, *, bulk: bool = False) -> AsyncIterator[kit.Filesystem]:
        async with self._pool.bulk_handle() if bulk else self._pool.handle() as handle:
            with file_errors():
                yield handle.filesystem
