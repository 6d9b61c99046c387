"""The file calls on this machine. Each runs on a worker thread."""

import asyncio
import contextlib
import io
import os
import shutil
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import check_size
from sandboxmount.kit._local_copy import local_errors
from sandboxmount.kit._types import FileInfo, FileType
from sandboxmount.kit.providers.replies import file_info, type_of_mode

_CHUNK_BYTES = 1 << 20


class LocalFiles:
    async def read(self, path: str, limit: int | None) -> bytes:
        content = io.BytesIO()
        await _copy(lambda: _open_regular(path, "rb"), lambda: contextlib.nullcontext(content), limit)
        return content.getvalue()

    async def write(self, path: str, data: bytes) -> None:
        await _copy(lambda: io.BytesIO(data), lambda: _create(path))

    async def upload(self, source: Path, path: str) -> None:
        with contextlib.suppress(OSError):
            if source.samefile(path):  # Opening the target would empty the source.
                return
        await _copy(lambda: _open_local(source, "rb"), lambda: _create(path))

    async def download(self, path: str, partial: Path, limit: int | None) -> None:
        await _copy(lambda: _open_regular(path, "rb"), lambda: _open_local(partial, "r+b"), limit)

    async def make_directory(self, path: str, parents: bool) -> None:
        await asyncio.to_thread(Path(path).mkdir, parents=parents, exist_ok=parents)

    async def list_directory(self, path: str) -> list[FileInfo]:
        return await asyncio.to_thread(_list, path)

    async def stat(self, path: str) -> FileInfo:
        return await asyncio.to_thread(_describe, path)

    async def remove(self, path: str, recursive: bool) -> None:
        await asyncio.to_thread(_remove, path, recursive)


_Opener = Callable[[], contextlib.AbstractContextManager[BinaryIO]]


async def _copy(open_source: _Opener, open_target: _Opener, limit: int | None = None) -> None:
    abandoned = threading.Event()

    def copy() -> None:
        size = 0
        with open_source() as source, open_target() as target:
            while not abandoned.is_set() and (chunk := source.read(_CHUNK_BYTES)):
                size += len(chunk)
                check_size(size, limit)
                target.write(chunk)

    try:
        await asyncio.to_thread(copy)
    finally:
        abandoned.set()


def _open_local(path: Path, mode: str) -> BinaryIO:
    with local_errors():
        return _open_regular(str(path), mode)


def _open_regular(path: str, mode: str) -> BinaryIO:
    # Without O_NONBLOCK, opening a FIFO would hold the thread until someone opened its other end.
    file = io.FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise invalid("path", f"must be a regular file: {path}")
    return io.BufferedWriter(file) if file.writable() else file


def _create(path: str) -> BinaryIO:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return _open_regular(path, "wb")


def _describe(path: str) -> FileInfo:
    found = os.lstat(path)
    return file_info(
        path,
        type_of_mode(found.st_mode) or FileType.FILE,
        size=found.st_size,
        permissions=stat.S_IMODE(found.st_mode),
        owner=str(found.st_uid),
        group=str(found.st_gid),
        modified=found.st_mtime,
        link_target=_link_target(path) if stat.S_ISLNK(found.st_mode) else None,
    )


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:  # Other users' links in /proc can be listed but not read.
        return None


def _list(directory: str) -> list[FileInfo]:
    entries = []
    for name in os.listdir(directory):
        with contextlib.suppress(FileNotFoundError):
            entries.append(_describe(os.path.join(directory, name)))
    return entries


def _remove(path: str, recursive: bool) -> None:
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif recursive:
        shutil.rmtree(path)
    else:
        os.rmdir(path)
