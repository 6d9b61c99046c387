"""`kill -9` of a real mount."""

import os
import subprocess
import time

import pytest
import trio

from tests.harness.mounts import mounted
from tests.harness.real_workspaces import on
from tests.harness.sandboxes import sandbox
from tests.harness.users import run_bounded

# Each number is printed once every call that wrote it has returned.
WRITER = """
for i in $(seq 100000); do
    echo $i | cat >>log; echo $i | cat >tmp$i; mv tmp$i file$i; echo $i
done
"""


@pytest.fixture
def backing(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def settle(mount):
    done = run_bounded(["sync", mount.path])
    assert done.returncode == 0, done.stderr
    assert "parked" not in mount.log_text()


@pytest.mark.parametrize("options", [[], ["--write-back"]], ids=["waiting", "writeback"])
def test_a_kill_amid_a_stream_of_changes(backing, tmp_path, options):
    with sandbox("local", backing) as box, mounted(box, tmp_path / "state", options, timeout=60) as mount:
        with subprocess.Popen(["sh", "-ec", WRITER], cwd=mount.path, stdout=subprocess.PIPE) as writer:
            lines = [writer.stdout.readline() for _ in range(25)]
            mount.crash()
            acknowledged = int([*lines, *writer.stdout][-1])
        mount.start()
        settle(mount)
    logged = (backing / "log").read_text().split()
    assert logged in [[str(number + 1) for number in range(count)] for count in (acknowledged, acknowledged + 1)]
    files = {path.name: path.read_text() for path in backing.iterdir() if path.name != "log"}
    for number in range(1, acknowledged + 1):
        assert files.pop(f"file{number}") == f"{number}\n"
    last = acknowledged + 1
    assert files in ({}, {f"tmp{last}": ""}, {f"tmp{last}": f"{last}\n"}, {f"file{last}": f"{last}\n"})


def test_a_kill_between_a_change_and_its_reply(backing, tmp_path):
    (backing / "log").write_bytes(b"one ")
    with (
        sandbox("modal", backing, rtt_ms=80) as box,
        mounted(box, tmp_path / "state", ["--write-back"], timeout=60) as mount,
    ):
        descriptor = os.open(mount.path / "log", os.O_WRONLY | os.O_APPEND)
        os.write(descriptor, b"two")
        os.close(descriptor)
        while (backing / "log").read_bytes() == b"one ":
            time.sleep(0.001)
        mount.crash()
        mount.start()
        settle(mount)
    assert {path.name: path.read_bytes() for path in backing.iterdir()} == {"log": b"one two"}


@on("local-writeback")
async def test_a_write_after_our_removal_of_another_link_is_no_conflict_for_the_next_mount(real):
    real.put("f", b"old")
    async with real.crashing_mount() as drive:
        await drive.link("f", "g")
        file = await drive.open("f", os.O_WRONLY)
        await trio.sleep(0.02)  # So that the removal moves the ctime.
        await drive.unlink("g")
        await drive.fs.sync()
        await drive.write(file, 0, b"new")
        with real.network.holding("apply"):
            await drive.close(file)
            await real.crash()
    async with real.mount() as drive:
        await drive.fs.sync()
    assert real.contents() == {"f": b"new"}
