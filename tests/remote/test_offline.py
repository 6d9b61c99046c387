"""What `OfflineConnection` takes for an outage."""

import errno

import pytest
import trio

from sandboxmount.remote import ConnectionState
from tests.harness import memory
from tests.harness.errnos import raises_errno
from tests.harness.waiting import until

MIB = 1 << 20
ROOT = b"/workspace"


@pytest.fixture
def box():
    return memory.Box(rtt=0.05)


async def test_silence_is_an_outage_until_the_sandbox_answers(box, autojump_clock):
    async with memory.connect(box, offline=True) as (remote, _):
        connection = remote.connection
        with box.down():
            with trio.fail_after(2.5), raises_errno(errno.EHOSTDOWN):
                await remote.stat(ROOT)
            since = connection.down_since
            await trio.sleep(100)
            assert since and (connection.is_offline, connection.down_since) == (True, since)
        await until(lambda: not connection.is_offline, 4)
        assert connection.down_since is None


@pytest.mark.parametrize("rtt", [0.05, 4], ids=["slow sandbox", "congested link"])
async def test_a_slow_transfer_is_no_outage(box, rtt, autojump_clock):
    async def transfer():
        box.network.rtt = rtt
        await trio.sleep(60)
        return "done"

    async with memory.connect(box, offline=True) as (remote, _):
        assert await remote.connection.call(transfer, 10 * MIB) == "done"
        assert remote.connection.state is ConnectionState.UP


@pytest.mark.parametrize("is_provider_held", [True, False])
async def test_questions_may_wait_behind_a_transfer(box, is_provider_held, autojump_clock):
    async def transfer():
        with box.down() if is_provider_held else box.network.holding():
            await trio.sleep(20)  # 10 MiB at 4 Mbit/s.
        return "done"

    async with memory.connect(box, offline=True) as (remote, _):
        assert await remote.connection.call(transfer, 10 * MIB) == "done"
        assert remote.connection.state is ConnectionState.UP


async def test_an_outage_beside_a_transfer_is_noticed_within_the_timeout(box, autojump_clock):
    async with memory.connect(box, offline=True, timeout=30) as (remote, _):
        with box.down(), trio.fail_after(31), raises_errno(errno.EHOSTDOWN):
            await remote.connection.call(trio.sleep_forever, 100 * MIB)


async def test_a_sandbox_that_hangs_is_an_outage_although_its_provider_answers(box, autojump_clock):
    async with memory.connect(box, offline=True) as (remote, _):
        with box.network.unanswered():
            with trio.fail_after(10), raises_errno(errno.EHOSTDOWN):
                await remote.stat(ROOT)
            for _ in range(200):
                await trio.sleep(0.5)
                assert remote.connection.is_offline
        await until(lambda: not remote.connection.is_offline, 40)


async def test_an_upload_goes_on_through_an_outage(box, autojump_clock):
    async def upload():
        with box.down():
            await until(lambda: remote.connection.is_offline)
        return "done"

    async with memory.connect(box, offline=True) as (remote, _):
        assert await remote.connection.call(upload, MIB, is_upload=True) == "done"
