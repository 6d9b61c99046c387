"""The eight file calls."""

import contextlib
from collections.abc import Iterator

from sandboxmount.kit._caller import Caller
from sandboxmount.kit._checks import check_bytes, check_limit, check_path, check_removable, check_writable
from sandboxmount.kit._errors import PATH_KINDS, ErrorKind, SandboxError
from sandboxmount.kit._local_copy import LocalPath, check_destination, check_source, replacing
from sandboxmount.kit._types import FileInfo
from sandboxmount.kit.providers.base import Files


class Filesystem:
    """Paths are absolute. Copies take the source first. `timeout` is in seconds; 0 means no deadline."""

    def __init__(self, files: Files, caller: Caller) -> None:
        self._files = files
        self._caller = caller

    async def read_file(self, path: str, *, limit: int | None = None, timeout: float | None = None) -> bytes:
        """The whole file, or TOO_LARGE as soon as more than `limit` bytes have arrived."""
        with self._operation("read_file", path):
            check_limit(limit)
            return await self._caller.call(lambda: self._files.read(path, limit), timeout)

    async def write_file(self, path: str, data: bytes, *, timeout: float | None = None) -> None:
        """Replace the file's contents in place, creating it and its parents if need be. Not atomic."""
        with self._operation("write_file", path), _creating_parents():
            check_writable(path)
            content = check_bytes(data)
            await self._caller.call(lambda: self._files.write(path, content), timeout)

    async def copy_from_local(self, local_path: LocalPath, path: str, *, timeout: float | None = None) -> None:
        """As `write_file`, streaming from a local file."""
        with self._operation("copy_from_local", path), _creating_parents():
            check_writable(path)
            source = check_source(local_path)
            await self._caller.call(lambda: self._files.upload(source, path), timeout)

    async def copy_to_local(
        self, path: str, local_path: LocalPath, *, limit: int | None = None, timeout: float | None = None
    ) -> None:
        """Stream to a local file, creating its parents. The file is replaced only once all has arrived."""

        async def download() -> None:
            with replacing(destination) as partial:
                await self._files.download(path, partial, limit)

        with self._operation("copy_to_local", path):
            check_limit(limit)
            destination = check_destination(local_path)
            await self._caller.call(download, timeout)

    async def make_directory(self, path: str, *, parents: bool = True, timeout: float | None = None) -> None:
        """Like `mkdir -p`. With `parents=False`, like `mkdir`; Daytona refuses that as UNSUPPORTED."""
        with self._operation("make_directory", path):
            await self._caller.call(lambda: self._files.make_directory(path, parents), timeout)

    async def list_directory(self, path: str, *, timeout: float | None = None) -> list[FileInfo]:
        """The directory's entries, sorted by name."""
        with self._operation("list_directory", path):
            entries = await self._caller.call(lambda: self._files.list_directory(path), timeout)
        by_name = {entry.name: entry for entry in entries}  # A directory that is changing can list a name twice.
        return [by_name[name] for name in sorted(by_name)]

    async def stat(self, path: str, *, timeout: float | None = None) -> FileInfo:
        """Describe the path without following a final symlink."""
        with self._operation("stat", path):
            return await self._caller.call(lambda: self._files.stat(path), timeout)

    async def remove(self, path: str, *, recursive: bool = False, timeout: float | None = None) -> None:
        """Remove a file, a symlink or an empty directory; with `recursive`, a whole tree."""
        with self._operation("remove", path):
            entry = check_removable(path)
            await self._caller.call(lambda: self._files.remove(entry, recursive), timeout)

    @contextlib.contextmanager
    def _operation(self, name: str, path: str) -> Iterator[None]:
        with self._caller.operation(name):
            check_path(path)
            try:
                yield
            except SandboxError as error:
                if error.field is None and error.kind in PATH_KINDS:
                    error.field = "path"
                raise


@contextlib.contextmanager
def _creating_parents() -> Iterator[None]:
    """A write replaces its target, so what "already exists" is a file where a parent should be."""
    try:
        yield
    except SandboxError as error:
        if error.kind is not ErrorKind.ALREADY_EXISTS:
            raise
        raise SandboxError(ErrorKind.NOT_A_DIRECTORY, error.message) from error.__cause__
