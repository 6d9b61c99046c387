"""A Kit handle as this layer uses it, and one for a sandbox that has yet to be reached."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import trio

from sandboxmount import kit


class SandboxHandle(Protocol):
    @property
    def traits(self) -> kit.Traits: ...

    async def state(self, *, timeout: float | None = None) -> kit.State: ...

    async def start(self, *, timeout: float | None = None) -> None: ...

    def watch(self, path: str, *, recursive: bool, lifetime: float) -> AbstractAsyncContextManager[kit.Watch]: ...

    def clone(self) -> kit.Sandbox: ...


async def ask_state(handle: SandboxHandle, timeout: float) -> kit.State:
    """As `handle.state`, without waiting for another call on that handle."""
    return await (handle.clone() if isinstance(handle, kit.Sandbox) else handle).state(timeout=timeout)


class LateHandle:
    """Getting a Kit handle takes a call to the provider. This puts that off until `state` is asked."""

    def __init__(self, find: Callable[[], Awaitable[kit.Sandbox]]) -> None:
        self._find = find
        self._found: kit.Sandbox | None = None

    @property
    def traits(self) -> kit.Traits:
        return self._found.traits if self._found else kit.Traits()

    async def state(self, *, timeout: float | None = None) -> kit.State:
        try:
            with trio.move_on_after(timeout or float("inf")):
                found = self._found or await self._find()
                self._found = self._found or found  # Another caller may have been quicker.
        except kit.SandboxError as error:
            if error.kind is kit.ErrorKind.SANDBOX_NOT_FOUND:
                return kit.State.GONE
            raise
        return await self.clone().state(timeout=timeout)

    async def start(self, *, timeout: float | None = None) -> None:
        await self._sandbox.start(timeout=timeout)

    def watch(self, path: str, *, recursive: bool, lifetime: float) -> AbstractAsyncContextManager[kit.Watch]:
        return self._sandbox.watch(path, recursive=recursive, lifetime=lifetime)

    def clone(self) -> kit.Sandbox:
        return self._sandbox.clone()

    @property
    def _sandbox(self) -> kit.Sandbox:
        if self._found is None:
            raise kit.SandboxError(kit.ErrorKind.UNREACHABLE, "it has not answered since the mount began")
        return self._found
