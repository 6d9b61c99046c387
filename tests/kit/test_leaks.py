"""A client that lives for weeks keeps nothing of the calls, processes and watches that are over."""

import asyncio
import gc

import pytest
import trio

from sandboxmount import kit

ROUNDS = 8


def census():
    gc.collect()
    return sum(issubclass(type(thing), asyncio.Task | kit.Process | kit.Watch) for thing in gc.get_objects())


@pytest.mark.needs_python
async def test_nothing_outlives_its_use(sandbox, scratch):
    async def use():
        async with sandbox.watch(scratch), sandbox.spawn(["cat"]) as process:
            await process.send(b"x")
            await process.receive()
            await process.close_stdin()
        with trio.move_on_after(0.002):
            await sandbox.run(["true"])

    before = census()
    for _ in range(ROUNDS):
        await use()
    with trio.fail_after(20):
        while census() >= before + ROUNDS:  # noqa: ASYNC110
            await trio.sleep(0.1)
