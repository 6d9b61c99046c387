"""Compares the followed directories with their snapshots, and reports the differences."""

import errno
import math
import os
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import cachetools
import trio

from sandboxmount.remote import ConnectionState, Entries, NoAnswer, Remote, paths
from sandboxmount.vfs.cache import Cache
from sandboxmount.vfs.calls import Lookup
from sandboxmount.vfs.events import FileEvent
from sandboxmount.vfs.feed.differences import Difference, differences, events_of
from sandboxmount.vfs.feed.refresher import Refresher
from sandboxmount.vfs.feed.snapshots import MOST_ENTRIES, Snapshots
from sandboxmount.vfs.outbox import Outbox
from sandboxmount.vfs.pending import Pending
from sandboxmount.vfs.staleness import Staleness
from sandboxmount.vfs.tree import Tree

_MOST_EVENTS = 512  # In one round.
_QUICK_ROUND = 0.25  # A longer one is followed by a rest, so that a storm leaves the link and the loop half free.
_LONGEST_REST = 1.0
_SHORTEST_POLL = 1.0  # Between two listings of one directory with no hint.
_MISSING_SECONDS = 10.0
_UNLISTABLE_SECONDS = 60.0
_SHOWING_SECONDS = 1.5
_REPEAT_GAP_SECONDS = 300.0
_WHAT_IS_MISSED = "what is changed and changed back meanwhile is not reported"


class Sources(NamedTuple):
    remote: Remote
    cache: Cache
    tree: Tree
    outbox: Outbox
    pending: Pending
    lookup: Lookup
    staleness: Staleness


class Follower(Refresher):
    """A directory is listed soon after a hint, and is polled whenever the cache stops believing its listing.

    That one rule covers a watch that died in silence, a directory that no watch reaches, and the end of an outage.
    """

    _pause_seconds = 0.5
    _renames_directories: bool

    def __init__(self, sources: Sources) -> None:
        remote, cache, self._tree, self._outbox, self._pending, self._lookup, self._staleness = sources
        super().__init__(remote, cache)
        self._snapshots = Snapshots()
        self._rest_until = -math.inf
        self._is_cut_off = False
        self._gaps: list[str] = []
        self._recent_gaps = cachetools.TTLCache[str, None](16, _REPEAT_GAP_SECONDS, trio.current_time)

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        self.list_soon(paths.parent(path))
        if is_about_name:
            self.on_expired(path)

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None:
        for directory in (directories := self._snapshots.below(top)):
            self.list_at(directory, -math.inf)
        if directories and lost_hints:
            self._note_gap(f"the provider lost some events, so listings are compared: {_WHAT_IS_MISSED}")

    def take_gaps(self) -> list[str]:
        """Why something may have been missed since this was last asked, in sentences for the user."""
        gaps, self._gaps = self._gaps, []
        return gaps

    async def wait_for_sandbox(self) -> None:
        """Return when it answers. This wakes neither it nor a sleeping mount."""
        connection = self._remote.connection
        while True:
            await connection.until(lambda: connection.state is ConnectionState.UP and not connection.is_asleep)
            try:
                await self._remote.stat(self._remote.profile.root)
            except NoAnswer:
                await trio.sleep(_LONGEST_REST)
            except OSError:
                return
            else:
                return

    def _on_first_listing(self, directory: bytes, entries: Entries) -> None:
        self._snapshots.put(directory, entries)

    def _follow(self, directory: bytes, entries: Entries | None) -> None:
        """Changes are reported from `entries` on, or else from the directory's first listing."""
        if not (paths.is_pseudo(directory) or self._cache.exclusion.covers(directory)):
            self._snapshots.put(directory, entries if self._snapshots.has_room(directory, len(entries or ())) else None)
            self.list_soon(directory)

    def _list_moved(self, top: bytes) -> None:
        """At its new path, a directory may be watched only once it has been listed."""
        for directory in self._snapshots.below(top):
            self.list_soon(directory)

    def _poll_in(self, seconds: float, directory: bytes) -> None:
        self.list_at(directory, trio.current_time() + seconds)

    async def _round(self) -> list[FileEvent]:
        """Wait until some directories are due, and compare them."""
        connection = self._remote.connection
        if self._is_cut_off:
            await self.wait_for_sandbox()
            self._is_cut_off = False
        await trio.sleep_until(self._rest_until)
        due = await self.until_due()
        started = trio.current_time()
        if connection.is_asleep:
            return self._cut_off("the mount has gone to sleep, and its next use brings the changes")
        try:
            found = await self.relist(due)
        except NoAnswer as error:
            return self._cut_off(f"{error.strerror}, so its changes come when it is back")
        listings = {path: self._entries(path, each) for path, each in found.items() if self._needs(path)}
        events = self._compare({path: entries for path, entries in listings.items() if entries is not None})
        self._rest_until = trio.current_time() + min(trio.current_time() - started - _QUICK_ROUND, _LONGEST_REST)
        if events:
            connection.note_use()
            await self._show(events)
        return events

    def _needs(self, directory: bytes) -> bool:
        return directory in self._snapshots

    def _cut_off(self, reason: str) -> list[FileEvent]:
        self._is_cut_off, self._rest_until = True, trio.current_time() + _LONGEST_REST
        self._note_gap(f"{reason}: {_WHAT_IS_MISSED}")
        return []

    def _entries(self, directory: bytes, found: Entries | OSError) -> Entries | None:
        """What to compare the directory's snapshot with, if anything. This also sets its next poll."""
        self._poll_in(_SHORTEST_POLL, directory)
        if not isinstance(found, OSError):
            if held := self._cache.listings.held(directory):
                self._poll_in(max(held.expires - trio.current_time(), _SHORTEST_POLL), directory)
            return found
        if found.errno in (errno.ENOENT, errno.ENOTDIR):
            if not self._snapshots.stat(directory):
                self._poll_in(_MISSING_SECONDS, directory)
                self._note_gap(f"{os.fsdecode(directory)} has been removed or renamed", key="missing")
                return {}
            # Its parent's listing tells whether it was removed or renamed.
            self._staleness.entry_unknown(directory)
            self.list_soon(paths.parent(directory), first=True)
        elif found.errno != errno.EAGAIN:
            self._poll_in(_UNLISTABLE_SECONDS, directory)
            self._note_gap(f"changes in {os.fsdecode(directory)} are missed: {found.strerror}", key="unlistable")
        return None

    def _compare(self, listings: dict[bytes, Entries]) -> list[FileEvent]:
        unsent = {path for queued in self._outbox.queued_below(b"/") for path in queued.change.paths}
        found: dict[bytes, list[Difference]] = {}
        for directory, entries in listings.items():
            snapshot = self._snapshots.entries(directory)
            if not unsent.isdisjoint([directory, *paths.ancestors(directory)]):
                self._poll_in(_SHORTEST_POLL, directory)
            elif not self._snapshots.has_room(directory, len(entries)):
                self._poll_in(_UNLISTABLE_SECONDS, directory)
                where = f"changes in {os.fsdecode(directory)} and perhaps elsewhere are missed"
                self._note_gap(f"{where}: only {MOST_ENTRIES:,} files can be followed", key="too many")
            elif snapshot is None:
                self._on_first_listing(directory, entries)
            elif changed := self._shown_only(differences(directory, snapshot, entries), unsent):
                found[directory] = changed
        # Taking one from each directory in turn keeps a storm in one from holding up the others.
        in_turn = list(filter(None, chain.from_iterable(zip_longest(*found.values()))))
        all_events = events_of(in_turn, self._snapshots, renames_directories=self._renames_directories)
        events = list(islice(all_events, _MOST_EVENTS))
        for directory in found if len(events) == _MOST_EVENTS else ():
            self.list_soon(directory)
        if events and not all(map(self._cache.freshness.is_watched, found)):
            self._note_gap(f"the provider does not watch every directory, so some are polled: {_WHAT_IS_MISSED}")
        return events

    def _shown_only(self, found: list[Difference], unsent: set[bytes]) -> list[Difference]:
        """Leave out the names that `--local` hides, and put off those at which the mount shows our own changes."""
        shown = []
        for each in found:
            inode = self._tree.find(each.path)
            if each.path in unsent or (inode and inode.has_pending):
                self._poll_in(_SHORTEST_POLL, paths.parent(each.path))
            elif not self._cache.exclusion.covers(each.path):
                shown.append(each)
        return shown

    async def _show(self, events: list[FileEvent]) -> None:
        """The cache has the changes already. The tree and the kernel must have them too before anyone is told."""
        changed = [path for event in events for path in (event.old_path, event.path) if path]
        inodes = list(filter(None, map(self._tree.find, changed)))
        with trio.move_on_after(_SHOWING_SECONDS):
            for inode in inodes:
                with suppress(OSError):
                    await self._lookup.refresh(inode, by_name=True)
        for inode in inodes:
            self._staleness.attributes_changed(inode)

    def _note_gap(self, text: str, key: str = "") -> None:
        if (key or text) not in self._recent_gaps and text not in self._gaps:
            self._recent_gaps[key or text] = None
            self._gaps.append(text)
