"""Lists pinned trees, and adds up their size."""

import errno
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from sandboxmount.remote import Entries, NoAnswer, os_error, paths
from sandboxmount.vfs.cache import Cache, RemoteFile
from sandboxmount.vfs.feed import Refresher

MOST_NAMES = 1_000_000  # Each takes memory, and a sandbox can show empty ones without end.


class PinsTooLarge(OSError):
    def __init__(self, room: int) -> None:
        super().__init__(errno.ENOSPC, "they do not fit in --cache-size")
        self.room = room


@dataclass(eq=False)
class Group:
    """The entries of one pinned directory, or one file that is pinned by itself."""

    directory: bytes
    entries: Entries
    size: int = field(init=False)
    subdirectories: list[bytes] = field(init=False)
    held_at: float | None = None  # When all of its files were last found to be cached.

    def __post_init__(self) -> None:
        self.size = sum(stat.size for stat in self.entries.values() if stat.is_file)
        names = (name for name, stat in self.entries.items() if stat.is_directory)
        self.subdirectories = [paths.join(self.directory, name) for name in names]

    @property
    def files(self) -> list[RemoteFile]:
        found = self.entries.items()
        return [RemoteFile(paths.join(self.directory, name), stat) for name, stat in found if stat.is_file]


class Survey:
    """One pass over the trees. A group that is unchanged since the last pass is the same object."""

    def __init__(self, refresher: Refresher, cache: Cache, root: bytes, earlier: dict[bytes, Group], room: int) -> None:
        self.groups: dict[bytes, Group] = {}
        self.size = 0
        self.unlistable: dict[bytes, OSError] = {}
        self._refresher = refresher
        self._cache = cache
        self._root = root
        self._earlier = earlier
        self._room = room
        self._names = 0
        self._only: Collection[bytes] | None = None

    async def run(self, tops: Collection[bytes], only: Collection[bytes] | None = None) -> None:
        """With `only`, other directories that the last pass listed are taken to be unchanged.

        Raises NoAnswer, or PinsTooLarge or EOVERFLOW as soon as that is known.
        """
        self._only = only
        for top in tops:
            if not any(top != other and paths.within(top, other) for other in tops):
                await self._start_at(top)
        while self._refresher.has_urgent:
            for path, found in (await self._refresher.relist()).items():
                if isinstance(found, OSError):
                    self.unlistable[path] = found
                else:
                    self._reach(self._take(path, path, found).subdirectories)

    async def _start_at(self, top: bytes) -> None:
        """Looking up each name on the way also caches the listings that lead there."""
        stat = None
        try:
            for path in reversed([each for each in (top, *paths.ancestors(top)) if len(each) > len(self._root)]):
                if (stat := (await self._cache.names.entry(*paths.split(path))).stat) is None:
                    raise os_error(errno.ENOENT)
        except NoAnswer:
            raise
        except OSError as error:
            self.unlistable[top] = error
            return
        if stat is None or stat.is_directory:
            self._reach([top])
        else:
            directory, name = paths.split(top)
            self._take(top, directory, {name: stat})

    def _reach(self, directories: Iterable[bytes]) -> None:
        queue = list(directories)
        for path in queue:
            if self._only is not None and path not in self._only and path in self._earlier:
                queue += self._add(path, self._earlier[path]).subdirectories
            elif not (paths.is_pseudo(path) or self._cache.exclusion.covers(path)):
                self._refresher.list_soon(path)

    def _take(self, path: bytes, directory: bytes, entries: Entries) -> Group:
        group = self._earlier.get(path)
        if not group or (group.directory, group.entries) != (directory, entries):
            return self._add(path, Group(directory, dict(entries)))
        group.entries = dict(entries)  # So that the older stats can be freed.
        return self._add(path, group)

    def _add(self, path: bytes, group: Group) -> Group:
        self.groups[path] = group
        self.size += group.size
        if self.size > self._room:
            raise PinsTooLarge(self._room)
        self._names += len(group.entries)
        if self._names > MOST_NAMES:
            raise OSError(errno.EOVERFLOW, f"one source's pins can hold at most {MOST_NAMES:,} names")
        return group
