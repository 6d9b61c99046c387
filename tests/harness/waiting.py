"""Waiting for something that gives no signal."""

import inspect

import trio


async def until(condition, seconds=20):
    """`condition` may be a coroutine function."""
    with trio.fail_after(seconds):
        while True:
            result = condition()
            if await result if inspect.isawaitable(result) else result:
                return
            await trio.sleep(0.01)
