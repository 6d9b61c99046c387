"""The filesystem of one sandbox, as the daemon sees it."""

import errno
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import trio

from sandboxmount.remote import ConnectionState, Remote, Watches, background, os_error
from sandboxmount.vfs.cache import Cache, migrate
from sandboxmount.vfs.events import InodeEvents
from sandboxmount.vfs.feed import InodeFollower, SubtreeFollower
from sandboxmount.vfs.outbox import WRITE_BACK_ADVICE, Journal, KeptCopy
from sandboxmount.vfs.parts import Parts
from sandboxmount.vfs.requests import Requests
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.store import Store

_CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Status:
    link: str
    link_reason: str | None
    down_since: datetime | None
    remote: str
    limits: tuple[str, ...]
    freshness: Literal["live", "ttl", "asleep", "offline"]
    unsent_changes: int
    unsent_bytes: int
    is_queue_full: bool
    parked: int
    conflicts: tuple[KeptCopy, ...]
    replaced: tuple[KeptCopy, ...]
    advice: tuple[str, ...]
    cache_bytes: int
    cache_limit: int
    inodes: int  # How many the tree holds, by which tests find a leak.
    is_reconnecting: bool = False  # The link has failed, and is not yet taken to be down.


class SandboxFilesystem(Requests):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.root = parts.remote.profile.root
        self.pinner, self.readers, self.sources = parts.pinner, parts.readers, parts.sources

    def status(self) -> Status:
        connection, profile = self._parts.remote.connection, self._parts.remote.profile
        outbox, drafts = self._parts.outbox.summary(), self._parts.pending.draft_lengths()
        when_awake: Literal["live", "ttl"] = "live" if self._parts.watches.is_live else "ttl"
        return Status(
            link=connection.state.value,
            link_reason=connection.reason,
            down_since=connection.down_since,
            remote=profile.name,
            limits=profile.limits,
            freshness="offline" if connection.is_offline else "asleep" if connection.is_asleep else when_awake,
            unsent_changes=outbox.queued_changes + len(drafts),
            unsent_bytes=outbox.queued_bytes + sum(drafts),
            is_queue_full=outbox.is_full,
            parked=outbox.parked,
            conflicts=tuple(kept for kept in outbox.copies if kept.is_conflict),
            replaced=tuple(kept for kept in outbox.copies if not kept.is_conflict),
            advice=(WRITE_BACK_ADVICE,) if outbox.would_gain_from_write_back else (),
            cache_bytes=self._parts.store.size,
            cache_limit=self._parts.store.limit,
            inodes=len(self._parts.tree),
            is_reconnecting=connection.is_reconnecting,
        )

    async def check_copies(self) -> None:
        """Take out of `status` the copies that the sandbox no longer has."""
        for path in await self.removed_among([kept.copy for kept in self._parts.outbox.summary().copies]):
            self._parts.outbox.forget_copy(path)

    async def removed_among(self, sandbox_paths: list[bytes]) -> list[bytes]:
        """Those that are known to be gone. This wakes nothing, is no use of the mount, and never waits long."""
        removed: list[bytes] = []

        async def check(path: bytes) -> None:
            with suppress(OSError):
                if not await self._parts.cache.names.exists(path):
                    removed.append(path)

        if not self._parts.remote.connection.is_asleep:
            with trio.move_on_after(_CHECK_SECONDS):
                async with trio.open_nursery() as nursery:
                    for path in sandbox_paths:
                        nursery.start_soon(check, path)
        return removed

    def measure_cache(self) -> None:
        """Bring the cache's size in `status` up to date with what other mounts and commands have done."""
        self._parts.store.measure()

    def time_ns(self) -> int:
        """Now, on the clock that files' times are on."""
        return self._parts.tree.times.now_ns()

    def journal_open_files(self) -> None:
        """Put what has been written to open files in the journal, without waiting for the sandbox."""
        self._parts.pending.drafts.submit_below(self._parts.tree.root)

    async def sync(self) -> None:
        """Wait until all that has been changed so far is delivered or parked, and each lock given up is free."""
        await self.readers.removals.settle()
        await self._parts.pending.writes.sync(self._parts.tree.root)
        await self._parts.locks.wait_released()
        await self._parts.tree.kernel.wait_until_told()

    def refresh(self, path: bytes) -> None:
        """Stop believing what is cached at and below this path in the sandbox."""
        self._parts.staleness.tree_unknown(path)

    async def wait_until_shown(self) -> None:
        """Return when the kernel no longer answers from anything that the cache has stopped believing."""
        await self._parts.kept_names.wait_until_current()

    def doubt_contents(self, path: bytes) -> None:
        """Fetch the bytes of files at and below this path again, even if their versions are the same."""
        self._parts.staleness.contents_unknown(path)

    def on_unseen_use(self, listener: Callable[[], None]) -> None:
        """It is called when a directory changes in which the kernel may have answered programs by itself."""
        self._parts.leases.on_unseen_use = listener

    def follow_inodes(self) -> AbstractContextManager[InodeEvents]:
        return self._parts.staleness.following(InodeFollower(self.sources))

    async def follow_subtree(self, top: bytes) -> AbstractContextManager[SubtreeFollower]:
        """Raises OSError if the sandbox has no directory at this path that can be followed."""
        self.note_use()
        self._parts.cache.exclusion.require_followable(top)
        await self._parts.outbox.wait(
            [each for each in self._parts.outbox.queued_below(top) if top in each.change.paths]
        )
        await self._parts.cache.names.listing(top)
        return self._parts.staleness.following(SubtreeFollower(self.sources, top))

    def retry_parked(self, numbers: Iterable[int]) -> None:
        self._parts.pending.changes.retry(numbers)
        self._parts.leases.on_tree_expired(self.root)  # A look at their paths must now wait for them.

    def discard_parked(self, numbers: Iterable[int]) -> None:
        self._parts.pending.changes.discard(numbers)

    async def wait_gone(self) -> None:
        """Return when the sandbox has been deleted."""
        connection = self._parts.remote.connection
        await connection.until(lambda: connection.state is ConnectionState.GONE)

    def check_invariants(self) -> None:
        """For tests. Raises AssertionError if the tree, the pending changes and the journal disagree."""
        self._parts.tree.check_invariants({*self._file_handles.values(), *self._releasing})
        self._parts.pending.check_invariants()


@asynccontextmanager
async def open_filesystem(
    remote: Remote, watches: Watches, settings: Settings, journal: Journal | None, store: Store
) -> AsyncIterator[SandboxFilesystem]:
    """What the journal holds is delivered in the background. Leaving delivers nothing more, so `sync` first."""
    is_offline = remote.connection.is_offline
    known = store.record.root if store.record and is_offline else remote.profile.root_stat
    root = known or await remote.stat(remote.profile.root)
    if not root.is_directory:
        raise os_error(errno.ENOTDIR)
    migrate(store)
    store.remember(remote.facts, root)
    async with background() as nursery:
        cache = Cache(remote, watches, store, nursery, settings)
        parts = Parts(remote, watches, cache, store, journal, root, settings)
        fs = SandboxFilesystem(parts)
        nursery.start_soon(parts.run)
        if fs.root != b"/":
            watches.want(fs.root)
        yield fs
