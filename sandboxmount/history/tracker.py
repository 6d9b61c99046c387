"""Decides when tracked trees are listed, and goes through them."""

import errno
import logging
import math
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import cachetools
import trio

from sandboxmount.history import HistoryError, comparison
from sandboxmount.history.comparison import GONE, MOST_NAMES, Comparison, Found
from sandboxmount.history.fetch import fetch, stamp_of
from sandboxmount.history.ignore import Ignores, Rules
from sandboxmount.history.recorder import Recorder
from sandboxmount.history.records import ABSENT, DIRECTORY, IGNORED, LINK, TRACK, UNKNOWN, Mark, Version
from sandboxmount.history.store import Store
from sandboxmount.remote import Change, ConnectionState, Outcome, Stat, paths
from sandboxmount.vfs import Refresher, Sources

log = logging.getLogger(__name__)

_EVERYTHING = b""
_POLL_SECONDS = 30.0
_REST_PER_SECOND_OF_POLLING = 20
_BATCH_BYTES = 8 << 20
_REFETCH_RATE = 128 << 10  # Bytes a second, for one file that keeps changing.
_SHORTEST_REST, _LONGEST_REST = 0.25, 60.0


@dataclass
class Progress:
    fetched: int = 0
    missing: int = 0


class Tracker(Refresher):
    """It never counts as use of the mount, so the sandbox can sleep. The next use catches up."""

    _gather_seconds = 0.25

    def __init__(self, sources: Sources, recorder: Recorder) -> None:
        super().__init__(sources.remote, sources.cache)
        self._sources = sources
        self._recorder = recorder
        self._ignores = Ignores(sources)
        self._inherited: dict[bytes, Rules] = {}  # For each directory that has been compared.
        self._suspect: set[bytes] = set()  # A hint has named these, and their stamps have no ctime.
        self._rests = cachetools.LRUCache[bytes, tuple[float, float]](10_000)  # When each file's ends, and its length.
        self._turn = trio.Lock()
        # These are about the pass that is under way. One that a command waits for trusts no listing.
        self._pass: Comparison | None = None
        self._is_asked_for = False
        self._changed_here: set[bytes] = set()

    def on_hint(self, path: bytes, is_about_name: bool) -> None:
        if paths.parent(path) in self._inherited:
            self.list_at(paths.parent(path), -math.inf)
            if not self._remote.profile.abilities.has_inodes and len(self._suspect) < MOST_NAMES:
                self._suspect.add(path)
        if is_about_name and path in self._inherited:
            self.on_expired(path)

    def on_expired(self, top: bytes, *, lost_hints: bool = False) -> None:
        for directory in self._compared_below(top):
            self.list_at(directory, -math.inf)

    def on_delivered(self, change: Change, outcome: Outcome) -> None:
        for path in change.paths:
            self.on_hint(path, True)

    def on_own_change(self, *changed: bytes) -> None:
        if self._pass:
            self._changed_here.update(changed)

    async def run(self) -> NoReturn:
        connection, recorder = self._remote.connection, self._recorder
        with self._sources.staleness.telling(self):
            self.list_at(_EVERYTHING, -math.inf)
            while True:
                await self._woken.until(lambda: recorder.tops)
                due = await self.until_due()
                await connection.until(lambda: connection.state is ConnectionState.UP and not connection.is_asleep)
                async with self._turn:
                    await self._keep_current(due)

    async def update(self, top: bytes, progress: Progress, *, starts_tracking: bool = False) -> None:
        """Record what the sandbox has now at and below the path. Raises NoAnswer or HistoryError."""
        async with self._turn:
            tops = self._recorder.tops
            starts = [each for each in tops if paths.within(each, top)]
            if starts_tracking or top in tops:
                starts.append(top)
            elif any(paths.within(top, each) for each in tops):
                starts.append(next(each for each in paths.ancestors(top) if each in tops or each in self._inherited))
            with self._passing(is_asked_for=True) as this:
                this.stored = await self._recorder.call(Store.digests)
                await self._compare_trees(this, starts, progress, is_whole=True, adding=top if starts_tracking else b"")
            if files := await self._recorder.call(partial(comparison.untracked_files, top)):
                with self._passing(is_asked_for=True) as this:
                    await self._list(this, map(paths.parent, files))
                    await self._recorder.call(partial(this.compare_files, files))
                    await self._record(this, progress)
                    self._add([(Version(IGNORED, path), None) for path, is_ignored in files.items() if is_ignored])
        self._woken.notify()

    async def _keep_current(self, due: list[bytes]) -> None:
        started, is_whole, tops = trio.current_time(), _EVERYTHING in due, self._recorder.tops
        self.cancel(*due)
        for directory in [each for each in self._inherited if not any(paths.within(each, top) for top in tops)]:
            del self._inherited[directory]
        try:
            with self._passing(is_asked_for=False) as this:
                await self._compare_trees(this, tops if is_whole else due, Progress(), is_whole=is_whole)
        except OSError as error:
            log.debug("the history is not up to date: %s", error)
            self.list_at(_EVERYTHING, trio.current_time() + 1)
        except HistoryError:
            self.list_at(_EVERYTHING, trio.current_time() + _POLL_SECONDS)
        else:
            spent = trio.current_time() - started
            self._paused_until = trio.current_time() + spent  # A storm leaves the link and the loop half free.
            if is_whole:
                self.list_at(_EVERYTHING, trio.current_time() + max(_POLL_SECONDS, _REST_PER_SECOND_OF_POLLING * spent))

    @contextmanager
    def _passing(self, *, is_asked_for: bool) -> Iterator[Comparison]:
        self._pass = Comparison(self._recorder.limits.file_size, self._cache.exclusion.covers, self._suspect)
        self._is_asked_for = is_asked_for
        self._changed_here = {path for each in self._sources.outbox.queued_below(b"/") for path in each.change.paths}
        try:
            yield self._pass
        except BaseException:
            self.list_at(_EVERYTHING, trio.current_time() + 1)
            raise
        finally:
            self._pass = None

    def _needs(self, directory: bytes) -> bool:
        """Asking for a directory that has gone would cost a round trip."""
        return self._pass is not None and self._pass.may_exist(directory)

    async def _list(self, this: Comparison, directories: Iterable[bytes]) -> None:
        wanted = set(directories) - this.listings.keys()
        for directory in sorted(wanted, key=_depth):
            self.list_soon(directory)
        try:
            while self.has_urgent:
                for path, found in (await self.relist(force=wanted if self._is_asked_for else ())).items():
                    if isinstance(found, OSError) and found.errno == errno.EAGAIN:
                        self.list_soon(path)
                    else:
                        this.listings[path] = found if isinstance(found, OSError) else dict(found)
        finally:
            self._urgent.clear()

    async def _compare_trees(
        self, this: Comparison, starts: Collection[bytes], progress: Progress, *, is_whole: bool, adding: bytes = b""
    ) -> None:
        """With `is_whole`, it goes through all that is below `starts`, and otherwise only into what is new."""
        recorder, tops = self._recorder, self._recorder.tops | ({adding} - {b""})
        todo = {each for each in starts if each in tops or each in self._inherited}
        known = {each for top in todo for each in self._compared_below(top)} if is_whole else set()
        if is_whole and (unseen := todo - known):  # An earlier mount knew what they held.
            known |= await recorder.call(partial(comparison.directories_below, unseen))
        of_git = (paths.join(path, name) for path in known for name in (b".git", b".git/info"))
        await self._list(this, [*todo, *known, *filter(self._cache.listings.peek, of_git)])
        if isinstance(error := this.listings.get(adding), OSError):
            raise HistoryError(f"cannot track {os.fsdecode(adding)}: {error.strerror}")
        while todo:
            level = {each for depth in [min(map(_depth, todo))] for each in todo if _depth(each) == depth}
            todo = (todo - level) | await self._compare_level(this, level, tops, is_whole)
            if adding and (this.names > MOST_NAMES or _size(this.to_fetch.values()) > recorder.limits.size):
                excess = f"{MOST_NAMES:,} names" if this.names > MOST_NAMES else "--history-size"
                raise HistoryError(f"it holds more than {excess}: track a smaller directory, or have git ignore more")
        await self._record(this, progress)
        if is_whole:
            await recorder.call(partial(_mark_tracked, [each for each in starts if each in tops], adding))

    async def _compare_level(self, this: Comparison, level: set[bytes], tops: set[bytes], is_whole: bool) -> set[bytes]:
        """Returns the subdirectories that must be compared too."""
        await self._list(this, level)
        listed = {path: entries for path in level if (entries := this.entries(path)) is not None}
        await self._ignores.prefetch(listed)
        rules: dict[bytes, Rules] = {}
        for path in level:
            if path in tops:
                above = await self._ignores.inherited_by(path)
                self._inherited[path] = Rules() if above is None or above.ignores(path, True) else above
            if path in listed and path in self._inherited:
                rules[path] = await self._ignores.rules_in(path, listed[path], self._inherited[path])
                if stat := await self._stat_of_directory(this, path, tops):
                    this.found.append(Version(DIRECTORY, path, mode=stat.mode & 0o777))
                for name in [name for name, stat in listed[path].items() if stat.is_symlink and not stat.target]:
                    listed[path][name] = (await self._cache.names.stat_alone(path, name)).stat or listed[path][name]
            elif isinstance(error := this.listings.get(path), OSError) and error.errno not in GONE:
                this.found.append(Version(UNKNOWN, path, problem=error.strerror or ""))
            elif path in tops:
                this.found.append(Version(ABSENT, path))
            else:  # Its parent's listing tells what has become of it.
                self.list_at(paths.parent(path), -math.inf)
        inherited = await self._recorder.call(partial(this.compare_directories, rules, tops))
        for gone in [each for each in self._inherited if paths.parent(each) in rules and each not in inherited]:
            for directory in self._compared_below(gone):
                del self._inherited[directory]
        changed = {path for path, each in inherited.items() if is_whole or self._inherited.get(path) != each}
        self._inherited |= inherited
        return changed

    async def _stat_of_directory(self, this: Comparison, path: bytes, tops: set[bytes]) -> Stat | None:
        directory, name = paths.split(path)
        if path == self._remote.profile.root:
            return self._sources.tree.root.shown
        if (entries := this.entries(directory)) is None and path in tops:
            return (await self._cache.names.entry(directory, name)).stat
        return entries.get(name) if entries else None

    def _compared_below(self, top: bytes) -> list[bytes]:
        return [each for each in self._inherited if paths.within(each, top)]

    async def _record(self, this: Comparison, progress: Progress) -> None:
        limits, now = self._recorder.limits, trio.current_time()
        found: list[Found] = [(version, None) for version in {each.path: each for each in this.found}.values()]
        batches, size, room = [dict[bytes, Stat]()], 0, limits.size
        for path, stat in this.to_fetch.items():
            until, rest = self._rests.get(path, (-math.inf, 0))
            if until > now and not self._is_asked_for:
                self.list_at(paths.parent(path), min(until, self._timed.get(paths.parent(path), until)))
            elif stat.target:
                found.append((Version(LINK, path, stamp=stamp_of(stat)), stat.target))
            elif (room := room - stat.size) < 0:
                found.append((comparison.unkept(path, stat, "more changed at once than --history-size holds"), None))
            else:
                # A file that changes again as soon as it has rested is fetched less and less often.
                rest = min(rest * 1.5, _LONGEST_REST) if now < until + 1 else _SHORTEST_REST
                self._rests[path] = now + max(rest, stat.size / _REFETCH_RATE), rest
                self._suspect.discard(path)
                if (size := size + stat.size) > _BATCH_BYTES:
                    batches, size = [*batches, {}], stat.size
                batches[-1][path] = stat
        self._add(found)
        progress.missing += sum(_size(batch.values()) for batch in batches)
        for batch in filter(None, batches):
            results = await fetch(self._sources, batch, limits.file_size)
            self._add([comparison.fetched(path, batch[path], each) for path, each in results.items()])
            progress.fetched += _size(batch.values())

    def _add(self, found: list[Found]) -> None:
        """What we have changed since the pass began is in the history already, and is newer."""
        if changed := self._changed_here:
            changed = changed | {each for path in changed for each in paths.ancestors(path)}
            found = [each for each in found if self._is_current(each[0], changed)]
        if found:
            self._recorder.submit(partial(comparison.record, found), sum(len(data or b"") for _, data in found))

    def _is_current(self, version: Version, changed_or_above: set[bytes]) -> bool:
        is_below = not self._changed_here.isdisjoint([version.path, *paths.ancestors(version.path)])
        return not (is_below or (version.path in changed_or_above and version.kind != DIRECTORY))


def _mark_tracked(tops: list[bytes], adding: bytes, store: Store) -> None:
    for top in set(tops) - store.timeline.tracked().keys():
        if top == adding or top in store.timeline.to_track():
            store.add(Mark(TRACK, top))


def _depth(path: bytes) -> int:
    return path.rstrip(b"/").count(b"/")


def _size(stats: Iterable[Stat]) -> int:
    return sum(stat.size for stat in stats)
