"""The sandbox as `vfs` sees it: a transport, with deadlines and safe retries around it."""

import errno
import hashlib
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import trio

from sandboxmount.remote.changes import Change, Op, Outcome, Payload
from sandboxmount.remote.connection import Connection
from sandboxmount.remote.errors import NoAnswer, StagingLost
from sandboxmount.remote.model import Chunk, Entries, Stat, Usage
from sandboxmount.remote.stager import Stager
from sandboxmount.remote.transport import OnFile, OnListing, Step, Transport

_STAGING_TRIES = 3
_MOST_FORGOTTEN = 512  # In one call.
_TIDY_TIMEOUT = 3.0
_LOCAL_COPY_SPEEDUP = 64  # Staged bytes move within the sandbox, at least this much faster than to it.


class Remote:
    """`Transport` describes the calls. Here they raise only OSError: a NoAnswer if no answer came."""

    def __init__(self, transport: Transport, connection: Connection, stager: Stager | None) -> None:
        self.profile = transport.profile
        self.connection = connection
        self._transport = transport
        self._stager = stager
        self._receipts: deque[tuple[float, str]] = deque()  # With when each may go.
        self._has_changed = False

    async def stat(self, path: bytes) -> Stat:
        return await self.connection.call(lambda: self._transport.stat(path))

    async def scan(self, directories: Sequence[bytes], budget: int, descend: bool, found: OnListing) -> None:
        def on_listing(path: bytes, entries: Entries) -> None:
            self.connection.heard()
            found(path, entries)

        await self.connection.call(lambda: self._transport.scan(directories, budget, descend, on_listing))

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        size = min(length, max(0, expected.size - offset))
        return await self.connection.call(lambda: self._transport.read(path, offset, length, expected), size)

    async def pack(self, files: Sequence[tuple[bytes, Stat]], found: OnFile) -> None:
        def on_file(path: bytes, chunk: Chunk) -> None:
            self.connection.heard()
            found(path, chunk)

        await self.connection.call(lambda: self._transport.pack(files, on_file), sum(stat.size for _, stat in files))

    async def usage(self, path: bytes) -> Usage:
        return await self.connection.call(lambda: self._transport.usage(path))

    async def count_directories(self, path: bytes, limit: int) -> int:
        return await self.connection.call(lambda: self._transport.count_directories(path, limit))

    def send_ahead(self, spool: Path, length: int) -> None:
        """The file's first `length` bytes are likely to begin a write. If they change, call `abandon`."""
        if self._stager:
            self._has_changed = True
            self._stager.send_ahead(spool, length)

    def abandon(self, spool: Path) -> None:
        if self._stager:
            self._stager.abandon(spool)

    async def apply(self, changes: Sequence[tuple[Change, Path | None]]) -> list[Outcome]:
        """The outcomes of the first few changes, at least one. Each comes with the file that holds its bytes.

        After a NoAnswer, applying the same changes again is safe.
        """
        self._has_changed = True
        for _ in range(_STAGING_TRIES):
            steps: list[Step] = []
            try:
                for change, spool in changes:
                    steps.append(await self._prepare(change, spool))
            except NoAnswer:
                raise
            except OSError as error:
                if not steps:
                    return [Outcome(error.errno or errno.EIO, reached_sandbox=False)]
            try:
                return await self._keep_both(steps, await self._apply(steps))
            except StagingLost:
                if steps[0].payload:
                    self.abandon(steps[0].payload.file)
        raise NoAnswer(errno.EIO, "staged bytes keep vanishing from the sandbox")

    async def close(self) -> None:
        # An empty staging directory is not worth disturbing an idle sandbox for.
        if self._has_changed or (self.profile.staging and not self.connection.is_asleep):
            receipts = [name for _, name in self._receipts]
            with trio.move_on_after(_TIDY_TIMEOUT):
                try:
                    await self.connection.call(lambda: self._transport.tidy(receipts))
                except OSError:
                    return  # A later mount sweeps up.

    async def _prepare(self, change: Change, spool: Path | None) -> Step:
        if spool is None or not change.extents:
            return Step(change)
        payload = Payload(spool, change.extents)
        if self._stager is None or change.length <= self.profile.inline_limit:
            return Step(change, payload)
        return Step(change, payload, await self._stager.stage(payload))

    async def _apply(self, steps: list[Step]) -> list[Outcome]:
        forget = self._take_forgettable()
        inline = sum(step.change.length for step in steps if not step.parts)
        staged = sum(step.change.length for step in steps if step.parts)
        # What is still on its way when the caller is told of failure must not happen after all.
        expires = trio.current_time() + self.connection.allowance(inline)
        size = inline + staged // _LOCAL_COPY_SPEEDUP
        has_left = False

        async def attempt() -> list[Outcome]:
            nonlocal has_left
            has_left = True
            return await self._transport.apply(steps, expires, forget)

        try:
            outcomes = await self.connection.call(attempt, size)
        except NoAnswer as error:
            if has_left:
                error.live_until = expires
            raise
        # A duplicate of the request may still be on its way until it expires.
        keep_until = max(expires, trio.current_time()) + self.connection.timeout
        for step in steps[: len(outcomes)]:
            self._receipts.append((keep_until, step.change.id))
            if self._stager and step.payload:
                self._stager.used(step.payload.file)
        return outcomes

    async def _keep_both(self, steps: list[Step], outcomes: list[Outcome]) -> list[Outcome]:
        """Editors save by renaming. If the sandbox has changed what that would replace, ours becomes the copy."""
        change = steps[len(outcomes) - 1].change
        if not (change.op is Op.RENAME and change.conflict_name and outcomes[-1].error == errno.ESTALE):
            return outcomes
        if len(outcomes) > 1:
            return outcomes[:-1]  # Its base may be the result of one of these. It comes again, knowing that.
        same_each_time = hashlib.sha256(change.id.encode()).hexdigest()[: len(change.id)]
        beside = replace(change, id=same_each_time, destination=change.conflict_path, replaces=None, conflict_name=None)
        [second] = await self._apply([Step(beside)])
        return outcomes if second.error else [replace(second, conflict=True)]

    def _take_forgettable(self) -> list[str]:
        names: list[str] = []
        while self._stager and self._stager.litter and len(names) < _MOST_FORGOTTEN:
            names.append(self._stager.litter.pop())
        while self._receipts and self._receipts[0][0] < trio.current_time() and len(names) < _MOST_FORGOTTEN:
            names.append(self._receipts.popleft()[1])
        return names
