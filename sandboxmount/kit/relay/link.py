"""Waits for a sandbox that cannot be reached."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from sandboxmount.kit._bridge import Translate
from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import State
from sandboxmount.kit.providers.base import Backend, no_such_sandbox

T = TypeVar("T")

_ATTEMPT_SECONDS = 15
_LONG_ATTEMPT_SECONDS = 30
_SHORT_ATTEMPTS = 2  # In a row. Short ones notice the link's return sooner, and only a long one suits a slow link.
_LONGEST_PAUSE = 3


@dataclass(frozen=True)
class Link:
    backend: Backend
    translate: Translate

    def as_sandbox_error(self, error: Exception) -> SandboxError:
        if isinstance(error, SandboxError):
            return error
        is_ours = type(error) is TimeoutError
        translated = SandboxError(ErrorKind.TIMEOUT, "the sandbox did not answer") if is_ours else self.translate(error)
        translated.__cause__ = error
        return translated

    async def retry(self, attempt: Callable[[], Awaitable[T]], deadline: float) -> T:
        """Repeat `attempt` until `deadline`. The state is asked first, since a request could wake a stopped sandbox."""
        pause, cause, timed_out = 0.1, None, 0
        while (left := deadline - time.monotonic()) > 0:
            state = None
            is_long = timed_out % (_SHORT_ATTEMPTS + 1) == _SHORT_ATTEMPTS
            seconds = _LONG_ATTEMPT_SECONDS if is_long else _ATTEMPT_SECONDS
            try:
                async with asyncio.timeout(min(left, seconds)):
                    state = await self.backend.state()
                if state is State.RUNNING:
                    async with asyncio.timeout(min(deadline - time.monotonic(), seconds)):
                        return await attempt()
            except Exception as error:
                cause = self.as_sandbox_error(error)
                timed_out += cause.kind is ErrorKind.TIMEOUT
                if cause.kind is ErrorKind.UNAUTHENTICATED:
                    raise cause from cause.__cause__
            if state is State.GONE:
                raise no_such_sandbox(self.backend.id, " any more")
            if state is State.STOPPED:
                raise SandboxError(ErrorKind.SANDBOX_STOPPED, "the sandbox has stopped")
            await asyncio.sleep(max(pause, cause.retry_after or 0 if cause else 0))
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise SandboxError(ErrorKind.UNREACHABLE, "the link was down for too long") from cause
