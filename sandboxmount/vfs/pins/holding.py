"""Fetches the files of pinned directories, and keeps them from eviction."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from sandboxmount.remote import MAX_READ, NoAnswer, paths
from sandboxmount.vfs.cache import SMALL_FILE, Cache, RemoteFile
from sandboxmount.vfs.pins.survey import Group
from sandboxmount.vfs.store import Store

_LANES = 3
_MOST_IN_A_PACK = 500
_FILES_BETWEEN_PAUSES = 200


@dataclass
class PinProgress:
    files: int = 0
    size: int = 0
    missing: int = 0  # The bytes that were not cached at the start.
    fetched: int = 0
    failed: dict[bytes, OSError] = field(default_factory=dict)  # Why each of these is not cached.


class Holding:
    def __init__(self, cache: Cache, store: Store, progress: PinProgress) -> None:
        self._cache = cache
        self._store = store
        self._progress = progress

    async def fetch(self, groups: Collection[Group]) -> None:
        """Raises NoAnswer."""
        missing = [file for group in groups async for file in _paced(group.files) if not self._is_cached(file)]
        for group in groups:
            await self._fetch_link_targets(group)
        self._progress.missing += sum(file.stat.size for file in missing)
        work, errors = _in_packs(missing), list[NoAnswer]()

        async def lane() -> None:
            try:
                for files in work:
                    await self._fetch_files(files)
            except NoAnswer as error:
                errors.append(error)

        async with trio.open_nursery() as nursery:
            for _ in range(_LANES):
                nursery.start_soon(lane)
        if errors:
            raise errors[0]

    async def pin(self, groups: Collection[Group]) -> None:
        """Mark what is cached of them. The store's pins must cover them already."""
        for group in groups:
            is_whole = True
            async for file in _paced(group.files):
                self._mark(file)
                is_whole &= self._is_cached(file) or file.path in self._progress.failed
            group.held_at = trio.current_time() if is_whole else None
        if groups:
            self._store.save()

    def _mark(self, file: RemoteFile) -> None:
        self._store.contents.set_pinned(self._cache.contents.key(file), True)

    def _is_cached(self, file: RemoteFile) -> bool:
        return self._cache.contents.has_range(file, 0, file.stat.size)

    async def _fetch_link_targets(self, group: Group) -> None:
        """Some providers leave them out of listings."""
        for name, stat in group.entries.items():
            if stat.is_symlink and stat.target is None:
                with self._noting_failure(path := paths.join(group.directory, name)):
                    await self._cache.names.stat_alone(*paths.split(path))

    async def _fetch_files(self, files: list[RemoteFile]) -> None:
        if len(files) > 1:
            await self._cache.prefetcher.fetch(files)
        for file in files:
            with self._noting_failure(file.path):
                await self._fetch_rest(file)

    async def _fetch_rest(self, file: RemoteFile) -> None:
        position, size = 0, file.stat.size
        if (extended := await self._cache.appends.fetch(file)) and extended.version != file.stat.version:
            self._mark(RemoteFile(file.path, extended))
            return
        while position < size:
            if (reached := self._cache.contents.cached_up_to(file, position, size)) == position:
                self._cache.downloads.read_ahead(file, position, size)
                stat, data, *_ = await self._cache.downloads.read(file, position, min(position + MAX_READ, size))
                if position == 0:  # If the file has changed, the next pass may go on from this start.
                    self._mark(RemoteFile(file.path, stat))
                reached = position + len(data) if data and stat.version == file.stat.version else size
            self._progress.fetched += reached - position
            position = reached

    @contextmanager
    def _noting_failure(self, path: bytes) -> Iterator[None]:
        try:
            yield
        except NoAnswer:
            raise
        except OSError as error:
            self._progress.failed[path] = error


async def _paced(files: list[RemoteFile]) -> AsyncIterator[RemoteFile]:
    """Lets the kernel's requests be answered in between."""
    for count, file in enumerate(files):
        if count % _FILES_BETWEEN_PAUSES == 0:
            await trio.lowlevel.checkpoint()
        yield file


def _in_packs(files: list[RemoteFile]) -> Iterator[list[RemoteFile]]:
    """A large file comes by itself."""
    pack: list[RemoteFile] = []
    size = 0
    for file in files:
        if file.stat.size > SMALL_FILE:
            yield [file]
            continue
        pack.append(file)
        size += file.stat.size
        if size >= MAX_READ or len(pack) == _MOST_IN_A_PACK:
            yield pack
            pack, size = [], 0
    yield pack
