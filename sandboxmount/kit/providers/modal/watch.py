"""Watches a directory on Modal, where the file tool prints a line of JSON for each event."""

import asyncio
import contextlib
import json
import math

import modal

from sandboxmount.kit._errors import SandboxError
from sandboxmount.kit._types import EventKind
from sandboxmount.kit.providers.base import WatchSink
from sandboxmount.kit.providers.modal.tool import finish_tool, start_tool
from sandboxmount.kit.providers.replies import malformed

_LINE_BYTES = 1 << 16
_GOODBYE_SECONDS = 1
_KINDS = {
    "Create": EventKind.CREATED,
    "Modify": EventKind.MODIFIED,
    "Remove": EventKind.REMOVED,
    "Rename": EventKind.RENAMED,
    "RenameFrom": EventKind.RENAMED,
    "RenameTo": EventKind.RENAMED,
    "Unknown": EventKind.MODIFIED,
}


async def watch(sandbox: modal.Sandbox, path: str, recursive: bool, lifetime: float | None, sink: WatchSink) -> None:
    unfinished = b""

    def split(data: bytes) -> None:
        nonlocal unfinished
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in filter(bytes.strip, lines):
            _report(line, sink)
        if len(unfinished) > _LINE_BYTES:
            raise malformed("watch event")

    seconds = lifetime and math.ceil(lifetime)
    process = await start_tool(sandbox, "Watch", path, recursive=recursive, filter=list(_KINDS), timeout_secs=seconds)
    sink.started()
    try:
        await finish_tool(process, path, split)
    except (SandboxError, asyncio.CancelledError):
        # The tool runs, and keeps the sandbox from idling, until its input ends.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await process.close_stdin()
        raise


def _report(line: bytes, sink: WatchSink) -> None:
    try:
        event = json.loads(line)
        name, paths = str(event["event_type"]), event["paths"]
    except (ValueError, KeyError, TypeError, RecursionError):
        name, paths = "", None
    if name == "Access":
        return
    if not (paths and isinstance(paths, list) and all(isinstance(path, str) for path in paths)):
        sink.lost()  # An overflow arrives as an event with no path.
        return
    for path in paths:
        sink.changed(_KINDS.get(name, EventKind.MODIFIED), path)
