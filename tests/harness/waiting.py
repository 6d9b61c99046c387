"""Waiting for something that gives no signal."""

import inspect
import time

import trio


async def until(condition, seconds=20):
    """`condition` may be a coroutine function."""
    with trio.fail_after(seconds):
        while True:
            result = condition()
            if await result if inspect.isawaitable(result) else result:
                return
            await trio.sleep(0.01)


def wait_for(condition, seconds=30, pause=0.02):
    """As `until`, outside trio. Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(pause)
    return result
