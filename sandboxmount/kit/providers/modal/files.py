"""The file calls on Modal."""

import json
from collections.abc import Callable
from pathlib import Path

import modal

from sandboxmount.kit._errors import from_os_error
from sandboxmount.kit._local_copy import writing
from sandboxmount.kit._types import FileInfo, FileType
from sandboxmount.kit.providers.modal.tool import finish_tool, start_tool
from sandboxmount.kit.providers.replies import (
    BoundedReply,
    entry_path,
    file_info,
    malformed,
    octal_or_none,
    type_of_mode,
)

_LISTING_BYTES = 64 << 20
_REPLY_BYTES = 1 << 16
_TYPES = {"directory": FileType.DIRECTORY, "symlink": FileType.SYMLINK, "file": FileType.FILE}


def describe(path: str, entry: dict[str, object]) -> FileInfo:
    # `type` calls FIFOs and devices files, so `mode` comes first.
    mode = entry.get("mode")
    by_mode = type_of_mode(mode) if isinstance(mode, int) and 0 <= mode <= 0o177777 else None
    file_type = by_mode or _TYPES.get(str(entry.get("type")))
    if file_type is None:
        raise malformed("file type")
    return file_info(
        path,
        file_type,
        size=entry.get("size"),
        permissions=mode & 0o7777 if by_mode and isinstance(mode, int) else octal_or_none(entry.get("permissions")),
        owner=entry.get("owner"),
        group=entry.get("group"),
        modified=entry.get("modified_time"),
        link_target=entry.get("symlink_target"),
    )


def _parse(reply: bytes) -> object:
    try:
        return json.loads(reply)
    except (ValueError, RecursionError) as error:
        raise malformed("reply") from error


class ModalFiles:
    def __init__(self, sandbox: Callable[[], modal.Sandbox]) -> None:
        self._sandbox = sandbox  # A persistent sandbox's object is replaced when it resumes.

    async def read(self, path: str, limit: int | None) -> bytes:
        return await self._reply("ReadFile", path, limit, field="limit")

    async def write(self, path: str, data: bytes) -> None:
        # Only the SDK's own writes stream their input; `stdin` costs a round trip a chunk.
        await self._sandbox().filesystem.write_bytes.aio(data, path)

    async def upload(self, source: Path, path: str) -> None:
        try:
            await self._sandbox().filesystem.copy_from_local.aio(source, path)
        except OSError as error:
            if error.filename is None:  # The network's errors are OSErrors too.
                raise
            raise from_os_error(error, field="local_path") from error

    async def download(self, path: str, partial: Path, limit: int | None) -> None:
        with writing(partial, limit) as store:
            await finish_tool(await start_tool(self._sandbox(), "ReadFile", path), path, store)

    async def make_directory(self, path: str, parents: bool) -> None:
        await self._reply("MakeDirectory", path, _REPLY_BYTES, parents=parents)

    async def list_directory(self, path: str) -> list[FileInfo]:
        entries = _parse(await self._reply("ListFiles", path, _LISTING_BYTES))
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise malformed("listing")
        return [describe(entry_path(path, entry.get("name")), entry) for entry in entries]

    async def stat(self, path: str) -> FileInfo:
        entry = _parse(await self._reply("Stat", path, _REPLY_BYTES))
        if not isinstance(entry, dict):
            raise malformed("file description")
        return describe(path, entry)

    async def remove(self, path: str, recursive: bool) -> None:
        await self._reply("Remove", path, _REPLY_BYTES, recursive=recursive)

    async def _reply(self, verb: str, path: str, limit: int | None, field: str = "path", **options: object) -> bytes:
        reply = BoundedReply(limit, field)
        await finish_tool(await start_tool(self._sandbox(), verb, path, **options), path, reply.keep)
        return reply.getvalue()
