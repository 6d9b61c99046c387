"""Watches a local directory with watchfiles."""

import asyncio
import logging
import os
import threading
from collections.abc import Iterator

import watchfiles

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import EventKind
from sandboxmount.kit.providers.base import WatchSink
from sandboxmount.kit.providers.tasks import in_daemon_thread

_KINDS = {
    watchfiles.Change.added: EventKind.CREATED,
    watchfiles.Change.modified: EventKind.MODIFIED,
    watchfiles.Change.deleted: EventKind.REMOVED,
}
_POLL_MS = 10
_LONGEST_BATCH_MS = 30
_MOST_STARTS = 5  # In a row, none of which got the watch in place.

logging.getLogger("watchfiles").setLevel(logging.WARNING)  # It announces every batch at INFO.


async def watch(path: str, recursive: bool, sink: WatchSink) -> None:
    stop = threading.Event()
    watching = in_daemon_thread(lambda: _follow(path, recursive, sink, stop))
    try:
        await asyncio.shield(watching)
    finally:
        # A thread still inside watchfiles' native code can crash an exiting interpreter.
        stop.set()
        await asyncio.wait([watching])


def _follow(path: str, recursive: bool, sink: WatchSink, stop: threading.Event) -> None:
    in_place, starts = sink.started, 0
    while not stop.is_set():
        starts += 1
        try:
            for number, batch in enumerate(_batches(path, recursive, stop)):
                if number == 0:
                    in_place()
                    in_place, starts = sink.lost, 0
                # A batch has no order, so a path's last event must be made to agree with the disk.
                for change, changed in sorted(batch, key=_order):
                    sink.changed(_KINDS[change], changed)
        except RuntimeError as error:
            # Any event for a name that is not UTF-8 ends watchfiles' stream.
            if "Unable to decode path" not in str(error):
                raise
            if starts == _MOST_STARTS:  # Each start opens every directory, and that is an event too.
                raise SandboxError(ErrorKind.UNSUPPORTED, "a directory's name is not UTF-8") from error


def _batches(path: str, recursive: bool, stop: threading.Event) -> Iterator[set[tuple[watchfiles.Change, str]]]:
    os.scandir(path).close()  # watchfiles' own errors carry no errno.
    return watchfiles.watch(
        path,
        watch_filter=None,
        recursive=recursive,
        debounce=_LONGEST_BATCH_MS,
        step=_POLL_MS,
        stop_event=stop,
        ignore_permission_denied=True,
        # An empty batch is the only sign that the watch is in place.
        rust_timeout=_POLL_MS,
        yield_on_timeout=True,
    )


def _order(event: tuple[watchfiles.Change, str]) -> tuple[str, int]:
    change, path = event
    return path, 0 if change is watchfiles.Change.deleted and os.path.lexists(path) else change.value
