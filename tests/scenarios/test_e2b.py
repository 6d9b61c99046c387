"""On E2B, looking never resumes a sandbox or lengthens its life, and no process of ours is left behind."""

import os

import pytest

from tests.harness.sandboxes import sandbox
from tests.harness.scene import scene_of
from tests.harness.waiting import wait_for

GET = "GET /sandboxes/{sid}"
HOLD_A_LOCK = """
touch locked; flock -F locked sh -c 'touch "$0"; exec sleep 100' "$T/held" >/dev/null 2>&1 &
soon rm "$T/held"; echo $!
"""


@pytest.fixture
def box(tmp_path):
    with sandbox("e2b", tmp_path, rtt_ms=4, extra=["--auto-resume"]) as box:
        box.control(ends_in=280)  # A `connect` would move this.
        yield box


def life(box):
    report = box.control()
    return report["status"], report["resumes"], report["ends_at"]


def running(box):
    return box.control()["processes"]


def test_a_mount_neither_extends_a_sandbox_nor_undoes_a_pause(box):
    _, _, end = life(box)
    with scene_of(box, "--timeout=5") as scene:
        scene.wait_until_live()
        scene.sh('echo kept >file; settle; sandboxmount status "$M" | grep "Deleted at"; sandboxmount doctor "$SOURCE"')
        wait_for(lambda: all(" watch" in command for command in running(box)))
        assert life(box) == ("running", 0, end)

        with box.link.down():  # A request that is on its way during a pause does undo it.
            box.control(status="stopped", reset=True)
        wait_for(lambda: box.requests()[GET] >= 4)
        scene.sh(f"""
            fails cat missing; sandboxmount status "$M" | grep -i stopped; cd /
            sandboxmount list | grep {box.id}; sandboxmount doctor "$SOURCE" | grep "is stopped"
        """)
        assert (life(box), set(box.requests())) == (("stopped", 0, end), {GET, "GET /v2/sandboxes"})

        box.control(status="running")
        scene.eventually('echo again >file; settle; holds "$R/file" again')
    assert life(box) == ("running", 0, end)


def test_unmounting_leaves_nothing_running(box):
    with scene_of(box) as scene:
        scene.wait_until_live()
        scene.sh('head -c 3M /dev/urandom >big; flock big true; sandboxmount exec -- cmp big "$W/big"')
        assert running(box)
    wait_for(lambda: not running(box))


@pytest.mark.needs("e2b", "batched")
@pytest.mark.also_on("e2b")
@pytest.mark.mount("--timeout=5")
@pytest.mark.parametrize("ending", ["kill", "cut"])
def test_our_processes_end_by_themselves(scene, ending):
    scene.wait_until_live()
    holder = int(scene.sh(HOLD_A_LOCK))
    try:
        scene.sh("echo x >file; settle")
        assert running(scene.box)
        scene.mount.crash() if ending == "kill" else scene.box.link.hold()
        wait_for(lambda: not running(scene.box), 100, pause=1)
    finally:
        scene.box.link.release()
        os.kill(holder, 9)
