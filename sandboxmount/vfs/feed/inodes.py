"""Follows the inodes that local programs watch."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import cachetools
import trio

from sandboxmount.remote import RENAME_EXCHANGE, Change, Entries, Op, Outcome, Stat, paths
from sandboxmount.vfs.events import FileEvent, FileEventKind, GoneInode, InodeEvent, InodeEvents
from sandboxmount.vfs.feed.follower import Follower, Sources
from sandboxmount.vfs.tree import Inode

log = logging.getLogger(__name__)

_NEW_SECONDS = 5.0  # A recursive watcher adds a new directory, and we find its watch, well within this long.
_MOST_NEW_DIRECTORIES = 10_000


class InodeFollower(Follower, InodeEvents):
    """The kernel has told the watchers of our own changes, so the snapshots take those in with no event."""

    _renames_directories = False  # A moved directory gets a new inode, which its watchers must be made to look for.

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._inos: Collection[int] = ()
        self._watched: dict[bytes, list[Inode]] = {}  # By the path that the sandbox has for each, or last had.
        self._has_renamed = False  # Those paths may be out of date.
        self._unreported: list[Inode] = []  # Those that had gone when they were last looked at.
        self._reported: set[Inode] = set()  # Those whose going has had its event.
        # What we ourselves have put in each. Whoever starts to watch one has heard of nothing else in it.
        self._new_directories = cachetools.TTLCache[bytes, Entries](
            _MOST_NEW_DIRECTORIES, _NEW_SECONDS, trio.current_time
        )

    def watch(self, inos: Collection[int], unnoticed_for: float) -> None:
        self._inos, self._has_renamed = inos, False
        inodes = set(self._inodes(inos))
        self._reported = {inode for inode in self._reported & inodes if _has_gone(inode)}
        self._watched, self._unreported = defaultdict(list), []
        wanted = set()
        for inode in inodes - self._reported:
            path = self._pending.paths.in_sandbox(inode)
            self._watched[path].append(inode)
            if inode.shown.is_directory:
                wanted.add(path)
            if inode.parent:  # Only the listing above it tells of its own fate.
                wanted.add(paths.parent(path))
            if _has_gone(inode):
                self._unreported.append(inode)
        followed = self._snapshots.directories()
        for directory in followed - wanted:
            self._snapshots.drop(directory)
        for directory in wanted - followed:
            self._follow(directory, self._as_last_seen(directory, unnoticed_for))
        for inode in self._unreported:
            self.list_soon(paths.parent(inode.path))

    async def receive(self) -> list[InodeEvent]:
        found = await self._round()
        if found and self._has_renamed:
            self.watch(self._inos, 0)
        events = [self._with_gone_inodes(event) for event in found if self._has_watcher(event)]
        unreported, self._unreported = self._unreported, []
        for inode in sorted(unreported, key=lambda inode: inode.path, reverse=True):
            if _has_gone(inode) and inode not in self._reported:
                events += map(self._with_gone_inodes, self._events_of_gone(inode))
        for gap in self.take_gaps():
            log.info("%s", gap)
        return events

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        if change.op is Op.COPY or outcome.conflict:
            return  # After a conflict, neither name holds what the watchers were told.
        path, before = change.paths[-1], self._snapshots.stat(change.path)
        if change.op is Op.RENAME:
            self._snapshots.rename(change.path, path, is_exchange=bool(change.flags & RENAME_EXCHANGE))
            if not change.flags & RENAME_EXCHANGE:
                self._record(change.path, None)
            self._has_renamed = True
            self._list_moved(path)
        if change.op in (Op.UNLINK, Op.RMDIR):
            self._record(path, None)
        elif outcome.stat and not (before and _hides_anothers_change(change, outcome, before)):
            self._record(path, outcome.stat)
        if change.op is Op.MKDIR:
            self._new_directories[path] = {}
            if path in self._snapshots:
                self._snapshots.put(path, {})

    def _record(self, path: bytes, stat: Stat | None) -> None:
        self._snapshots.record(path, stat)
        directory, name = paths.split(path)
        if (entries := self._new_directories.get(directory)) is not None:
            entries.pop(name, None)
            entries.update({name: stat} if stat else {})

    def _inodes(self, inos: Collection[int]) -> Iterator[Inode]:
        for ino in inos:
            with suppress(OSError):
                if not (inode := self._tree.get(ino)).is_unlinked:
                    yield inode

    def _as_last_seen(self, directory: bytes, seconds: float) -> Entries | None:
        """What a new watcher has seen of it. Starting from there covers the time that its watch took to be found."""
        if (entries := self._new_directories.get(directory)) is not None:
            return entries
        held = self._cache.listings.held(directory)
        return held.entries if held and trio.current_time() - held.used_at < seconds else None

    def _has_watcher(self, event: FileEvent) -> bool:
        changed = filter(None, (event.path, event.old_path))
        return any(path in self._watched or paths.parent(path) in self._watched for path in changed)

    def _events_of_gone(self, inode: Inode) -> list[FileEvent]:
        """For one whose going no comparison showed: its name came back first, or its watch was found too late."""
        path, stat = inode.path, self._snapshots.stat(inode.path)
        if stat and stat.is_file and inode.shown.is_file:
            return [FileEvent(FileEventKind.MODIFIED, path, stat, has_new_contents=True)]
        removal = FileEvent(FileEventKind.REMOVED, path, inode.shown)
        return [removal, FileEvent(FileEventKind.CREATED, path, stat)] if stat else [removal]

    def _with_gone_inodes(self, event: FileEvent) -> InodeEvent:
        if event.kind is FileEventKind.CREATED and event.stat.is_directory:
            self._new_directories[event.path] = {}
        changed = [path for path in (event.old_path, event.path) if path]
        gone = {above: self._unreported_at(above) for path in changed for above in paths.ancestors(path)}
        for path in changed:
            if (inode := self._unreported_at(path)) and _tells_of_going(event, inode):
                gone[path] = inode
                self._reported.add(inode)
        from_root = self._tree.path_from_root
        return InodeEvent(
            event._replace(path=from_root(event.path), old_path=event.old_path and from_root(event.old_path)),
            {from_root(path): GoneInode(inode.ino, inode.shown) for path, inode in gone.items() if inode},
        )

    def _unreported_at(self, path: bytes) -> Inode | None:
        inodes = self._watched.get(path, ())
        return next((each for each in inodes if _has_gone(each) and each not in self._reported), None)


def _has_gone(inode: Inode) -> bool:
    return not (inode.is_reachable or inode.has_pending)


def _tells_of_going(event: FileEvent, gone: Inode) -> bool:
    """A file goes by being removed, renamed or replaced, and a directory only by being removed."""
    if gone.shown.is_directory or event.stat.is_directory:
        return event.kind is FileEventKind.REMOVED
    return event.kind is not FileEventKind.CREATED


def _hides_anothers_change(change: Change, outcome: Outcome, reported: Stat) -> bool:
    """Whether the file that our change left differs from the reported one by more than that change."""
    if not (reported.is_file and outcome.stat):
        return False
    if change.op is Op.RENAME:
        return not reported.version.has_contents_of(outcome.stat.version)
    if change.op is Op.SETATTR or (change.op is Op.WRITE and not change.is_whole):
        return not (outcome.applied_on_base and change.base and reported.version.has_contents_of(change.base))
    return False
