"""An unused mount leaves the sandbox alone, and no mount starts one unasked."""

import errno

import pytest
import trio

from sandboxmount.kit import State
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.trees import make_files
from tests.harness.waiting import until
from tests.harness.watching import NEVER, shows, watched

IDLE = 10


async def test_a_sleeping_mount_makes_no_calls_and_resumes_unnoticed(box, tmp_path, autojump_clock):
    make_files(box.files, "f")
    async with unmounted(box, tmp_path, ttl=NEVER, idle=IDLE) as drive, drive.opened("f") as file:
        await watched(drive)
        await trio.sleep(IDLE + 1)
        assert (drive.fs.status().freshness, box.watches.open) == ("asleep", [])
        box.network.calls.clear()
        box.watches.requests.clear()
        make_files(box.files, "new")
        await drive.fs.statfs()
        await trio.sleep(NEVER / 2)
        assert (box.network.calls, box.watches.requests) == ([], [])

        assert await drive.listdir() == ["f", "new"]
        assert await drive.read(file, 0, 10) == b"f"
        await trio.sleep(1)
        assert drive.fs.status().freshness == "live"


@pytest.mark.parametrize("freshness", ["live", "asleep"])
async def test_a_stopped_sandbox_is_not_woken(freshness, tmp_path, autojump_clock):
    box = memory.Box(rtt=0.001, wakes_on_request=True)
    async with unmounted(box, tmp_path, idle=IDLE) as drive:
        await watched(drive)
        await trio.sleep(IDLE + 1 if freshness == "asleep" else 0)
        assert drive.fs.status().freshness == freshness
        box.stop()
        for pause in (0.1, 1, 5, 60, 60):
            await trio.sleep(pause)
            with raises_errno(errno.EHOSTDOWN):
                await drive.listdir()
        assert (box.status, drive.fs.status().link) == (State.STOPPED, "stopped")

        make_files(box.files, "new")
        box.resume()
        await until(lambda: drive.fs.status().link == "up")
        await shows(drive, "", "new")


async def test_the_end_of_a_real_watch_does_not_wake_a_stopped_sandbox(make_box, tmp_path):
    box = make_box("daytona", "--wake-on-request")
    async with unmounted(box, tmp_path, direct=True) as drive:
        await watched(drive)
        box.stop()
        await until(lambda: drive.fs.status().freshness != "live")
        with raises_errno(errno.EHOSTDOWN):
            await drive.listdir()
        assert (box.control()["status"], drive.fs.status().link) == ("stopped", "stopped")

        make_files(box.backing, "new")
        box.control(status="running")
        await until(lambda: drive.fs.status().link == "up")
        await shows(drive, "", "new")
