"""The sandbox as `vfs` sees it: a transport, with deadlines and safe retries around it."""

import errno
import logging
import math
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import trio

from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote import rule
from sandboxmount.remote.changes import Change, Outcome, Payload, derived_id
from sandboxmount.remote.connection import Connection, ConnectionState
from sandboxmount.remote.errors import NoAnswer, RequestEnded, StagingLost, os_error
from sandboxmount.remote.locks import LockedFile
from sandboxmount.remote.model import Chunk, Entries, Identity, Stat, Usage
from sandboxmount.remote.patience import Wait
from sandboxmount.remote.stager import Stager
from sandboxmount.remote.transport import MAX_READ, OnFile, OnListing, Step, Transport

log = logging.getLogger(__name__)

_STAGING_TRIES = 3
_MOST_REMOVALS = 512  # In one call.
_LOCAL_COPY_SPEEDUP = 64  # Staged bytes move within the sandbox, at least this much faster than to it.
_REFUSALS = frozenset(
    {ErrorKind.UNAUTHENTICATED, ErrorKind.RATE_LIMITED, ErrorKind.SANDBOX_STOPPED, ErrorKind.SANDBOX_NOT_FOUND}
)


class Remote:
    """The calls of `Transport`, each retried until its deadline. They raise only OSError: NoAnswer if none came."""

    def __init__(
        self, transport: Transport, connection: Connection, stager: Stager | None, root_as_given: bytes | None = None
    ) -> None:
        self.profile = transport.profile
        now = time.time_ns()
        self.facts = replace(transport.profile.facts, skew_ns=transport.translate_ns(now) - now)
        self.root_as_given = root_as_given or self.profile.root  # Its symlinks are not resolved.
        self.connection = connection
        self._transport = transport
        self._stager = stager
        self._receipts: deque[tuple[float, str]] = deque()  # When each receipt may be removed, and its name.
        self._needed_until: dict[str, float] = {}  # Those of them that must outlast the mount until then.
        self._has_changed = False
        self._unanswered: dict[str, float] = {}  # By change id: until when an unanswered attempt may be carried out.
        connection.ping = self._ping

    def time_ns(self) -> int:
        return self._transport.time_ns()

    def translate_ns(self, local_ns: int) -> int:
        return self._transport.translate_ns(local_ns)

    async def stat(self, path: bytes) -> Stat:
        return await self.connection.call(lambda: self._transport.stat(path))

    async def identify(self, path: bytes) -> Identity:
        return await self.connection.call(lambda: self._transport.identify(path))

    async def count_links(self, path: bytes) -> int:
        return await self.connection.call(lambda: self._transport.count_links(path))

    async def allowed_access(self, path: bytes) -> int:
        return await self.connection.call(lambda: self._transport.allowed_access(path))

    async def scan(
        self, directories: Sequence[bytes], budget: int, descend: bool, found: OnListing, skip: Collection[bytes] = ()
    ) -> None:
        def on_listing(path: bytes, entries: Entries) -> None:
            self.connection.heard()
            found(path, entries)

        await self.connection.call(lambda: self._transport.scan(directories, budget, descend, on_listing, skip))

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        size = min(length, max(0, expected.size - offset))
        return await self.connection.call(lambda: self._transport.read(path, offset, length, expected), size)

    async def read_after(self, path: bytes, offset: int, sha256: str) -> Chunk | None:
        size = offset + MAX_READ  # Hashing takes time too.
        return await self.connection.call(lambda: self._transport.read_after(path, offset, sha256), size)

    async def pack(self, files: Sequence[tuple[bytes, Stat]], found: OnFile) -> None:
        def on_file(path: bytes, chunk: Chunk) -> None:
            self.connection.heard()
            found(path, chunk)

        await self.connection.call(lambda: self._transport.pack(files, on_file), sum(stat.size for _, stat in files))

    async def usage(self, path: bytes) -> Usage:
        return await self.connection.call(lambda: self._transport.usage(path))

    async def count_directories(self, path: bytes, limit: int) -> int:
        return await self.connection.call(lambda: self._transport.count_directories(path, limit))

    def locked_file(self) -> LockedFile | None:
        """None if the sandbox cannot hold locks, or has not been reached yet."""
        holders = self._transport.holders
        return LockedFile(holders, self.connection) if holders else None

    def send_ahead(self, spool: Path, length: int) -> None:
        """Start uploading a spool file's first `length` bytes before their write. If they change, call `abandon`."""
        if self._stager:
            self._has_changed = True
            self._stager.send_ahead(spool, length)

    def abandon(self, spool: Path) -> None:
        """Stop uploading a spool file, and have its staged parts removed."""
        if self._stager:
            self._stager.abandon(spool)

    async def apply(
        self, changes: Sequence[tuple[Change, Path | None]], *, are_independent: bool = False
    ) -> list[Outcome]:
        """The outcomes of the first few changes, at least one. Each comes with the file that holds its bytes.

        An error or a conflict is the last, unless the changes `are_independent` of each other.

        Raises only NoAnswer, after which applying the same changes again is safe. Its `live_until` covers every
        attempt at these changes, those of earlier calls included.
        """
        self._has_changed = True
        self._unanswered = {key: until for key, until in self._unanswered.items() if until > trio.current_time()}
        try:
            outcomes = await self._stage_and_apply(changes, are_independent)
        except NoAnswer as error:
            error.live_until = self._live_until(change for change, _ in changes)
            raise
        except Exception as error:
            if not isinstance(error, OSError):
                log.exception("delivering %s failed", os.fsdecode(changes[0][0].path))
            failure = NoAnswer(errno.EIO, str(error))
            failure.live_until = self._live_until(change for change, _ in changes)
            raise failure from error
        if not outcomes[0].reached_sandbox:
            # The error is our own, so no receipt stops an earlier attempt that is still on its way.
            await trio.sleep_until(self._live_until([changes[0][0]]))
        return outcomes

    async def close(self) -> None:
        # An empty staging directory is not worth disturbing an idle sandbox for.
        if self._has_changed or (self.profile.staging and not self.connection.is_asleep):
            now = trio.current_time()
            receipts = [name for _, name in self._receipts if self._needed_until.get(name, now) <= now]
            with trio.move_on_after(self.connection.patience.seconds(Wait.TIDY)):
                try:
                    await self.connection.call(lambda: self._transport.tidy(receipts))
                except OSError:
                    return  # A later mount removes what is left.

    async def _ping(self) -> None:
        await self._transport.stat(self.profile.root)

    def _live_until(self, changes: Iterable[Change]) -> float:
        if self.connection.state in (ConnectionState.STOPPED, ConnectionState.GONE):
            return -math.inf
        ids = (key for change in changes for key in (change.id, derived_id(change.id)))
        return max(self._unanswered.get(key, -math.inf) for key in ids)

    async def _stage_and_apply(
        self, changes: Sequence[tuple[Change, Path | None]], are_independent: bool
    ) -> list[Outcome]:
        for _ in range(_STAGING_TRIES):
            steps: list[Step] = []
            try:
                for change, spool in changes:
                    steps.append((await self._prepare(change, spool))._replace(is_independent=are_independent))
            except NoAnswer:
                raise
            except OSError as error:
                if not steps:
                    return [Outcome(error.errno or errno.EIO, reached_sandbox=False)]
            try:
                return await self._rename_to_conflict_copy(steps, await self._apply(steps))
            except StagingLost:
                if steps[0].payload:
                    self.abandon(steps[0].payload.file)
        raise NoAnswer(errno.EIO, "staged bytes keep vanishing from the sandbox")

    async def _prepare(self, change: Change, spool: Path | None) -> Step:
        if change.lock and not self.profile.abilities.can_lock:
            raise os_error(errno.ENOLCK)
        if spool is None or not change.extents:
            return Step(change)
        payload = Payload(spool, change.extents)
        if self._stager is None or change.length <= self.profile.inline_limit:
            return Step(change, payload)
        return Step(change, payload, await self._stager.stage(change, payload))

    async def _apply(self, steps: list[Step]) -> list[Outcome]:
        forget = self._take_unneeded_names()
        inline = sum(step.change.length for step in steps if not step.parts)
        staged = sum(step.change.length for step in steps if step.parts)
        # The sandbox refuses a request that arrives after this, so that a caller can then be told of failure.
        expires = trio.current_time() + self.connection.allowance(inline)
        size = inline + staged // _LOCAL_COPY_SPEEDUP
        outcomes = await self.connection.call(
            lambda: self._attempt(steps, expires, forget),
            size,
            is_upload=True,
            # A caller must wait for an unanswered attempt to expire anyway, and another try may succeed meanwhile.
            retry_until=lambda: min(expires, self._live_until(step.change for step in steps)),
        )
        # A duplicate of the request may still be on its way until it expires.
        keep_until = max(expires + self.profile.deadline_error, trio.current_time()) + self.connection.timeout
        for step in steps[: len(outcomes)]:
            self._receipts.append((keep_until, step.change.id))
            if step.change.append:  # An earlier mount may have sent it too, and nothing else would stop a repeat.
                self._needed_until[step.change.id] = keep_until
            if self._stager and step.payload:
                self._stager.used(step.payload.file)
        return outcomes

    async def _attempt(self, steps: list[Step], expires: float, forget: list[str]) -> list[Outcome]:
        """Sends one request, which counts as unanswered unless it is known to have ended."""
        earlier = {step.change.id: self._unanswered.get(step.change.id, -math.inf) for step in steps}
        self._unanswered |= {key: max(until, expires + self.profile.deadline_error) for key, until in earlier.items()}
        try:
            outcomes = await self._transport.apply(steps, expires, forget)
        except (SandboxError, RequestEnded, StagingLost) as error:
            if not isinstance(error, SandboxError) or error.kind in _REFUSALS:
                self._unanswered |= earlier
            raise
        self._unanswered |= earlier
        for step, outcome in zip(steps, outcomes, strict=False):
            # Its receipt now answers any earlier attempt that arrives.
            if outcome.reached_sandbox and (until := self._unanswered.pop(step.change.id)) > trio.current_time():
                self._needed_until[step.change.id] = until
        return outcomes

    async def _rename_to_conflict_copy(self, steps: list[Step], outcomes: list[Outcome]) -> list[Outcome]:
        instead = rule.instead_of(steps[len(outcomes) - 1].change, outcomes[-1])
        if instead is None:
            return outcomes
        if len(outcomes) > 1:
            return outcomes[:-1]  # These may change the rename's base, so the caller sends it again after them.
        [second] = await self._apply([Step(instead)])
        return outcomes if second.error else [replace(second, conflict=True)]

    def _take_unneeded_names(self) -> list[str]:
        names: list[str] = []
        while self._stager and self._stager.unused_parts and len(names) < _MOST_REMOVALS:
            names.append(self._stager.unused_parts.pop())
        while self._receipts and self._receipts[0][0] < trio.current_time() and len(names) < _MOST_REMOVALS:
            names.append(self._receipts.popleft()[1])
            self._needed_until.pop(names[-1], None)
        return names
