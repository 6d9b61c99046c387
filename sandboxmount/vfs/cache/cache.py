"""The interface of the cache."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from sandboxmount.remote import (
    RENAME_EXCHANGE,
    Change,
    Entries,
    NoAnswer,
    Op,
    Outcome,
    Remote,
    Stat,
    Usage,
    Watches,
    paths,
)
from sandboxmount.vfs.cache.contents import Contents, RemoteFile
from sandboxmount.vfs.cache.disk_usage import DiskUsage
from sandboxmount.vfs.cache.downloads import Downloaded, Downloads
from sandboxmount.vfs.cache.exclusion import Exclusion
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.growing_files import GrowingFiles
from sandboxmount.vfs.cache.lister import CachedStat, Lister
from sandboxmount.vfs.cache.listing import Listing, ListingState
from sandboxmount.vfs.cache.listings import Listings
from sandboxmount.vfs.cache.prefetch_files import FilePrefetcher
from sandboxmount.vfs.cache.prefetch_listings import ListingPrefetcher
from sandboxmount.vfs.cache.refetcher import Refetcher
from sandboxmount.vfs.cache.root import RootStat
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.store import Key, Store


class HeldListing(NamedTuple):
    entries: Entries
    expires: float  # When the first of them is no longer believed.
    used_at: float


class Cache:
    """All paths are absolute, in the sandbox. A method that is not async never makes its caller wait for it."""

    def __init__(
        self, remote: Remote, watches: Watches, store: Store, nursery: trio.Nursery, settings: Settings
    ) -> None:
        self.freshness = freshness = Freshness(settings.ttl, watches.covers, counts_links=remote.profile.is_exact)
        self.exclusion = exclusion = Exclusion(remote.profile.root, settings.local_names)
        self._remote = remote
        self._listings = listings = Listings(freshness, store.listings)
        self._store = store
        self._contents = contents = Contents(store, remote, freshness, nursery)
        walks = ListingPrefetcher(listings, freshness, exclusion)
        self._lister = Lister(remote, listings, freshness, exclusion, walks, watches.want, nursery)
        self._root_stat = RootStat(remote.profile.root, self._lister, freshness, nursery)
        self._downloads = Downloads(remote, contents, listings, GrowingFiles(freshness.grace), nursery)
        self._file_prefetcher = FilePrefetcher(remote, listings, walks, contents, nursery)
        self._disk_usage = DiskUsage(remote, walks)
        self._refetcher = Refetcher(remote, self._lister, contents, freshness, nursery)
        nursery.start_soon(self._refetcher.run)
        nursery.start_soon(self._lister.renew_ahead, remote.profile.root)

    # Names and stats.

    async def entry(self, directory: bytes, name: bytes) -> CachedStat:
        """A missing name is no error. An error is about the directory, or the connection."""
        return await self._lister.entry(directory, name)

    async def entry_from_sandbox(self, path: bytes) -> CachedStat:
        """As `entry`, but it always asks. A symlink's stat then has its target."""
        return await self._lister.stat_alone(*paths.split(path))

    async def exists(self, path: bytes) -> bool:
        try:
            return (await self._lister.entry(*paths.split(path), may_scan=False)).stat is not None
        except NotADirectoryError:
            return False

    async def root_entry(self) -> CachedStat | None:
        return await self._root_stat.entry()

    async def listing(self, path: bytes) -> Listing:
        return await self._lister.listing(path)

    async def renew(self, directories: Iterable[bytes]) -> dict[bytes, OSError | None]:
        """Bring listings up to date in one request. That is not use, so it starts no prefetch and raises only NoAnswer.

        Returns those that are done, each with its error if it has one. All but the first may be left for another call.
        """
        return await self._lister.renew(directories)

    def held_listing(self, path: bytes) -> HeldListing | None:
        """Fresh or not. None if there is no complete one."""
        listing = self._listings.get(path)
        if listing is None or listing.state is not ListingState.COMPLETE:
            return None
        marks = (mark.effective for mark in listing.stale.values())
        expires = min(self.freshness.expiry_of_names(path, listing), min(marks, default=math.inf))
        return HeldListing(listing.entries, expires, listing.used_at)

    def gets_hints(self, directory: bytes) -> bool:
        """Whether a watch of the provider's covers the directory."""
        return self.freshness.is_watched(directory)

    def entries_of(self, path: bytes, since: float) -> Callable[[bytes], CachedStat] | None:
        """Answers for names in the directory from a complete listing, fresh or not, that is no older than `since`."""
        listing = self._listings.get(path)
        if listing is None or listing.state is not ListingState.COMPLETE or listing.asked < since:
            return None
        return partial(self._lister.entry_in, listing, self.freshness.listing_expiry(path, listing))

    def entries_of_dropped(self, listing: Listing) -> Callable[[bytes], CachedStat]:
        """Likewise from a listing that the caller has kept, and that nothing keeps up to date."""
        return partial(self._lister.entry_in, listing, -math.inf)

    async def disk_usage(self) -> Usage:
        return await self._disk_usage.usage()

    # With no link.

    @property
    def works_offline(self) -> bool:
        return self._remote.connection.works_offline

    @property
    def is_offline(self) -> bool:
        return self._remote.connection.is_offline

    def last_seen_listing(self, path: bytes) -> Listing | None:
        listing = self._listings.last_seen(path)
        return listing if listing and listing.state is ListingState.COMPLETE else None

    def last_seen_entry(self, directory: bytes, name: bytes) -> CachedStat | None:
        """None if it is not known whether anything has the name."""
        listing = self._listings.last_seen(directory)
        if listing is None or not (listing.state is ListingState.COMPLETE or name in listing.updated):
            return None
        cached = self._lister.entry_in(listing, -math.inf, name)
        return cached._replace(expires=self.freshness.stale_from(grace=True))

    def offline_error(self) -> NoAnswer:
        return self._remote.connection.error()

    # Contents.

    def has_range(self, file: RemoteFile, start: int, stop: int) -> bool:
        return self._contents.has_range(file, start, stop)

    def is_final(self, file: RemoteFile) -> bool:
        """Whether its start is cached, and its name says that the rest will fit that."""
        return self._contents.is_final(file)

    def cached_up_to(self, file: RemoteFile, start: int, stop: int) -> int:
        return self._contents.cached_up_to(file, start, stop)

    def cached_bytes(self, file: RemoteFile, start: int, stop: int) -> bytes:
        """As much of the range's beginning as is cached."""
        return self._contents.read(file, start, stop)

    async def read(self, file: RemoteFile, start: int, stop: int, opened_at: float = math.inf) -> Downloaded:
        """At least the range's beginning, from whatever file the sandbox has at the path by now.

        With `opened_at`, the reader is going through the file, which was last opened or changed here then.
        """
        return await self._downloads.read(file, start, stop, opened_at)

    async def fetch_again(self, file: RemoteFile) -> bool:
        """Replace a small file's cached bytes. False if they stay, as when the sandbox has another version."""
        return await self._downloads.fetch_whole(file)

    async def read_uncached(self, file: RemoteFile, offset: int, length: int) -> bytes:
        return (await self._remote.read(file.path, offset, length, file.stat)).data

    def read_ahead(self, file: RemoteFile, position: int, sequential_bytes: int, opened_at: float = math.inf) -> None:
        self._downloads.read_ahead(file, position, sequential_bytes, opened_at)

    def note_small_open(self, file: RemoteFile) -> None:
        self._file_prefetcher.note_open(file.path)
        self._refetcher.note_small_open(file)

    async def prefetch_around(self, file: RemoteFile) -> None:
        """If files nearby were opened lately, fetch this small one with its neighbours. It may stay uncached."""
        await self._file_prefetcher.fetch_with_neighbours(file)

    async def fetch_pack(self, files: list[RemoteFile]) -> None:
        """Small files, in one request. Any of them may stay uncached."""
        await self._file_prefetcher.fetch(files)

    def share_contents(self, file: RemoteFile, links: Iterable[bytes]) -> None:
        self._contents.share(file, links)

    def content_key(self, file: RemoteFile) -> Key:
        return self._contents.key(file)

    def contents_expiry(self, file: RemoteFile) -> float:
        """From then on, the file may have changed although its version has not."""
        return self._contents.expiry(file)

    def distrust_contents(self, file: RemoteFile) -> None:
        self._contents.distrust(file)

    # The local disk.

    @property
    def limit(self) -> int:
        return self._store.limit

    def save(self) -> None:
        self._store.save()

    def nameless_file(self) -> int:
        return self._store.nameless_file()

    def release_disk(self, device: int) -> bool:
        """Evict some contents from that disk. False if there were none."""
        return self._store.release_disk(device)

    # News of changes. With `grace`, what is held is believed for a moment more.

    def mark_stale(self, path: bytes, *, grace: bool = False) -> None:
        """The entry at the path may have changed."""
        self._listings.mark_stale(path, grace=grace)

    def expire_listings(self, top: bytes, *, grace: bool = False) -> None:
        self._listings.expire_tree(top, grace=grace)

    def on_watch_started(self, top: bytes) -> None:
        self._listings.expire_tree(top, grace=True)
        self._refetcher.on_watch_started()

    def drop_listings(self, top: bytes) -> None:
        """The path may lead to another directory now, so the listings below it are no guide even for prefetch."""
        self._listings.drop_tree(top)

    def mark_contents_stale(self, top: bytes, *, subtree: bool) -> None:
        self._contents.mark_stale(top, subtree=subtree)

    def doubt_contents(self, top: bytes) -> None:
        self._contents.doubt(top)

    def expire_unsettled(self, top: bytes) -> None:
        """Bytes that may have changed with no new version are fetched again at their next use."""
        self._contents.expire_unsettled(top)

    def take_stat(self, path: bytes, stat: Stat | None, asked: float) -> None:
        self._listings.record_seen(path, stat, asked)

    def expire_around(self, gone: bytes) -> None:
        self._listings.expire_around(gone)

    def refetch_if_used(self, path: bytes, *, is_ours: bool) -> None:
        """For a path that an event has named."""
        self._refetcher.on_event(path, is_ours=is_ours)

    def did_we_just_change(self, path: bytes) -> bool:
        return self._listings.did_we_just_change(path)

    def apply(self, change: Change, outcome: Outcome, spool: Path | None) -> None:
        """Take in a change that the sandbox has acknowledged, so that its result need not be fetched."""
        _apply_to_listings(self._listings, change, outcome)
        self._contents.apply(change, outcome, spool)
        for path in change.paths:
            self._refetcher.note_our_change(paths.parent(path))
        if change.op is Op.MKDIR:
            self._refetcher.note_our_change(change.path)
        elif change.op is Op.RMDIR:
            self._refetcher.note_removed(change.path)


def _apply_to_listings(listings: Listings, change: Change, outcome: Outcome) -> None:
    path, stat = change.destination or change.path, outcome.stat
    if outcome.conflict and change.conflict_path:
        listings.mark_stale(path)
        path = change.conflict_path
    is_exchange = change.op is Op.RENAME and bool(change.flags & RENAME_EXCHANGE)
    displaced = listings.last_seen_stat(path) if is_exchange else None
    listings.record_our_change(path, stat)
    if outcome.kept_replaced and change.replaced_path:
        listings.mark_stale(change.replaced_path)
    if stat is None and change.op not in (Op.UNLINK, Op.RMDIR):
        listings.mark_stale(path)
    if change.op is Op.LINK:
        listings.record_our_change(change.path, stat)
    elif is_exchange:
        if displaced:
            listings.record_our_change(change.path, displaced)
        listings.mark_stale(change.path)  # The name stays listed, for whoever is reading its directory.
    elif change.op is Op.RENAME:
        listings.record_our_change(change.path, None)
        if stat and not stat.is_directory and stat.links > 1:
            listings.mark_stale(change.path)  # Renaming one link of a file onto another leaves both.
    if change.op is Op.MKDIR and outcome.applied_on_base:
        listings.record_our_new_directory(path)
    elif change.op in (Op.RENAME, Op.RMDIR):
        for each in change.paths:
            listings.drop_tree(each)
        if change.op is Op.RENAME and (is_exchange or stat is None or stat.is_directory):
            listings.record_our_directory_move(change.path, path, exchange=is_exchange)
    parents = dict(outcome.directories)
    for parent in {paths.parent(each) for each in change.paths}:
        if parent in parents and listings.may_hold_later(parent, parents[parent]):
            listings.mark_stale(parent)  # Replies about one directory can arrive in any order.
        elif parent in parents:
            listings.record_our_change(parent, parents[parent])
        elif change.create or change.op not in (Op.WRITE, Op.SETATTR):
            listings.mark_stale(parent, grace=True)
