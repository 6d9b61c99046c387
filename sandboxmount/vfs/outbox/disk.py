"""The slow part of making the journal safe: waiting for the local disk."""

import errno
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import trio


class SyncFailed(OSError):
    """The disk has lost a write. The kernel says so only once, so a later sync that succeeds proves nothing."""


class DiskSync:
    """Tests put another in its place: a mock clock cannot wait for a thread, and a power cut must be simulated."""

    async def run_in_background(self, work: Callable[[], None]) -> None:
        await trio.to_thread.run_sync(work)

    def sync(self, paths: Collection[Path]) -> None:
        """Write these files or directories to the disk, skipping any that has gone. Raises OSError."""
        if len(paths) > 1:
            for descriptor in _open_each(paths):
                # This starts the writing, so that the files share one commit of the filesystem's own journal.
                with suppress(OSError):
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        for descriptor in _open_each(paths):
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:  # That is how a filesystem says that it has no such call.
                    raise SyncFailed(error.errno, error.strerror) from error


def _open_each(paths: Iterable[Path]) -> Iterator[int]:
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            yield descriptor
        finally:
            os.close(descriptor)
