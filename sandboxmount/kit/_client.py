"""The connection to one provider."""

import builtins
from typing import Self

import trio

from sandboxmount.kit import providers
from sandboxmount.kit._bridge import Bridge
from sandboxmount.kit._caller import Caller, attributed
from sandboxmount.kit._checks import check_name, check_timeout, invalid
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._sandbox import Sandbox
from sandboxmount.kit._types import SandboxSummary
from sandboxmount.kit.providers.base import Provider
from sandboxmount.kit.providers.tasks import finish_background
from sandboxmount.kit.relay import Relays

_CLOSE_STEP_SECONDS = 0.45


class Client:
    """Use as `async with Client(provider) as client`. Credentials come from the environment on entry.

    `timeout` is the deadline, in seconds, of every call that names none; 0 means no deadline.
    Closing ends this client's calls, watches and streams. It never stops or deletes a sandbox.
    """

    def __init__(self, provider: str, *, timeout: float = 60) -> None:
        with attributed(provider, "open"):
            if provider not in providers.PROVIDERS:
                raise invalid("provider", f"must be one of {', '.join(providers.PROVIDERS)}")
            check_timeout(timeout)
        self.provider = provider
        self._timeout = timeout
        self._session: tuple[Provider, Caller] | None = None

    async def __aenter__(self) -> Self:
        with attributed(self.provider, "open"):
            if self._session is not None:
                raise SandboxError(ErrorKind.FAILED, "the client is already open")
            # Importing an SDK takes a second or so.
            provider = await trio.to_thread.run_sync(providers.load, self.provider, abandon_on_cancel=True)
            caller = Caller(self.provider, Bridge(provider.translate), Relays(provider.translate), self._timeout)
            self._session = provider, caller
            try:
                await caller.call_ungated(provider.open, None)
            except BaseException:
                await self.__aexit__()
                raise
        return self

    async def __aexit__(self, *_: object) -> None:
        provider, caller = self._opened()
        self._session = None
        await caller.bridge.close(caller.relays.close, finish_background, provider.close, patience=_CLOSE_STEP_SECONDS)

    async def get(self, sandbox_id: str, /, *, timeout: float | None = None) -> Sandbox:
        """A new handle on a sandbox that exists, running or not. Otherwise SANDBOX_NOT_FOUND."""
        with attributed(self.provider, "get"):
            check_name(sandbox_id, "id")
            provider, caller = self._opened()
            backend = await caller.call_ungated(lambda: provider.get(sandbox_id), timeout)
        return Sandbox(backend, caller.with_own_gate())

    async def list(self, *, timeout: float | None = None) -> builtins.list[SandboxSummary]:
        """The account's sandboxes."""
        with attributed(self.provider, "list"):
            provider, caller = self._opened()
            return await caller.call_ungated(provider.list_all, timeout)

    async def find(self, name: str, *, timeout: float | None = None) -> builtins.list[SandboxSummary]:
        """Every sandbox with this name, which on Modal is "APP/NAME"."""
        with attributed(self.provider, "find"):
            check_name(name, "name")
            provider, caller = self._opened()
            return await caller.call_ungated(lambda: provider.find(name), timeout)

    def _opened(self) -> tuple[Provider, Caller]:
        if self._session is None:
            raise SandboxError(ErrorKind.FAILED, "the client is not open; use it in `async with`")
        return self._session
