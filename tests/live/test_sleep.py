"""An unused mount leaves the sandbox alone, and no mount starts one unasked."""

import errno

import pytest
import trio

from tests.harness.driver import unmounted
from tests.harness.waiting import until
from tests.live.support import NEVER, make_files, shows, watched

TTL = 0.2


@pytest.mark.parametrize("provider", ["daytona", "modal"])
async def test_a_sleeping_mount_makes_no_calls_and_resumes_unnoticed(provider, make_box, tmp_path):
    box = make_box(provider)
    make_files(box.backing, "f")
    async with unmounted(box, tmp_path, ttl=NEVER, idle=0.5, direct=True) as drive, drive.opened("f") as handle:
        await watched(drive, "")
        await until(lambda: box.control()["open_watches"] == 0)
        assert drive.fs.status().freshness == "asleep"
        await trio.sleep(0.2)
        box.requests(reset=True)
        make_files(box.backing, "new")
        await drive.fs.statfs()
        await trio.sleep(1)
        assert not box.requests()

        assert await drive.listdir() == ["f", "new"]
        assert await drive.read(handle, 0, 10) == b"f"
        await watched(drive, "")
        assert drive.fs.status().freshness == "live"


@pytest.mark.parametrize("when", ["watching", "asleep"])
async def test_a_stopped_sandbox_is_not_woken(when, make_box, tmp_path):
    box = make_box("daytona", "--wake-on-request")
    async with unmounted(box, tmp_path, ttl=TTL, idle=0.5 if when == "asleep" else 0, direct=True) as drive:
        await watched(drive, "")
        if when == "asleep":
            await until(lambda: box.control()["open_watches"] == 0)
        box.stop()
        await until(lambda: drive.fs.status().freshness != "live")
        await trio.sleep(TTL)
        for _ in range(5):
            with pytest.raises(OSError) as caught:
                await drive.listdir()
            assert caught.value.errno == errno.EHOSTDOWN
            await trio.sleep(0.1)
        assert (box.control()["status"], drive.fs.status().link) == ("stopped", "stopped")

        make_files(box.backing, "new")
        box.control(status="running")
        await until(lambda: drive.fs.note_use() or drive.fs.status().link == "up")
        await shows(drive, "", "new")
