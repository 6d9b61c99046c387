"""Waits for a sandbox that is between states, since Daytona answers a start then with a conflict."""

import asyncio
from collections.abc import Awaitable, Callable

from sandboxmount.kit._types import State

_CHANGING = ("queued", "creating", "starting", "stopping", "pausing")
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 1.0


async def settled_state(refresh: Callable[[], Awaitable[State]], native_state: Callable[[], str | None]) -> State:
    """Only the caller's deadline bounds the wait."""
    pause = _FIRST_PAUSE
    while (state := await refresh()) is not State.GONE and native_state() in _CHANGING:
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return state
