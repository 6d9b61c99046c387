"""Change events, what happens when they are lost, and sleep."""

import contextlib
import glob
import os
from pathlib import Path

import pytest

from tests.harness.waiting import wait_for


def start_watching(scene):
    """Leave the root listed under a watch."""
    scene.wait_until_live()
    scene.sh("sandboxmount refresh .; ls")


@pytest.mark.mount("--ttl=60")
@pytest.mark.needs("events")
@pytest.mark.also_on("daytona", "modal", "local", "ssh", "podman")
def test_changes_are_pushed(scene):
    # `soon` gives up long before anything expires, so only an event can pass these.
    scene.sh("""
        mkdir -p d/e; echo one >d/e/f; settle; ls -lR; cat d/e/f; test ! -e d/new; fresh
        echo two >"$R/d/e/f"; touch "$R/d/new"; soon holds d/e/f two; soon test -e d/new
        mv "$R/d/e" "$R/moved"; soon test ! -e d/e/f; soon holds moved/f two
    """)


def assert_the_view_recovers(scene, **loss):
    start_watching(scene)
    scene.box.control(mute_watches=True)
    scene.sh('touch "$R/new"')
    scene.box.control(**loss)
    scene.eventually('test "$(ls)" = new', 5)


@pytest.mark.needs("daytona")
@pytest.mark.mount("--remote=direct")
def test_an_overflow_does_not_leave_a_stale_view(scene):
    assert_the_view_recovers(scene, overflow=True)


@pytest.mark.needs("standin")
@pytest.mark.also_on("daytona", "modal")
@pytest.mark.mount("--remote=direct")
def test_a_dropped_watch_does_not_leave_a_stale_view(scene):
    assert_the_view_recovers(scene, drop_watches=True)


@pytest.mark.needs("standin")
@pytest.mark.also_on("daytona", "modal")
@pytest.mark.mount("--idle=1", "--remote=direct")
def test_an_unused_mount_closes_its_watch_and_resumes_unnoticed(scene):
    wait_for(lambda: os.listdir(scene.mount.path) == [] and scene.box.control()["open_watches"])
    wait_for(lambda: not scene.box.control()["open_watches"])
    (scene.box.backing / "new").touch()
    assert os.listdir(scene.mount.path) == ["new"]
    wait_for(lambda: os.listdir(scene.mount.path) and scene.box.control()["open_watches"])


def watch_scripts(scene):
    """The processes on this machine that have an inotify watch on the sandbox's root."""
    mark, found = f" ino:{scene.box.backing.stat().st_ino:x} ", []
    for file in glob.glob("/proc/[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if Path(file).read_bytes().endswith(b"\0watch\0"):
                found += [file for each in Path(file).with_name("fdinfo").iterdir() if mark in each.read_text()]
    return found


@pytest.mark.needs("batched", "events")
@pytest.mark.also_on("daytona", "modal", "ssh")
@pytest.mark.mount("--idle=2")
def test_the_watch_script_exits_when_the_mount_sleeps_and_when_it_ends(scene):
    wait_for(lambda: os.listdir(scene.mount.path) == [] and watch_scripts(scene))
    wait_for(lambda: not watch_scripts(scene))
    (scene.box.backing / "new").touch()
    wait_for(lambda: os.listdir(scene.mount.path) == ["new"] and watch_scripts(scene))
    assert scene.mount.cli("unmount", scene.mount.path).returncode == 0
    wait_for(lambda: not watch_scripts(scene))
