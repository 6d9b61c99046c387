"""The parts of the cache, and what a delivered change does to them."""

from pathlib import Path

import trio

from sandboxmount.remote import (
    RENAME_EXCHANGE,
    Change,
    Op,
    Outcome,
    Remote,
    Watches,
    paths,
)
from sandboxmount.vfs.cache.appends import Appends
from sandboxmount.vfs.cache.contents import Contents, RemoteFile
from sandboxmount.vfs.cache.disk_usage import DiskUsage
from sandboxmount.vfs.cache.downloads import Downloads
from sandboxmount.vfs.cache.exclusion import Exclusion
from sandboxmount.vfs.cache.freshness import Freshness
from sandboxmount.vfs.cache.growing_files import GrowingFiles
from sandboxmount.vfs.cache.lister import Lister
from sandboxmount.vfs.cache.listings import Listings
from sandboxmount.vfs.cache.prefetch_files import FilePrefetcher
from sandboxmount.vfs.cache.prefetch_listings import ListingPrefetcher
from sandboxmount.vfs.cache.refetcher import Refetcher
from sandboxmount.vfs.cache.root import RootStat
from sandboxmount.vfs.settings import Settings
from sandboxmount.vfs.store import Store


class Cache:
    """Its parts. All paths are absolute, in the sandbox. A method that is not async never waits for the sandbox."""

    def __init__(
        self, remote: Remote, watches: Watches, store: Store, nursery: trio.Nursery, settings: Settings
    ) -> None:
        self.freshness = freshness = Freshness(
            settings.ttl, watches, counts_links=remote.profile.abilities.counts_links
        )
        self.exclusion = exclusion = Exclusion(remote.profile.root, settings.local_names)
        self.connection = remote.connection
        self.store = store
        self.listings = listings = Listings(freshness, store.listings)
        self.contents = contents = Contents(store, remote, freshness, nursery)
        self.walks = walks = ListingPrefetcher(listings, freshness, exclusion)
        self.names = Lister(remote, listings, freshness, exclusion, walks, watches, nursery)
        self.root = RootStat(remote.profile.root, self.names, listings, freshness, nursery)
        self.downloads = Downloads(remote, contents, listings, GrowingFiles(freshness.grace), nursery)
        self.appends = Appends(remote, contents, listings, store)
        self.prefetcher = FilePrefetcher(remote, listings, walks, contents, nursery)
        self.disk_usage = DiskUsage(remote, walks)
        self.refetcher = Refetcher(remote, self.names, contents, nursery)

    def last_seen_bytes(self, file: RemoteFile, start: int, stop: int) -> bytes:
        """What may stand in for a download that got no answer. Going offline makes more of the cache usable."""
        return self.contents.read(file, start, stop) if self.connection.is_offline else b""

    def apply(self, change: Change, outcome: Outcome, spool: Path | None) -> None:
        """Take in a change that the sandbox has acknowledged, so that its result need not be fetched."""
        _apply_to_listings(self.listings, change, outcome)
        self.contents.apply(change, outcome, spool)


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
        if displaced and not (stat and displaced.identity == stat.identity):  # A listing may show the result already.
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
