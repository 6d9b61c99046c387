"""The lock under which pyfuse3's tasks take turns at reading requests."""

import pyfuse3
import trio
import trio.testing

from sandboxmount.fuse import request_loop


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
    with request_loop.installed():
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
