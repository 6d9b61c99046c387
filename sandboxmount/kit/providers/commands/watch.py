"""Watches a directory by running `watch_script` in the sandbox."""

import math
import os
from pathlib import Path

from sandboxmount import bundle
from sandboxmount.kit._checks import PATH_BYTES
from sandboxmount.kit._errors import from_errno
from sandboxmount.kit._types import EventKind, Output
from sandboxmount.kit.providers.base import Backend, WatchSink, unsupported
from sandboxmount.kit.providers.replies import errno_in, malformed
from sandboxmount.kit.providers.tasks import in_background

_KINDS = {b"c": EventKind.CREATED, b"m": EventKind.MODIFIED, b"r": EventKind.REMOVED, b"n": EventKind.RENAMED}
_STARTED = b"+"
_COMPLAINT_BYTES = 400


async def watch(
    backend: Backend, path: str, recursive: bool, lifetime: float | None, sink: WatchSink, python: str = "python3"
) -> None:
    unfinished = complaint = b""

    async def receive(output: Output) -> None:
        nonlocal unfinished, complaint
        if output.stream == "stderr":
            complaint = (complaint + output.data)[-_COMPLAINT_BYTES:]
            return
        *records, unfinished = (unfinished + output.data).split(b"\0")
        for record in records:
            if record == _STARTED:
                sink.started()
            elif kind := _KINDS.get(record[:1]):
                sink.changed(kind, os.fsdecode(record[1:]))
            else:
                sink.lost()
        if len(unfinished) > 2 * PATH_BYTES:
            raise malformed("watch event")

    script = bundle.scripts()[Path(__file__).with_name("watch_script.py")]
    arguments = [path, str(int(recursive)), str(math.ceil(lifetime or 0))]
    argv = [python, "-I", "-S", "-B", "-X", "utf8", "-c", script, *arguments]
    process = await backend.start_process(argv, None, stdin=True)
    try:
        code = await process.pump(receive)
    except BaseException:
        in_background(process.close_stdin())  # On some providers, a command's input outlives its stream.
        raise
    if code == 127:
        raise unsupported("watch files, since it has no python3")
    if reason := complaint.decode(errors="replace").strip():
        raise from_errno(errno_in(reason), f"{path}: {reason}")
