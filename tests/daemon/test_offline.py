"""Starting, using and ending an `--offline` mount with no link."""

import contextlib
import os
import pkgutil
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace
from unittest import mock

import pytest

from sandboxmount import vfs
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.daemon import attach
from sandboxmount.daemon.source import Source
from sandboxmount.kit import providers
from sandboxmount.remote import Wait
from tests.daemon.support import refused, shell, status_of, succeeds
from tests.harness.driver import Driver
from tests.harness.sandboxes import sandbox
from tests.harness.waiting import until, wait_for


def test_commands_with_no_link(place):
    mount = place("daytona", "--offline", "--timeout=5")
    backing = mount.box.backing
    (backing / "f").write_text("seen\n")
    mount.start()
    shell(mount, "cat f")
    assert (status_of(mount)["offline"], status_of(mount)["down_since"]) == (True, None)
    with mount.box.link.down():
        shell(mount, "echo one >>f; sync f")
        refused(mount.cli("sync", mount.path), ExitCode.UNREACHABLE, "cannot deliver 1 change")
        assert mount.stop() == 0

        mount.start()
        shell(mount, 'test "$(echo $(cat f))" = "seen one"; echo two >>f')
        report = status_of(mount)
        assert (report["link"], bool(report["down_since"])) == ("down", True)
        assert "files are shown as last seen" in succeeds(mount.cli("status", mount.path))
        refused(mount.cli("exec", "true", cwd=mount.path), ExitCode.EXEC_FAILED, "cannot be reached")
        refused(mount.cli("unmount", mount.path), ExitCode.UNREACHABLE, "--keep")
        assert "kept 2 unsent changes" in mount.cli("unmount", "--keep", mount.path).stderr
        assert mount.daemon.wait(30) == 0

        mount.start()
    wait_for(lambda: (backing / "f").read_text() == "seen\none\ntwo\n", 60)
    assert succeeds(mount.cli("exec", "cat", "f", cwd=mount.path)) == "seen\none\ntwo\n"


@pytest.mark.parametrize("command", [["sync"], ["exec", "true"], ["unmount"]], ids=lambda command: command[0])
def test_a_command_waits_for_a_link_that_is_coming_back(place, command):
    mount = place("daytona", "--offline")
    mount.start()
    shell(mount, "ls")
    with ThreadPoolExecutor() as pool:
        with mount.box.link.down():
            shell(mount, "echo mine >f")
            wait_for(lambda: mount.ask("status")["link"] == "down")
            place_given = ["-C", mount.path] if command[0] == "exec" else [mount.path]
            running = pool.submit(mount.cli, command[0], *place_given, *command[1:])
            assert not wait([running], timeout=3).done
        succeeds(running.result())
    assert (mount.box.backing / "f").read_text() == "mine\n"


@pytest.fixture
def box(tmp_path, monkeypatch):
    """The start is patient here, so that a loaded machine does not look like an outage."""
    (tmp_path / "files/d").mkdir(parents=True)
    (tmp_path / "files/d/f").write_text("seen")
    monkeypatch.setattr(Wait.START, "seconds", 60)
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CACHE", "STATE")}
    with (
        sandbox("daytona", tmp_path / "files", extra=["--wake-on-request"]) as box,
        mock.patch.dict(os.environ, box.env | homes),
    ):
        yield box


@contextlib.asynccontextmanager
async def attached(box, name=None, **settings):
    source = Source(box.provider, name or box.id, f"{box.root}/d")
    async with attach.attach(source, vfs.Settings(offline=True, write_back=True, **settings)) as opened:
        yield Driver(opened.fs)


async def read_once(box, name=None, **settings):
    async with attached(box, name, **settings) as drive:
        return await drive.read_file("f"), drive.fs.status().link


async def failure_of(box, **settings):
    with pytest.raises(Failure) as caught:
        await read_once(box, **settings)
    return caught.value.code


async def test_a_stopped_sandbox_is_mounted_from_the_cache_and_not_woken(box):
    box.stop()
    assert await failure_of(box) == ExitCode.STOPPED
    box.control(status="running")
    await read_once(box)
    box.stop()
    for read_only in (False, True):
        assert await read_once(box, read_only=read_only) == (b"seen", "stopped")
    assert await failure_of(box, keeps_cache=False) == ExitCode.STOPPED
    assert box.control()["status"] == "stopped"
    assert await read_once(box, start=True) == (b"seen", "up")


async def test_a_name_finds_its_cache_with_no_link(box, monkeypatch):
    await read_once(box, "standin")
    monkeypatch.setattr(Wait.START, "seconds", 0.2)
    with box.link.down():
        for name in ("standin", box.id):
            assert await read_once(box, name) == (b"seen", "down")


async def test_importing_the_sdk_is_no_outage(box, monkeypatch):
    def resolve_name(name):
        if not imported:
            time.sleep(Wait.START.seconds + 1)
        imported.append(name)
        return pkgutil.resolve_name(name)

    imported = []
    await read_once(box)
    monkeypatch.setattr(Wait.START, "seconds", 8)
    monkeypatch.setattr(providers, "pkgutil", SimpleNamespace(resolve_name=resolve_name))
    assert await read_once(box) == (b"seen", "up")


async def test_a_start_is_as_patient_as_the_last_mounts_link_was_slow(tmp_path, monkeypatch):
    (tmp_path / "files/d").mkdir(parents=True)
    (tmp_path / "files/d/f").write_text("seen")
    monkeypatch.setattr(Wait.START, "seconds", 0.01)
    monkeypatch.setattr(Wait.START, "latencies", 200)
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CACHE", "STATE")}
    with sandbox("daytona", tmp_path / "files", rtt_ms=150) as box, mock.patch.dict(os.environ, box.env | homes):
        for _ in range(2):
            assert await read_once(box) == (b"seen", "up")


async def test_what_is_no_outage_fails_the_start(box):
    await read_once(box)
    with mock.patch.dict(os.environ, {"DAYTONA_API_KEY": "wrong"}):
        assert await failure_of(box) == ExitCode.CREDENTIALS
    shutil.rmtree(box.backing / "d")
    assert await failure_of(box) == ExitCode.USAGE
    box.delete()
    assert await failure_of(box) == ExitCode.GONE


async def test_a_directory_that_went_during_the_outage_is_reported(box):
    await read_once(box)
    box.stop()
    async with attached(box) as drive:
        shutil.rmtree(box.backing / "d")
        box.control(status="running")
        await until(lambda: "cannot be opened" in drive.fs.status().link_reason, 60)
        assert await drive.read_file("f") == b"seen"
