"""How pyfuse3's tasks take turns, with each other and with the rest of the daemon."""

import errno
import os

import pyfuse3
import pytest
import trio
import trio.testing

from sandboxmount.fuse import request_loop
from sandboxmount.fuse.interrupts import InterruptOn, Interrupts, Request


async def test_one_task_reads_on_until_a_request_makes_it_wait():
    readers = []

    async def serve(name):
        while True:
            async with pyfuse3.trio.Lock():
                request = await requests.receive()
            readers.append(name)
            if request == "slow":
                await trio.sleep_forever()

    send, requests = trio.open_memory_channel(5)
    with request_loop.installed(request_loop.RequestWait()):
        async with trio.open_nursery() as nursery:
            for name in "ab":
                nursery.start_soon(serve, name)
                await trio.testing.wait_all_tasks_blocked()
            for request in ("quick", "quick", "slow", "quick", "quick"):
                send.send_nowait(request)
            await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
    assert "".join(readers) == "aaabb"
    assert pyfuse3.trio is trio


async def test_an_endless_run_of_requests_lets_other_tasks_run():
    async def serve():
        for _ in range(1_000_000):
            await pyfuse3.trio.lowlevel.wait_readable(device)
        pytest.fail("the other task was starved")

    device = os.eventfd(1)
    with request_loop.installed(request_loop.RequestWait()), open(device, "rb"):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            for _ in range(10):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()


@pytest.mark.parametrize("is_too_late", [False, True])
async def test_an_interrupt_ends_one_request_and_spares_the_next(is_too_late):
    interrupts, results = Interrupts(None), []

    async def serve():
        for is_interrupted in (True, False, True, False):
            request = Request(interrupts, 0, InterruptOn.KILLED)
            try:
                with request:
                    if is_interrupted:
                        request.cancel()
                    if not (is_interrupted and is_too_late):
                        await trio.lowlevel.checkpoint()
                results.append(0)
            except OSError as error:
                results.append(error.errno)

    with request_loop.installed(request_loop.RequestWait()):
        async with pyfuse3.trio.open_nursery() as nursery:
            nursery.start_soon(serve, name="worker")
    assert results == [0 if is_too_late else errno.EINTR, 0] * 2
