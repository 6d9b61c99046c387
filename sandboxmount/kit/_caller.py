"""What every call has in common: a deadline, a gate, and errors that say where they came from."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import trio

from sandboxmount.kit._bridge import Bridge
from sandboxmount.kit._checks import check_timeout
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit.relay import Relays

T = TypeVar("T")


@contextlib.contextmanager
def attributed(provider: str, operation: str) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        error.provider = error.provider or provider
        error.operation = error.operation or operation
        raise


@dataclass(frozen=True)
class Caller:
    provider: str
    bridge: Bridge
    relays: Relays
    default_timeout: float
    gate: trio.Lock = field(default_factory=trio.Lock)

    def with_own_gate(self) -> "Caller":
        return replace(self, gate=trio.Lock())

    def operation(self, name: str) -> contextlib.AbstractContextManager[None]:
        return attributed(self.provider, name)

    @contextlib.contextmanager
    def deadline(self, timeout: float | None) -> Iterator[None]:
        seconds = self.default_timeout if timeout is None else timeout
        check_timeout(seconds)
        with trio.move_on_after(seconds or float("inf")) as scope:
            yield
        if scope.cancelled_caught:
            raise SandboxError(ErrorKind.TIMEOUT, f"no answer within {seconds:g} s")

    async def call(self, work: Callable[[], Awaitable[T]], timeout: float | None) -> T:
        """The deadline includes the wait for the gate."""
        with self.deadline(timeout):
            async with self.gate:
                return await self.bridge.call(work)

    async def call_ungated(self, work: Callable[[], Awaitable[T]], timeout: float | None) -> T:
        with self.deadline(timeout):
            return await self.bridge.call(work)
