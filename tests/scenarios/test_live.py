"""Change events, what happens when they are lost, and sleep."""

import time

import pytest

from tests.daemon.support import wait_for


def start_watching(scene):
    """Use the mount until the sandbox has a watch open, and list once more under that watch."""
    wait_for(lambda: scene.sh("ls; sleep 0.3; echo listed") and scene.box.control()["open_watches"])
    scene.sh("fresh; ls")


@pytest.mark.mount("--ttl=60")
@pytest.mark.also_on("daytona", "modal", "local")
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
    scene.sh('touch "$R/new"; sleep 0.3')
    scene.box.control(**loss)
    scene.eventually('test "$(ls)" = new', 5)


@pytest.mark.needs("daytona")
def test_an_overflow_does_not_leave_a_stale_view(scene):
    assert_the_view_recovers(scene, overflow=True)


@pytest.mark.needs("standin")
@pytest.mark.also_on("daytona", "modal")
def test_a_dropped_watch_does_not_leave_a_stale_view(scene):
    assert_the_view_recovers(scene, drop_watches=True)


@pytest.mark.needs("daytona")
@pytest.mark.standin("--max-watch-dirs=8")
def test_a_tree_too_wide_to_watch_is_stale_for_30_s_at_most(scene):
    scene.sh('for i in $(seq 40); do mkdir "$R/$i"; done; fresh; ls -R; for i in $(seq 40); do touch "$R/$i/f"; done')
    scene.eventually('test "$(find . -name f | wc -l)" = 40', 33)


@pytest.mark.needs("standin")
@pytest.mark.also_on("daytona", "modal")
@pytest.mark.mount("--idle=2")
def test_an_unused_mount_lets_the_sandbox_sleep(scene):
    scene.sh("ls; cd /; sleep 6")
    assert scene.box.control(reset=True)["open_watches"] == 0
    (scene.box.backing / "new").touch()
    time.sleep(5)
    assert not scene.box.requests()
    scene.sh('test "$(ls)" = new')
