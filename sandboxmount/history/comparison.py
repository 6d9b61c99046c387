"""What differs between listings and the history. Whatever takes a store runs in the recorder's thread."""

import errno
from collections.abc import Callable, Collection, Container

from sandboxmount.history.fetch import stamp_of
from sandboxmount.history.ignore import Rules
from sandboxmount.history.records import ABSENT, DIRECTORY, FILE, IGNORED, LINK, TOO_LARGE, UNKNOWN, Version
from sandboxmount.history.store import Store
from sandboxmount.remote import Chunk, Entries, Stat, paths

MOST_NAMES = 150_000
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR)

Found = tuple[Version, bytes | None]


class Comparison:
    """One pass over some directories."""

    def __init__(self, largest: int, is_left_out: Callable[[bytes], bool], suspect: Collection[bytes]) -> None:
        self.listings: dict[bytes, Entries | OSError] = {}
        self.found: list[Version] = []  # Those with nothing to fetch.
        self.to_fetch: dict[bytes, Stat] = {}
        self.names = 0
        self.stored: Container[str] | None = None  # If these digests are given, whatever lacks its contents is fetched.
        self._largest = largest
        self._is_left_out = is_left_out
        self._suspect = suspect

    def entries(self, directory: bytes) -> Entries | None:
        return found if isinstance(found := self.listings.get(directory), dict) else None

    def may_exist(self, directory: bytes) -> bool:
        for path in (directory, *paths.ancestors(directory)):
            if (entries := self.entries(paths.parent(path))) is not None:
                return (stat := entries.get(paths.split(path)[1])) is not None and stat.is_directory
        return True

    def compare_directories(self, rules: dict[bytes, Rules], tops: set[bytes], store: Store) -> dict[bytes, Rules]:
        """Returns the subdirectories that are not ignored, with the rules that each inherits."""
        inherited: dict[bytes, Rules] = {}
        for directory, here in rules.items():
            entries = {paths.join(directory, name): stat for name, stat in (self.entries(directory) or {}).items()}
            self.names += len(entries)
            if self.names > MOST_NAMES:
                self.found.append(Version(UNKNOWN, directory, problem=f"only {MOST_NAMES:,} names can be tracked"))
                continue
            for path in store.timeline.children.get(directory, set()) - entries.keys():
                self._compare(store, path, None)
            for path, stat in entries.items():
                is_left_out = stat.is_directory and (paths.is_pseudo(path) or self._is_left_out(path))
                if path not in tops and (is_left_out or here.ignores(path, stat.is_directory)):
                    self.found.append(Version(IGNORED, path))
                    continue
                self._compare(store, path, stat)
                if stat.is_directory:
                    inherited[path] = here.for_subdirectory(path)
        return inherited

    def compare_files(self, files: Collection[bytes], store: Store) -> None:
        for path in files:
            directory, name = paths.split(path)
            found = self.listings.get(directory, {})
            if isinstance(found, dict) or found.errno in GONE:
                self._compare(store, path, found.get(name) if isinstance(found, dict) else None)

    def _compare(self, store: Store, path: bytes, stat: Stat | None) -> None:
        last = store.timeline.latest(path)
        if stat is None:
            if last and last.kind != ABSENT:
                self.found.append(Version(ABSENT, path))
        elif stat.is_directory:
            if not (last and last.kind == UNKNOWN):  # If it was, only a listing of it can end that.
                self.found.append(Version(DIRECTORY, path, mode=stat.mode & 0o777))
        elif not (stat.is_file or stat.target):
            self.found.append(Version(IGNORED, path))  # Git has no FIFOs, sockets or devices.
        elif stat.size > self._largest:
            self.found.append(unkept(path, stat, TOO_LARGE))
        elif not (last and self._is_current(last, stat)):
            self.to_fetch[path] = stat

    def _is_current(self, last: Version, stat: Stat) -> bool:
        is_missing = last.problem == TOO_LARGE or (self.stored is not None and last.digest not in self.stored)
        return last.stamp == stamp_of(stat) and not is_missing and last.path not in self._suspect


def fetched(path: bytes, listed: Stat, found: Chunk | OSError) -> Found:
    if isinstance(found, Chunk):
        stamp = stamp_of(found.stat) if found.is_settled else ""
        return Version(FILE, path, mode=found.stat.mode & 0o777, stamp=stamp), found.data
    if found.errno in GONE:
        return Version(ABSENT, path), None
    version = unkept(path, listed, TOO_LARGE if found.errno == errno.EFBIG else found.strerror or "")
    return version._replace(stamp=version.stamp + " failed"), None  # It is tried again.


def unkept(path: bytes, stat: Stat, problem: str) -> Version:
    return Version(FILE, path, mode=stat.mode & 0o777, size=stat.size, problem=problem, stamp=stamp_of(stat))


def record(found: list[Found], store: Store) -> None:
    for version, data in found:
        if version.kind in (ABSENT, FILE, LINK):  # All that was below it has gone.
            for path in list(store.timeline.paths(version.path))[:0:-1]:
                if (last := store.timeline.latest(path)) and last.kind != ABSENT:
                    store.add(Version(ABSENT, path))
        store.add(version, data)


def directories_below(tops: Collection[bytes], store: Store) -> set[bytes]:
    trees = (store.timeline.tree(top, store.timeline.now) for top in tops)
    return {path for tree in trees for path, version in tree.items() if version.kind == DIRECTORY}


def untracked_files(top: bytes, store: Store) -> dict[bytes, bool]:
    """Those that have a history only because they were saved, each with whether it is itself ignored."""
    timeline = store.timeline
    tracked = [each for each in timeline.to_track() if paths.within(each, top)]
    return {
        path: next(timeline.versions(path)).kind == IGNORED
        for path in (() if timeline.covers(top) else timeline.paths(top))
        if any(each.kind == FILE for each in timeline.versions(path))
        and not any(paths.within(path, each) for each in tracked)
    }
