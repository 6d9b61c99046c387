"""Change events, what happens when they are lost, and sleep."""

import os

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
def test_an_overflow_does_not_leave_a_stale_view(scene):
    assert_the_view_recovers(scene, overflow=True)


@pytest.mark.needs("standin")
@pytest.mark.also_on("daytona", "modal")
def test_a_dropped_watch_does_not_leave_a_stale_view(scene):
    assert_the_view_recovers(scene, drop_watches=True)


@pytest.mark.needs("standin")
@pytest.mark.also_on("daytona", "modal")
@pytest.mark.mount("--idle=1")
def test_an_unused_mount_closes_its_watch_and_resumes_unnoticed(scene):
    wait_for(lambda: os.listdir(scene.mount.path) == [] and scene.box.control()["open_watches"])
    wait_for(lambda: not scene.box.control()["open_watches"])
    (scene.box.backing / "new").touch()
    assert os.listdir(scene.mount.path) == ["new"]
    wait_for(lambda: os.listdir(scene.mount.path) and scene.box.control()["open_watches"])
