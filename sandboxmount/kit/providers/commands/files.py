"""The file calls, each as one constant shell script that coreutils and BusyBox both run. Paths are only arguments."""

import errno
import io
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError, check_size, from_errno
from sandboxmount.kit._local_copy import local_errors, writing
from sandboxmount.kit._types import FileInfo, FileType, Output
from sandboxmount.kit.providers.base import RemoteProcess
from sandboxmount.kit.providers.commands.programs import Launch, start_program
from sandboxmount.kit.providers.replies import BoundedReply, entry_path, errno_in, file_info, malformed, type_of_mode
from sandboxmount.kit.providers.tasks import all_of

_CHUNK_BYTES = 1 << 20
_REPLY_BYTES = 1 << 16
_LISTING_BYTES = 64 << 20
_NOT_REGULAR = 64  # An exit status.

_FORMAT = "%f %s %u %g %Y %y"
_FIELDS = rb"([0-9a-f]{1,4}) (\d{1,19}) (\d{1,10}) (\d{1,10}) (-?\d{1,19}) \S+ [\d:]+(\.\d{1,9})?(?: [-+]\d+)?"
_STAT = re.compile(_FIELDS + rb"\n(?:(.*)\n)?", re.DOTALL)
_ENTRY = re.compile(_FIELDS + rb" \./([^/]+)/\n")  # A name can hold anything but a slash.

# Opening a FIFO would wait for its other end.
_REFUSE_SPECIAL = f'[ ! -e "$1" ] || [ -f "$1" ] || [ -d "$1" ] || exit {_NOT_REGULAR}'
_MAKE_PARENT = '[ -d "${1%/*}/" ] || mkdir -p "${1%/*}" || exit'
_READ = f'{_REFUSE_SPECIAL}; exec cat "$1"'
_WRITE = f'{_REFUSE_SPECIAL}; {_MAKE_PARENT}; exec cat >"$1"'
_DESCRIBE = f"""stat -c '{_FORMAT}' "$1" || exit; [ ! -L "$1" ] || readlink "$1" || :"""
# The shell's `cd` gives no reason when it fails, but `stat` does.
_LIST = f"""stat -c '' "$1/." >/dev/null && cd -P "$1" || exit
exec find . -mindepth 1 -maxdepth 1 -exec stat -c '{_FORMAT} %n/' {{}} +"""
_REMOVE_TREE = """stat -c '' "$1" && exec rm -rf "$1" """
_REMOVE = """if [ -d "$1" ] && [ ! -L "$1" ]; then exec rmdir "$1"; fi; stat -c '' "$1" && exec rm -f "$1" """


class CommandFiles:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    async def read(self, path: str, limit: int | None) -> bytes:
        return await self._reply(_READ, path, limit, field="limit")

    async def write(self, path: str, data: bytes) -> None:
        await self._send(io.BytesIO(data), path)

    async def upload(self, source: Path, path: str) -> None:
        with local_errors():
            file = source.open("rb")
        with file:
            await self._send(file, path)

    async def download(self, path: str, partial: Path, limit: int | None) -> None:
        with writing(partial, limit) as store:
            await _finish(await self._start(_READ, path), path, store)

    async def make_directory(self, path: str, parents: bool) -> None:
        await self._reply('exec mkdir -p "$1"' if parents else 'exec mkdir "$1"', path)

    async def list_directory(self, path: str) -> list[FileInfo]:
        reply = await self._reply(_LIST, path, _LISTING_BYTES, skips_missing=True)
        entries, position = [], 0
        while position < len(reply):
            if not (found := _ENTRY.match(reply, position)):
                raise malformed("listing")
            entries.append(_describe(entry_path(path, os.fsdecode(found[7])), found))
            position = found.end()
        return entries

    async def stat(self, path: str) -> FileInfo:
        if not (found := _STAT.fullmatch(await self._reply(_DESCRIBE, path))):
            raise malformed("file description")
        return _describe(path, found, found[7] and os.fsdecode(found[7]))

    async def remove(self, path: str, recursive: bool) -> None:
        await self._reply(_REMOVE_TREE if recursive else _REMOVE, path)

    async def _start(self, script: str, path: str, *, stdin: bool = False) -> RemoteProcess:
        """The path is absolute, so no program takes it for an option."""
        return await start_program(self._launch, ["sh", "-c", f"export LC_ALL=C; {script}", "sh", path], stdin=stdin)

    async def _reply(
        self, script: str, path: str, limit: int | None = _REPLY_BYTES, field: str = "path", skips_missing: bool = False
    ) -> bytes:
        reply = BoundedReply(limit, field)
        await _finish(await self._start(script, path), path, reply.keep, skips_missing=skips_missing)
        return reply.getvalue()

    async def _send(self, source: BinaryIO, path: str) -> None:
        async def feed() -> None:
            while True:
                with local_errors():
                    chunk = source.read(_CHUNK_BYTES)
                if not chunk:
                    return await process.close_stdin()
                try:
                    await process.write(chunk)
                except SandboxError as error:
                    if error.errno != errno.EPIPE:
                        raise
                    return None  # How the script ended says why.

        process = await self._start(_WRITE, path, stdin=True)
        await all_of(_finish(process, path, lambda _: None), feed())


async def _finish(
    process: RemoteProcess, path: str, on_stdout: Callable[[bytes], None], *, skips_missing: bool = False
) -> None:
    """With `skips_missing`, entries that were removed during a listing are no failure."""
    stderr = bytearray()

    async def receive(output: Output) -> None:
        if output.stream == "stdout":
            on_stdout(output.data)
        else:
            stderr.extend(output.data)
            check_size(len(stderr), _LISTING_BYTES, field="path")

    if (code := await process.pump(receive)) == 0:
        return
    if code == _NOT_REGULAR:
        raise invalid("path", f"must be a regular file: {path}")
    complaint = stderr.decode(errors="replace").strip()
    if not complaint or code > 128:
        raise SandboxError(ErrorKind.FAILED, f"{path}: the command ended with status {code}")
    if not (skips_missing and all(map(_is_about_missing_entry, complaint.splitlines()))):
        raise from_errno(errno_in(complaint), complaint)


def _is_about_missing_entry(line: str) -> bool:
    """Entries are named "./NAME". The directory's own path is absolute."""
    return errno_in(line) == errno.ENOENT and re.match(r"[^/]*\./", line) is not None


def _describe(path: str, found: re.Match[bytes], link_target: str | bytes | None = None) -> FileInfo:
    mode = int(found[1], 16)
    return file_info(
        path,
        type_of_mode(mode) or FileType.FILE,
        size=int(found[2]),
        permissions=stat.S_IMODE(mode),
        owner=found[3].decode(),
        group=found[4].decode(),
        modified=int(found[5]) + float(found[6] or 0),
        link_target=link_target,
    )
