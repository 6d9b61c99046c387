"""A slow link is no outage, and a link that is coming back is waited for."""

import errno
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote import ConnectionState, Patience, Wait, background, batched
from sandboxmount.remote.batched.script import protocol
from sandboxmount.remote.pool import Pool
from tests.harness import memory
from tests.harness.errnos import raises_errno

ROOT = b"/workspace"
TIMEOUT = 30

both_modes = pytest.mark.parametrize("offline", [False, True], ids=["default", "offline"])


@pytest.fixture
def box():
    return memory.Box(rtt=0.05)


async def lose_link(remote):
    with pytest.raises(OSError, match="sandbox"):
        await remote.stat(ROOT)
    assert remote.connection.state is ConnectionState.DOWN


async def assert_outage_is_noticed_quickly(box, remote):
    with box.down(), trio.fail_after(2.5):
        await lose_link(remote)


@asynccontextmanager
async def down_for(box, seconds):
    async def outage(task_status):
        with box.down():
            task_status.started()
            await trio.sleep(seconds)

    async with background() as nursery:
        await nursery.start(outage)
        yield


@both_modes
@pytest.mark.parametrize("rtt", [2, 6, 25])
async def test_a_link_that_returns_slow_is_used_and_stays_up(box, offline, rtt, autojump_clock):
    async with memory.connect(box, offline=offline) as (remote, _):
        with box.down():
            await lose_link(remote)
            box.network.rtt = rtt
        with trio.fail_after(4 * rtt + 10):
            await remote.connection.wait_up()
        for _ in range(20):
            await remote.stat(ROOT)
            await trio.sleep(10)
            assert remote.connection.state is ConnectionState.UP


async def test_a_long_transfer_survives_slow_probes(box, autojump_clock):
    async with memory.connect(box) as (remote, _):
        box.network.rtt = remote.connection.patience.latency = 6
        await remote.connection.call(partial(trio.sleep, 5 * TIMEOUT), size=100 << 20)


async def test_a_mount_that_is_starting_has_the_whole_timeout(box, autojump_clock):
    async with memory.connect(box, offline=True) as (remote, _):
        with remote.connection.starting():
            async with down_for(box, TIMEOUT - 5):
                await remote.stat(ROOT)
        await trio.sleep(1)
        await assert_outage_is_noticed_quickly(box, remote)


@both_modes
async def test_lost_questions_do_not_hide_the_links_return(box, offline, autojump_clock):
    async def lost(_):
        await trio.sleep_forever()

    async with memory.connect(box, offline=offline) as (remote, _):
        remote.connection.patience.latency = 6
        box.network.round_trip = lost
        await lose_link(remote)
        await trio.sleep(1000)
        del box.network.round_trip
        with trio.fail_after(9):
            await remote.connection.wait_up()


@pytest.mark.parametrize("held", [3, 20])
async def test_an_answer_that_an_outage_held_up_does_not_make_a_fast_link_slow(box, held, autojump_clock):
    async def held_up(take_effect):
        await released.wait()
        await trio.sleep(0.05)
        return take_effect()

    async with memory.connect(box, offline=True) as (remote, _):
        released, box.network.round_trip = trio.Event(), held_up
        await lose_link(remote)
        await trio.sleep(held)
        released.set()
        del box.network.round_trip
        await remote.connection.wait_up()
        await trio.sleep(1)
        await assert_outage_is_noticed_quickly(box, remote)


async def test_a_link_that_has_become_fast_has_its_outages_noticed_quickly_again(box, autojump_clock):
    async with memory.connect(box, offline=True) as (remote, _):
        for _ in range(2):
            with remote.connection.patience.measuring():
                await trio.sleep(5)
        for _ in range(70):
            await remote.stat(ROOT)
            await trio.sleep(1)
        await assert_outage_is_noticed_quickly(box, remote)


async def test_no_wait_grows_past_the_timeout(autojump_clock):
    assert {Patience(TIMEOUT, latency=100).seconds(wait) for wait in Wait} == {TIMEOUT}


@both_modes
async def test_waiting_for_the_link_probes_at_once(box, offline, autojump_clock):
    async with memory.connect(box, offline=offline, idle=60) as (remote, _):
        with box.down():
            await lose_link(remote)
            await trio.sleep(100)
        with trio.fail_after(0.5):
            await remote.connection.wait_for_link()
        assert remote.connection.state is ConnectionState.UP


@both_modes
async def test_work_waits_for_a_link_that_returns_within_the_timeout(box, offline, autojump_clock):
    async with memory.connect(box, offline=offline) as (remote, _), down_for(box, 100):
        await lose_link(remote)
        began = trio.current_time()
        with raises_errno(errno.EHOSTDOWN):
            await remote.connection.despite_outage(lambda: remote.stat(ROOT))
        assert trio.current_time() - began == pytest.approx(TIMEOUT)
        await trio.sleep_until(80)
        assert (await remote.connection.despite_outage(lambda: remote.stat(ROOT))).is_directory


async def test_work_waits_through_an_outage_that_begins_meanwhile(box, autojump_clock):
    async with memory.connect(box, offline=True) as (remote, _), down_for(box, 15):
        assert (await remote.connection.despite_outage(lambda: remote.stat(ROOT))).is_directory


@both_modes
@pytest.mark.parametrize("status", [kit.State.STOPPED, kit.State.GONE])
async def test_work_does_not_wait_for_a_sandbox_that_is_not_running(box, offline, status, autojump_clock):
    async with memory.connect(box, offline=offline) as (remote, _):
        with box.down():
            await lose_link(remote)
            box.status = status
        with trio.fail_after(1), raises_errno(errno.EHOSTDOWN):
            await remote.connection.despite_outage(lambda: remote.stat(ROOT))


async def test_work_does_not_wait_for_credentials_that_are_refused(box, autojump_clock):
    async def refuse(_):
        await trio.sleep(0.05)
        raise SandboxError(ErrorKind.UNAUTHENTICATED, "the key has expired")

    async with memory.connect(box) as (remote, _):
        box.network.round_trip = refuse
        with trio.fail_after(1), raises_errno(errno.EHOSTDOWN):
            await remote.connection.despite_outage(lambda: remote.stat(ROOT))


@pytest.mark.parametrize(("latency", "starts"), [(5, 1), (0, 2)], ids=["measured", "not yet measured"])
async def test_a_script_waits_for_a_first_request_that_is_slow_to_arrive(latency, starts, tmp_path, monkeypatch):
    async def send_late(process, data):
        processes.add(process)
        await trio.sleep(protocol.LINGER + 1)
        if len(processes) < starts:
            await process.wait()
        await send(process, data)

    send, processes = kit.Process.send, set()
    monkeypatch.setattr(kit.Process, "send", send_late)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    async with kit.Client("local") as client, background() as nursery:
        pool = Pool(await client.get("local"))
        assert await batched.connect(pool, bytes(tmp_path), "owner", Patience(TIMEOUT, latency), nursery)
    assert len(processes) == starts
