"""Records our own changes as they are made, so that the history has them even with no link."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, NoReturn

import cachetools
import trio

from sandboxmount.history.fetch import fetch
from sandboxmount.history.merge import Copy
from sandboxmount.history.recorder import Recorder
from sandboxmount.history.records import (
    ABSENT,
    DIRECTORY,
    FILE,
    IGNORED,
    LINK,
    SAVED,
    TOO_LARGE,
    YOU,
    Version,
    time_in,
    within,
)
from sandboxmount.history.store import Store
from sandboxmount.remote import MAX_READ, RENAME_EXCHANGE, Change, Chunk, NoAnswer, Op, Outcome, Signal, Stat, paths
from sandboxmount.vfs import Inode, Sources

_FETCH_RATE = 128 << 10  # Bytes a second, for files that are appended to again and again.
_COMPARED = 4096  # So much of an append tells it from what has overwritten it.
_KINDS = {Op.MKDIR: DIRECTORY, Op.SYMLINK: LINK, Op.UNLINK: ABSENT, Op.RMDIR: ABSENT}


class _Base(NamedTuple):
    """What a saving program had read, and the copies that must be merged from that."""

    data: bytes
    copies: str


class Saves:
    """A write to part of a file that is not cached is recorded once it is delivered, and the rest is fetched."""

    def __init__(
        self,
        sources: Sources,
        recorder: Recorder,
        base_of: Callable[[bytes], bytes | None],
        on_change: Callable[..., None],
    ) -> None:
        self.restoring: set[bytes] = set()  # The next write to each of these is no save of the user's.
        self._sources = sources
        self._recorder = recorder
        self._base_of = base_of
        self._on_change = on_change
        self._recorded_whole = cachetools.LRUCache[bytes, None](10_000)  # By the last write to each.
        self._last_appended = cachetools.LRUCache[bytes, bytes](256)
        self._rests_until = cachetools.LRUCache[bytes, float](256)
        self._copy_at_removal = cachetools.LRUCache[bytes, bytes](256)  # For a save that begins with one.
        self._to_fetch: dict[bytes, Stat] = {}
        self._wanted = Signal()
        self._turn = trio.Lock()
        sources.pending.changes.on_shown = self._on_shown
        sources.pending.results.listeners.append(self._on_delivered)

    async def run(self) -> NoReturn:
        while True:
            await self._wanted.until(lambda: self._to_fetch)
            try:
                await self.catch_up(spares_resting=True)
            except NoAnswer:
                await trio.sleep(1)
            with trio.move_on_after(1):
                await self._wanted.until(lambda: any(map(self._is_due, self._to_fetch)))

    async def catch_up(self, *, spares_resting: bool = False) -> None:
        """Raises NoAnswer."""
        async with self._turn:
            for path in [each for each in self._to_fetch if not spares_resting or self._is_due(each)]:
                if (stat := self._to_fetch.get(path)) is None:
                    continue
                found = (await fetch(self._sources, {path: stat}, self._recorder.limits.file_size))[path]
                self._rests_until[path] = trio.current_time() + min(stat.size / _FETCH_RATE, 60)
                if self._to_fetch.get(path) is not stat:
                    continue
                del self._to_fetch[path]
                version = Version(FILE, path, by=YOU, mode=stat.mode & 0o777, size=stat.size, role=SAVED)
                if isinstance(found, Chunk) and self._has_our_write(path, stat, found):
                    self._add(version, found.data[: stat.size])
                else:
                    self._add(version._replace(problem="the sandbox changed it before it could be fetched"), None)
                self._on_change(path)

    def _is_due(self, path: bytes) -> bool:
        return self._rests_until.get(path, 0) <= trio.current_time()

    def _on_shown(self, change: Change, inode: Inode) -> None:
        if all(b"/.git/" in path + b"/" or paths.is_pseudo(path) for path in change.paths):
            return
        path, stat, recorder = change.path, inode.shown, self._recorder
        self._on_change(*change.paths)
        version = Version(FILE, path, by=YOU, mode=stat.mode & 0o777, size=stat.size)
        if change.op is Op.WRITE:
            self._on_write(change, inode, version)
        elif change.op in (Op.RENAME, Op.LINK):
            if path in self._to_fetch and change.op is Op.RENAME:
                self._to_fetch[change.paths[-1]] = self._to_fetch.pop(path)
            is_save = (change.save and change.save.replaced_name) or change.flags & RENAME_EXCHANGE
            self._submit(partial(_move, change, self._base(change) if is_save else None))
        elif change.op is Op.SETATTR and change.mode is not None:
            self._submit(partial(_change_mode, path, change.mode & 0o777))
        elif (kind := _KINDS.get(change.op)) == ABSENT:
            self._to_fetch.pop(path, None)
            self._submit(partial(_remove, path))
            if change.replaced_path and (copy := Copy.at(change.replaced_path)):
                self._on_removal_in_save(path, copy)
        elif kind and any(within(path, top) for top in recorder.tops):
            self._add(Version(kind, path, by=YOU, mode=version.mode if kind == DIRECTORY else 0), change.target)

    def _on_removal_in_save(self, path: bytes, copy: Copy) -> None:
        """A save begins by removing the file, or ends by removing the backup that it had moved the file to."""
        if copy.original == path:
            self._copy_at_removal[path] = copy.path
        else:
            self._submit(partial(_add_copy, copy))

    def _base(self, change: Change) -> _Base | None:
        path = change.paths[-1]
        copies = change.conflict_path, change.replaced_path, self._copy_at_removal.pop(path, None)
        data = self._base_of(path)
        return None if data is None else _Base(data, " ".join(map(time_in, filter(None, copies))))

    def _on_write(self, change: Change, inode: Inode, version: Version) -> None:
        path, data = change.path, None
        version = version._replace(role="" if path in self.restoring else SAVED)
        self.restoring.discard(path)
        self._recorded_whole.pop(path, None)
        if version.size > self._recorder.limits.file_size:
            self._add(version._replace(problem=TOO_LARGE, role="", stamp=str(inode.shown.mtime_ns)), None)
        elif change.is_whole or version.size <= MAX_READ:
            with suppress(OSError):
                data = self._sources.pending.drafts.cached_contents(inode)
        if data is not None:
            self._recorded_whole[path] = None
            self._to_fetch.pop(path, None)
            self._add(version, data, self._base(change) if change.save else None)
        else:
            start = version.size - min(change.length, _COMPARED) * change.append
            self._last_appended.pop(path, None)
            with suppress(OSError):
                self._last_appended[path] = bytes(
                    self._sources.pending.files.read_overlay(inode, start, version.size)[0]
                )

    def _on_delivered(self, change: Change, outcome: Outcome) -> None:
        path, stat = change.path, outcome.stat
        is_left_out = b"/.git/" in path or paths.is_pseudo(path) or path in self._recorded_whole
        is_partial = change.op is Op.WRITE and not (change.is_whole or outcome.conflict)
        if is_partial and not is_left_out and stat and stat.size <= self._recorder.limits.file_size:
            self._to_fetch[path] = stat
            self._wanted.notify()

    def _has_our_write(self, path: bytes, delivered: Stat, found: Chunk) -> bool:
        """Others may have appended since."""
        end = self._last_appended.get(path)
        return found.stat.version == delivered.version or bool(
            end and found.data.endswith(end, 0, delivered.size) and found.stat.size >= delivered.size
        )

    def _add(self, version: Version, data: bytes | None, base: _Base | None = None) -> None:
        self._submit(lambda store: store.add(_with_base(store, version, base), data), len(data or b""))

    def _submit(self, job: Callable[[Store], None], size: int = 0) -> None:
        self._recorder.submit(job, size, is_ours=True)


def _with_base(store: Store, version: Version, base: _Base | None) -> Version:
    """What the first save of a file replaced is a version too."""
    if base is None:
        return version
    if store.timeline.latest(version.path) is None:
        store.add(Version(FILE, version.path, mode=version.mode), base.data)
    return version._replace(base=store.add_object(base.data), copies=base.copies)


def _add_copy(copy: Copy, store: Store) -> None:
    if (last := store.timeline.latest(copy.original)) and last.role == SAVED and last.base:
        store.add(last._replace(role="", copies=f"{last.copies} {time_in(copy.path)}"))


def _move(change: Change, base: _Base | None, store: Store) -> None:
    """A save stays one under its new name, which is how most editors save."""
    timeline, source, destination = store.timeline, change.path, change.paths[-1]

    def moved(old: bytes, new: bytes) -> list[Version]:
        found = (version for path in timeline.paths(old) if (version := _last_known(store, path)) and version.exists)
        fresh = {"time_ns": 0, "by": YOU, "stamp": "", "extends": False, "base": "", "copies": ""}
        return [
            each._replace(path=new + each.path[len(old) :], role=SAVED if each.role == SAVED else "", **fresh)  # type: ignore[arg-type]
            for each in found
        ]

    versions = moved(source, destination) + (moved(destination, source) if change.flags & RENAME_EXCHANGE else [])
    if change.op is Op.RENAME:
        kept = {version.path for version in versions}
        for path in (*timeline.paths(source), *timeline.paths(destination)):
            if path not in kept and path != destination:
                _remove(path, store)
    for version in (each for each in versions if b".git" not in each.path.split(b"/")):
        store.add(_with_base(store, version, base) if version.path == destination and version.role else version)


def _change_mode(path: bytes, mode: int, store: Store) -> None:
    if (last := _last_known(store, path)) and last.kind in (FILE, DIRECTORY) and last.mode != mode:
        role = SAVED if last.role == SAVED else ""
        store.add(last._replace(time_ns=0, by=YOU, mode=mode, stamp="", role=role, extends=False))


def _remove(path: bytes, store: Store) -> None:
    if (last := store.timeline.latest(path)) and last.kind != ABSENT:
        store.add(Version(ABSENT, path, by=YOU))


def _last_known(store: Store, path: bytes) -> Version | None:
    """That a file is ignored hides no save of it."""
    last, *before = [*islice(store.timeline.versions(path), 2), None]
    return before[0] if last and last.kind == IGNORED and before[0] and before[0].role == SAVED else last
