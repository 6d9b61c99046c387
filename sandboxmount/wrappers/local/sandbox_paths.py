"""Gives the paths of the sandbox's directories, at moments when the store agrees with them.

The sandbox's filesystem may show a renamed directory at its new path before `rename` returns, and the store's mirror
moves only afterwards. A request for a top directory would not find it in between.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from sandboxmount.remote import Signal, paths


class SandboxPaths:
    def __init__(self, path_of: Callable[[int], bytes]) -> None:
        self._path_of = path_of
        self._being_renamed: list[bytes] = []
        self._rename_ended = Signal()

    async def of(self, *directories: int) -> list[bytes]:
        """Waits for any rename at or above them. The paths are good until the caller next waits."""
        while True:
            found = [self._path_of(ino) for ino in directories]
            if not any(paths.within(path, top) for top in self._being_renamed for path in found):
                return found
            await self._rename_ended.wait()

    @asynccontextmanager
    async def renaming(self, parent: int, name: bytes, new_parent: int, new_name: bytes) -> AsyncIterator[list[bytes]]:
        """The old path and the new, for a block that renames in both the sandbox and the store."""
        while True:
            both = list(map(paths.join, await self.of(parent, new_parent), (name, new_name)))
            if not any(paths.within(other, path) for other in self._being_renamed for path in both):
                break
            await self._rename_ended.wait()
        self._being_renamed += both
        try:
            yield both
        finally:
            for path in both:
                self._being_renamed.remove(path)
            self._rename_ended.notify()
