"""The file calls on Daytona."""

import asyncio
import contextlib
import errno
import stat
from collections.abc import AsyncIterator
from pathlib import Path

from daytona import v2 as sdk

from sandboxmount.kit._errors import ErrorKind, SandboxError, check_size, from_errno, too_large
from sandboxmount.kit._local_copy import local_errors
from sandboxmount.kit._types import FileInfo, FileType
from sandboxmount.kit.providers.base import Unstartable, collect, unsupported
from sandboxmount.kit.providers.daytona.handle import Handle
from sandboxmount.kit.providers.daytona.process import start_process
from sandboxmount.kit.providers.replies import entry_path, errno_in, file_info, octal_or_none

# The SDK applies a read's limit to error replies too, and takes 0 as no limit.
_SMALLEST_LIMIT = 1 << 16
_LARGEST_LIMIT = 2**53 - 1
_COMPLAINT_BYTES = 1 << 16
# Before "rwxrwxrwx" come Go's letters: "Dc" is a character device, "dt" a sticky directory.
_TYPE_LETTERS = {
    "L": FileType.SYMLINK,
    "l": FileType.SYMLINK,
    "d": FileType.DIRECTORY,
    "p": FileType.FIFO,
    "S": FileType.SOCKET,
    "c": FileType.CHARACTER_DEVICE,
    "D": FileType.BLOCK_DEVICE,
}
_MODE_LETTERS = {"u": stat.S_ISUID, "g": stat.S_ISGID, "t": stat.S_ISVTX}


def describe(path: str, entry: sdk.FileInfo) -> FileInfo:
    letters = entry.mode[:-9]
    plain = FileType.DIRECTORY if entry.is_dir else FileType.FILE
    permissions = octal_or_none(entry.permissions)
    if permissions is not None:
        permissions |= sum(bit for letter, bit in _MODE_LETTERS.items() if letter in letters)
    return file_info(
        path,
        next((found for letter, found in _TYPE_LETTERS.items() if letter in letters), plain),
        size=entry.size,
        permissions=permissions,
        owner=entry.owner,
        group=entry.group,
        modified=entry.modified_at.timestamp(),
    )


class DaytonaFiles:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    async def read(self, path: str, limit: int | None) -> bytes:
        bound = 0 if limit is None else min(max(limit, _SMALLEST_LIMIT), _LARGEST_LIMIT)
        async with self._regular_file(path) as sandbox:
            try:
                content = await sandbox.fs.read_bytes(path, max_response_bytes=bound)
            except sdk.PayloadTooLargeError as error:
                raise too_large(limit) from error
        check_size(len(content), limit)
        return content

    async def write(self, path: str, data: bytes) -> None:
        async with self._regular_file(path) as sandbox:
            await sandbox.fs.write_bytes(path, data)

    async def upload(self, source: Path, path: str) -> None:
        async with self._regular_file(path) as sandbox:
            with local_errors(), source.open("rb") as file:
                # The SDK puts the local name in a header, and fails on one that is not UTF-8.
                name = source if source.name.isprintable() else f"/dev/fd/{file.fileno()}"
                await sandbox.fs.upload_file(name, path)

    async def download(self, path: str, partial: Path, limit: int | None) -> None:
        # The SDK zeroes the whole process's umask for a moment unless its destination exists, as `partial` does.
        exceeded = asyncio.Event()

        def progress(received: int, declared: int | None) -> None:
            if limit is not None and max(received, declared or 0) > limit:
                exceeded.set()

        async with self._regular_file(path) as sandbox:
            with local_errors():
                try:
                    cancel = None if limit is None else exceeded
                    await sandbox.fs.download_file(path, partial, on_progress=progress, cancel=cancel)
                except sdk.TransferCancelledError as error:
                    raise too_large(limit) from error

    async def make_directory(self, path: str, parents: bool) -> None:
        if not parents:
            raise unsupported("make a directory without its parents", field="parents")
        with self._handle.use() as sandbox:
            await sandbox.fs.mkdir(path)

    async def list_directory(self, path: str) -> list[FileInfo]:
        try:
            with self._handle.use() as sandbox:
                listing = await sandbox.fs.list(path)
        except sdk.BadRequestError as error:
            # The cap of 10,000 entries has no code of its own.
            if error.source != "SDK" and errno_in(error.message) is None and "entries" in error.message:
                raise SandboxError(ErrorKind.TOO_LARGE, error.message, field="path") from error
            raise
        return [describe(entry_path(path, entry.name), entry) for entry in listing.items]

    async def stat(self, path: str) -> FileInfo:
        with self._handle.use() as sandbox:
            return describe(path, await sandbox.fs.stat(path))

    async def remove(self, path: str, recursive: bool) -> None:
        try:
            with self._handle.use() as sandbox:
                await sandbox.fs.remove(path, recursive=recursive)
        except sdk.BadRequestError as error:
            if recursive or errno_in(error.message) not in (None, errno.EISDIR, errno.ENOTEMPTY):
                raise
            await self._remove_empty_directory(path)

    async def _remove_empty_directory(self, path: str) -> None:
        """The API removes directories only recursively. Listing first would race with the sandbox's writers."""
        rmdir = await start_process(self._handle.current, ["rmdir", path], None, stdin=False, env={"LC_ALL": "C"})
        if isinstance(rmdir, Unstartable):
            raise unsupported("remove only an empty directory: it has no rmdir", field="recursive")
        result = await collect(rmdir, _COMPLAINT_BYTES, field="path")
        if result.exit_code != 0:
            complaint = result.stderr.decode(errors="replace")
            raise from_errno(errno_in(complaint), complaint or f"rmdir failed on {path}")

    @contextlib.asynccontextmanager
    async def _regular_file(self, path: str) -> AsyncIterator[sdk.AsyncSandbox]:
        """Daytona refuses directories, FIFOs and bad paths alike, so look to see which it was."""
        try:
            with self._handle.use() as sandbox:
                yield sandbox
        except sdk.InvalidFilePathError as error:
            with contextlib.suppress(sdk.DaytonaError):
                if (await self._handle.current.fs.stat(path)).is_dir:
                    raise SandboxError(ErrorKind.IS_A_DIRECTORY, f"{path}: Is a directory") from error
            raise
