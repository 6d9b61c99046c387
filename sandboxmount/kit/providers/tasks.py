"""asyncio helpers that the providers share."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_BACKGROUND_SECONDS = 30
_background: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.


class Condition:
    """Lets tasks wait for something that synchronous code makes true."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()


def on_this_loop(act: Callable[[T], Coroutine[Any, Any, None]]) -> Callable[[T], Awaitable[None]]:
    """Makes a callback safe to call from another thread's loop, as Modal's SDK does."""
    loop = asyncio.get_running_loop()

    def call(value: T) -> Awaitable[None]:
        if asyncio.get_running_loop() is loop:
            return act(value)
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(act(value), loop))

    return call


async def all_of(*steps: Awaitable[Any]) -> list[Any]:
    """Like `asyncio.gather`, but the first failure cancels the rest."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def in_background(clean_up: Awaitable[object]) -> None:
    """For work that nobody waits for, and whose failure does no harm."""

    async def run() -> None:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_BACKGROUND_SECONDS):
                await clean_up

    _background.add(task := asyncio.create_task(run()))
    task.add_done_callback(_background.discard)


async def finish_background() -> None:
    """Call this before closing a connection that the work may need. Cancelling it cancels none of the work."""
    if _background:
        await asyncio.wait(_background)


def in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """For waits of any length, which would fill the executor and hold up the interpreter's exit."""
    future = concurrent.futures.Future[T]()
    future.set_running_or_notify_cancel()  # From now on, cancelling the wait leaves this one free to take its result.

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="kit-wait", daemon=True).start()
    return asyncio.wrap_future(future)
