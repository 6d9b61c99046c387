"""Puts a large write's bytes in the sandbox's staging directory, in parts and in parallel."""

import math
import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import trio

from sandboxmount.remote import paths
from sandboxmount.remote.changes import Change, Payload
from sandboxmount.remote.concurrency import Signal
from sandboxmount.remote.connection import Connection
from sandboxmount.remote.errors import NoAnswer, file_errors
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.transport import Part, read_exactly

PART_SIZE = 4 << 20
_LANES = 5
_SPACING = 0.7 / _LANES  # Of a part's time. At 1 / _LANES or more, the spacing itself would limit the rate.
_LONGEST_SPACING = 0.1
_MOST_ASSEMBLED = 16  # Parts in one call.

Assemble = Callable[[Change, Sequence[Part], int], Awaitable[bool]]
"""One attempt at joining a new file's parts from an index on, ahead of its change. False if it must be tried again."""


@dataclass(eq=False)
class _Upload:
    payload: Payload
    length: int
    final: bool = False  # While False the payload may grow, so only full parts are sent.
    id: str = field(default_factory=lambda: secrets.token_hex(10))
    started: int = 0  # How many parts have been started.
    failed: list[int] = field(default_factory=list)  # The indexes of parts to send again.
    arrived: set[int] = field(default_factory=set)  # Likewise of those that the sandbox has.
    written_ns: int = 0  # The file's mtime when it became final.
    running: set[trio.CancelScope] = field(default_factory=set)
    error: OSError | None = None

    @property
    def part_count(self) -> int:
        return -(-self.length // PART_SIZE) if self.final else self.length // PART_SIZE

    @property
    def waiting(self) -> int:
        return self.part_count - self.started + len(self.failed)

    def take(self) -> int:
        if self.failed:
            return self.failed.pop()
        self.started += 1
        return self.started - 1

    def part(self, index: int) -> Part:
        return Part(f"{self.id}.{index}", min(PART_SIZE, self.length - index * PART_SIZE))


class Stager:
    """Keeps one upload for each spool file, until it is used or abandoned."""

    def __init__(
        self,
        directory: bytes,
        pool: Pool,
        connection: Connection,
        nursery: trio.Nursery,
        assemble: Assemble | None = None,
    ) -> None:
        self._assemble = assemble
        self._directory = directory
        self._pool = pool
        self._connection = connection
        self._nursery = nursery
        self._uploads: dict[Path, _Upload] = {}
        self._lanes = trio.Semaphore(_LANES)
        self._spacing, self._last_start = 0.0, -math.inf
        self._progress = Signal()
        self.unused_parts: list[str] = []  # Staged names that the next request asks the sandbox to remove.

    def send_ahead(self, file: Path, length: int) -> None:
        if (earlier := self._uploads.get(file)) and (earlier.final or length < earlier.length):
            self.abandon(file)
        if length < PART_SIZE:
            return
        payload = Payload(file, ((0, length),))
        upload = self._uploads.setdefault(file, _Upload(payload, length))
        upload.payload, upload.length = payload, length
        self._start_senders(upload)

    async def stage(self, change: Change, payload: Payload) -> tuple[Part, ...]:
        """After a NoAnswer, staging the same payload again sends only the parts that are missing."""
        length = sum(end - start for start, end in payload.extents)
        written_ns = payload.file.stat().st_mtime_ns
        upload = self._uploads.get(payload.file)
        if upload is None or not _continues(payload, written_ns, upload):
            self.abandon(payload.file)
            upload = self._uploads[payload.file] = _Upload(payload, length)
        upload.payload, upload.length, upload.written_ns, upload.final = payload, length, written_ns, True
        upload.error = None
        self._start_senders(upload)
        if self._assemble and change.create and change.mode is not None and change.extents == ((0, change.size),):
            with suppress(OSError):  # The change itself can copy every part.
                await self._assemble_meanwhile(self._assemble, change, upload)
        await self._progress.until(lambda: upload.error or not upload.running)
        if upload.error:
            if not isinstance(upload.error, NoAnswer):
                self.abandon(payload.file)
            raise upload.error
        return tuple(map(upload.part, range(upload.part_count)))

    def used(self, file: Path) -> None:
        self._uploads.pop(file, None)

    def abandon(self, file: Path) -> None:
        if upload := self._uploads.pop(file, None):
            self.unused_parts += (upload.part(index).name for index in range(upload.started))
            for scope in upload.running:
                scope.cancel()

    async def _assemble_meanwhile(self, assemble: Assemble, change: Change, upload: _Upload) -> None:
        """This ends once every part is on its way, so that the change does not wait for it."""
        joined = 0
        while upload.waiting and upload.running and not upload.error:
            count = next(index for index in range(joined, upload.started + 1) if index not in upload.arrived)
            parts = [upload.part(index) for index in range(min(count, joined + _MOST_ASSEMBLED))]
            attempt = partial(assemble, change, parts, joined)
            if count > joined and await self._connection.call(attempt, PART_SIZE, is_upload=True):
                joined = len(parts)
            elif upload.running:
                await self._progress.wait()

    def _start_senders(self, upload: _Upload) -> None:
        for _ in range(min(upload.waiting, _LANES - len(upload.running))):
            scope = trio.CancelScope()
            upload.running.add(scope)
            self._nursery.start_soon(self._send_parts, upload, scope)

    async def _send_parts(self, upload: _Upload, scope: trio.CancelScope) -> None:
        try:
            with scope:
                while upload.waiting and not upload.error:
                    async with self._lanes:
                        if upload.waiting and not upload.error:
                            index = upload.take()
                            try:
                                await self._send(upload, index)
                            except OSError as error:
                                upload.failed.append(index)
                                upload.error = error
                            else:
                                upload.arrived.add(index)
                                self._progress.notify()
        finally:
            upload.running.remove(scope)
            self._progress.notify()

    async def _send(self, upload: _Upload, index: int) -> None:
        """Parts that start together also end together, and the link then idles while they are all acknowledged."""
        started = self._last_start = max(self._last_start + self._spacing, trio.current_time())
        await trio.sleep_until(started)
        part = upload.part(index)
        data = read_exactly(upload.payload, index * PART_SIZE, part.length)
        path = os.fsdecode(paths.join(self._directory, part.name.encode()))

        async def attempt() -> None:
            async with self._pool.bulk_handle() as handle:
                with file_errors():
                    await handle.filesystem.write_file(path, data, timeout=0)

        await self._connection.call(attempt, part.length * _LANES, is_upload=True)
        self._spacing = min(_SPACING * (trio.current_time() - started), _LONGEST_SPACING)


def _continues(payload: Payload, written_ns: int, upload: _Upload) -> bool:
    """Whether the parts sent so far are this payload's first ones."""
    if upload.final:
        return (payload, written_ns) == (upload.payload, upload.written_ns)
    start, end = payload.extents[0]
    return start == 0 and end >= upload.length
