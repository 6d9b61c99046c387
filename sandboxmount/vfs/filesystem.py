"""The parts of the filesystem, put together."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import trio

from sandboxmount import kit
from sandboxmount.remote import Connection, ConnectionState, Remote, Stat, Watches, background, connect, os_error, paths
from sandboxmount.vfs.access import Access
from sandboxmount.vfs.attributes import AttributeSetter
from sandboxmount.vfs.backlog import Backlog
from sandboxmount.vfs.content_cache import ContentCache
from sandboxmount.vfs.disk import Disk
from sandboxmount.vfs.drafts import Drafts
from sandboxmount.vfs.events import Events
from sandboxmount.vfs.fetches import Fetches
from sandboxmount.vfs.files import Files
from sandboxmount.vfs.journal import Journal
from sandboxmount.vfs.ledger import Ledger
from sandboxmount.vfs.listing_cache import ListingCache
from sandboxmount.vfs.metadata import Metadata
from sandboxmount.vfs.namespace import Namespace
from sandboxmount.vfs.node import Node
from sandboxmount.vfs.nodes import Nodes
from sandboxmount.vfs.packs import Packs
from sandboxmount.vfs.reader import Reader
from sandboxmount.vfs.readings import Readings
from sandboxmount.vfs.retries import Retries
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.view import View
from sandboxmount.vfs.walks import Walks


@dataclass(frozen=True)
class Status:
    link: str
    remote: str
    limits: tuple[str, ...]
    freshness: Literal["live", "ttl", "asleep"]
    unsent_changes: int
    unsent_bytes: int
    parked: int
    conflicts: tuple[bytes, ...]
    cache_bytes: int
    cache_limit: int


class Filesystem:
    """Every call raises OSError and nothing else."""

    def __init__(
        self,
        sandbox: kit.Sandbox,
        remote: Remote,
        root_stat: Stat,
        settings: Settings,
        backlog: Backlog,
        contents: ContentCache,
        nursery: trio.Nursery,
    ) -> None:
        profile = remote.profile
        self.root = profile.root
        self.settings = settings
        self.touch = remote.connection.note_use
        self._remote = remote
        self._contents = contents
        self._mishaps_told = 0

        self.nodes = nodes = Nodes(profile.root, root_stat, profile.is_exact)
        self._watches = watches = Watches(sandbox, remote)
        access = Access(profile.user, settings)
        listings = ListingCache(settings.ttl, watches.covers)
        walks = Walks(listings)
        metadata = Metadata(remote, listings, walks, watches.want, nursery)
        self.ledger = ledger = Ledger(remote, backlog, nodes, listings, contents, settings)
        readings = Readings()
        self.view = view = View(nodes, listings, metadata, readings, ledger, access, settings)
        fetches = Fetches(remote, nodes, view, listings, contents, settings.ttl, nursery)
        packs = Packs(remote, nodes, listings, walks, contents, fetches, nursery)
        reader = Reader(remote, view, listings, contents, fetches, packs, readings)
        self._drafts = drafts = Drafts(remote, nodes, contents, reader, ledger)
        self.namespace = Namespace(profile, nodes, view, reader, drafts, ledger, access)
        self.files = Files(nodes, view, self.namespace, reader, readings, drafts, ledger, access)
        self.attributes = AttributeSetter(view, drafts, ledger, access)
        self.retries = Retries()
        self.disk = Disk(remote, walks)
        self._events = Events(nodes, listings, profile.is_exact)

        nursery.start_soon(ledger.outbox.run)
        nursery.start_soon(metadata.renew_ahead, self.root)
        nursery.start_soon(watches.run, self._events)
        if self.root != b"/":
            watches.want(self.root)

    def status(self) -> Status:
        link, outbox = self._remote.connection, self.ledger.outbox
        drafts = [node.draft for node in self._drafts.dirty if node.draft and node.names]
        drafted = sum(end - start for draft in drafts for start, end in draft.layer.extents)
        return Status(
            link=link.state.value,
            remote=self._remote.profile.name,
            limits=self._remote.profile.limits,
            freshness="asleep" if link.is_asleep else "live" if self._watches.is_live else "ttl",
            unsent_changes=len(outbox.backlog.queue) + len(drafts),
            unsent_bytes=outbox.backlog.queued_bytes + drafted,
            parked=len(outbox.backlog.parked),
            conflicts=tuple(outbox.conflicts),
            cache_bytes=self._contents.size,
            cache_limit=self._contents.limit,
        )

    def enqueue_dirty(self) -> None:
        self._drafts.seal_below(self.nodes.root)

    async def sync(self, top: Node | None = None) -> bool:
        """Wait until all changes so far, or all below `top`, is delivered or parked. True if all went well."""
        top = top or self.nodes.root
        await self.ledger.steady(*self._drafts.dirty)
        self._drafts.seal_below(top)
        path, queue = top.path, self.ledger.outbox.backlog.queue.values()
        tickets = [t for t in queue if any(paths.within(p, path) for p in t.record.change.paths)]
        await self.ledger.outbox.wait(tickets)
        return not any(ticket.error and not ticket.waited for ticket in tickets)

    async def sync_directory(self, directory: Node) -> None:
        """On the root, which is what `sync MOUNTPOINT` asks, this also tells of any mishap since it last did."""
        is_well = await self.sync(directory)
        if directory is self.nodes.root:
            told, self._mishaps_told = self._mishaps_told, self.ledger.outbox.mishaps
            is_well = told == self._mishaps_told
        if not is_well:
            raise os_error(errno.EIO)

    def refresh(self, path: bytes) -> None:
        self._events.refresh(path)

    async def wait_gone(self) -> None:
        link = self._remote.connection
        await link.until(lambda: link.state is ConnectionState.GONE)


@asynccontextmanager
async def open_filesystem(
    sandbox: kit.Sandbox, root: bytes, settings: Settings, journal: Journal | None, cache_directory: Path
) -> AsyncIterator[Filesystem]:
    """What the journal holds is delivered in the background. Leaving delivers nothing more: `sync` first."""
    link = Connection(sandbox, timeout=settings.timeout, idle=settings.idle, start=settings.start)
    backlog, contents = Backlog(journal), ContentCache(cache_directory, settings.cache_size)
    owner = journal.id if journal else None
    try:
        async with connect(sandbox, root, link, owner=owner, force_direct=settings.direct) as remote:
            root_stat = await remote.stat(remote.profile.root)
            if not root_stat.is_directory:
                raise os_error(errno.ENOTDIR)
            async with background() as nursery:
                yield Filesystem(sandbox, remote, root_stat, settings, backlog, contents, nursery)
    finally:
        contents.clear()
