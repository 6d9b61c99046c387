"""Kit handles for parallel calls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from sandboxmount import kit
from sandboxmount.remote.handle import SandboxHandle

_HANDLES = 12
_BULK_HANDLES = 8


class Pool:
    """Lends out clones of one sandbox handle, because each serves one call at a time."""

    def __init__(self, sandbox: SandboxHandle) -> None:
        self._sandbox = sandbox
        self._free = [sandbox.clone() for _ in range(_HANDLES)]
        self._any = trio.Semaphore(_HANDLES)
        self._bulk = trio.Semaphore(_BULK_HANDLES)

    @property
    def traits(self) -> kit.Traits:
        return self._sandbox.traits

    def new_handle(self) -> kit.Sandbox:
        """One that need not be given back."""
        return self._sandbox.clone()

    @asynccontextmanager
    async def handle(self) -> AsyncIterator[kit.Sandbox]:
        async with self._any:
            handle = self._free.pop()
            try:
                yield handle
            finally:
                self._free.append(handle)

    @asynccontextmanager
    async def bulk_handle(self) -> AsyncIterator[kit.Sandbox]:
        """A handle for a transfer or prefetch. These never take the last ones, so small calls need not wait."""
        async with self._bulk, self.handle() as handle:
            yield handle
