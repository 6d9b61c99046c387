"""Delivery through the real SDKs, to providers that lose replies and connections."""

import os
import random

import trio

from sandboxmount.remote.batched import workers
from tests.harness.real_workspaces import on
from tests.harness.waiting import until
from tests.harness.workspaces import MIB
from tests.vfs.outbox.kinds import (
    ALL_DONE,
    KINDS,
    set_up_all,
    states,
)

# Every request by which a change can set out, and a failure that neither SDK retries by itself.
CARRIERS = {
    "daytona": (("POST /processes", "POST /processes/{pid}/stdin"), 0),
    "modal": (("TaskExecStart", "TaskExecStdinWrite"), "NOT_FOUND"),
}


@on("daytona", "modal-writeback", "modal-direct", "daytona-direct-writeback")
async def test_a_reply_that_the_provider_loses(real):
    routes, status = CARRIERS[real.box.provider]
    set_up_all(real)
    async with real.mount() as drive:
        for kind in KINDS:
            await kind.warm_up(drive)
            for route in routes:
                real.box.control(fail={"route": route, "status": status, "after": True})
            await kind.act(drive)
            await drive.fs.sync()
            assert real.box.control()["faults_pending"] < len(routes)
            real.box.control(heal=True)
        real.assert_nothing_left(drive)
    assert states(real) == ALL_DONE


@on("daytona", "modal-writeback", "modal-direct", "daytona-direct-writeback")
async def test_connections_cut_with_requests_in_flight(real):
    set_up_all(real)
    async with real.mount() as drive:
        for kind in KINDS:
            await kind.warm_up(drive)
        async with trio.open_nursery() as callers:
            with real.box.link.down():
                for kind in KINDS:
                    callers.start_soon(kind.act, drive)
                await until(real.requests)
        await drive.fs.sync()
        real.assert_nothing_left(drive)
    assert states(real) == ALL_DONE


@on("daytona", "modal")
async def test_concurrent_callers_cost_the_provider_few_requests(real):
    async with real.mount() as drive:
        await drive.listdir()
        real.box.requests(reset=True)
        async with trio.open_nursery() as callers:
            for number in range(100):
                callers.start_soon(drive.write_file, str(number), b"x")
        assert len(real.contents()) == 100
        assert real.box.requests().total() <= 25


@on("daytona", "modal-direct")
async def test_only_changed_ranges_are_sent(real, monkeypatch):
    monkeypatch.setattr(workers, "MOST_WORKERS", 1)  # Each spare script that starts meanwhile is 50 kB on the link.
    data = bytearray(random.Random(3).randbytes(8 * MIB))
    real.put("f", data)
    async with real.mount() as drive, drive.opened("f", os.O_WRONLY) as handle:
        before = real.box.link.bytes_moved()
        for offset in (5, 3 * MIB, 8 * MIB - 2):
            await drive.write(handle, offset, b"patch")
            data[offset : offset + 5] = b"patch"
        await drive.fsync(handle)
        assert real.box.link.bytes_moved() - before < 100_000
    assert real.contents() == {"f": data}
