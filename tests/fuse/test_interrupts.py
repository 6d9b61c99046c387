"""A program that waits for a dead link ends when it is signalled, long before the mount's timeout."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.sandboxes import sandbox
from tests.harness.scene import scene_of
from tests.harness.waiting import wait_for

PROMPTLY = 10  # Seconds. It takes a third of one on an idle machine, and the timeout is a minute.
WRITE = "file = open('f', 'w'); file.write('text'); file.flush()"
# Each gets ready, and then makes one call that must wait.
PROGRAMS = {
    "lookup": ("", "os.stat('d/missing')"),
    "mkdir": ("os.listdir()", "os.mkdir('new')"),
    "close": (WRITE, "file.close()"),
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    backing = tmp_path_factory.mktemp("interrupts")
    backing.chmod(0o777)
    with sandbox("modal", backing) as box, scene_of(box, "--timeout=60") as scene:
        yield scene


@contextlib.contextmanager
def ready(scene, directory, prepare, call, before_call=""):
    """The program, with the link held. It makes its call when it is sent a line."""
    scene.sh(f"mkdir {directory}")
    (scene.box.backing / directory / "d").mkdir()
    lines = ["import os", prepare, "print(flush=True)", "input()", before_call, "print(os.getpid(), flush=True)", call]
    command = [sys.executable, "-Sc", "\n".join(lines)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    wait_for((scene.mount.path / directory / "d").exists)
    with subprocess.Popen(command, cwd=scene.mount.path / directory, **pipes) as program:
        try:
            assert program.stdout.readline()
            scene.box.link.hold()
            yield program
        finally:
            scene.box.link.release()
            program.kill()
    scene.sh("settle")


def start_waiting(program):
    """Returns the process that waits."""
    program.stdin.write(b"\n")
    program.stdin.flush()
    pid = int(program.stdout.readline())
    wait_for(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "SD")
    return pid


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("lookup", signal.SIGTERM),
        ("lookup", signal.SIGINT),
        ("mkdir", signal.SIGKILL),
        ("close", signal.SIGKILL),
        ("close", signal.SIGINT),
    ],
)
def test_a_signal_ends_the_wait(name, number, scene):
    directory = f"{name}-{number}"
    with ready(scene, directory, *PROGRAMS[name]) as program:
        start_waiting(program)
        program.send_signal(number)
        assert program.wait(PROMPTLY) == -number
    if name == "close":
        assert (scene.box.backing / directory / "f").read_text() == "text"


def test_a_child_that_inherited_the_file(scene):
    with ready(scene, "child", WRITE, "file.close()", before_call="if os.fork(): os.wait(); os._exit(0)") as program:
        child = start_waiting(program)
        assert child != program.pid
        os.kill(child, signal.SIGKILL)
        wait_for(lambda: not os.path.exists(f"/proc/{child}"), PROMPTLY)
    assert (scene.box.backing / "child/f").read_text() == "text"


def test_a_killed_writer_does_not_wait_to_close_its_files(scene):
    with ready(scene, "exit", WRITE, "") as program:
        program.terminate()
        assert program.wait(PROMPTLY) == -signal.SIGTERM
    assert (scene.box.backing / "exit/f").read_text() == "text"
