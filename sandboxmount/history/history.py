"""One mount's history, put together."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import trio

from sandboxmount import vfs
from sandboxmount.history.limits import Limits
from sandboxmount.history.recorder import Recorder
from sandboxmount.history.saves import Saves
from sandboxmount.history.store import Store
from sandboxmount.history.tracker import Tracker
from sandboxmount.remote import NoAnswer


class History:
    def __init__(self, fs: vfs.SandboxFilesystem, directory: Path, limits: Limits) -> None:
        self.recorder = Recorder(Store(directory), limits, fs.sources.remote.facts.skew_ns)
        self.tracker = Tracker(fs.sources, self.recorder)
        self._saves = Saves(fs.sources, self.recorder, fs.readers.originals.base_of, self.tracker.on_own_change)
        self._removals = fs.readers.removals

    async def run(self) -> NoReturn:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.recorder.run)
            nursery.start_soon(self._saves.run)
            await self.recorder.start()
            await self.tracker.run()

    async def flush(self) -> None:
        """Return when every save so far is on the disk, but for those that need a link which is down."""
        with suppress(NoAnswer):
            await self._saves.catch_up()
        await self.recorder.flush()

    @contextmanager
    def restoring(self, paths: set[bytes]) -> Iterator[None]:
        """During the block, writing these is no save, and removing one destroys nothing unread."""
        self._saves.restoring |= paths
        self._removals.lasting |= paths
        try:
            yield
        finally:
            self._saves.restoring -= paths
            self._removals.lasting -= paths
