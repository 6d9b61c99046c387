"""`sandboxmount exec`"""

import contextlib
import fcntl
import os
import signal
import subprocess

import pytest

from sandboxmount.daemon.requests.command_script import merge_paths
from tests.daemon.support import refused, shell, succeeds
from tests.harness.jail import HIDDEN
from tests.harness.waiting import wait_for


@contextlib.contextmanager
def running(mount, script):
    """A command that has said it is ready. It and its children hold a lock for as long as they live."""
    flock = "/usr/bin/flock" if mount.box.provider == "local" else f"{HIDDEN}/usr/bin/flock"  # BusyBox has none.
    argv = ["sandboxmount", "exec", "sh", "-c", f"exec 9>lock; {flock} 9; {script}"]
    with subprocess.Popen(
        ["env", f"--chdir={mount.path}", *argv], env=mount.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            assert is_alive(mount)
            yield process
        finally:
            process.kill()
    wait_for(lambda: not is_alive(mount))


def is_alive(mount):
    with (mount.box.backing / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize(("provider", "image"), [("daytona", "busybox"), ("modal", "python")])
def test_streams_are_exact_and_ctrl_c_reaches_the_command(place, provider, image):
    mount = place(provider, "--ttl=60", image=image)
    mount.start()
    (mount.state / "data").write_bytes(os.urandom(700_000))
    shell(
        mount,
        """
        mkdir 'a $b'; cd 'a $b'; test ! -e made; status=0
        sandboxmount exec sh -c 'tee made; printf %s "$PWD$0" >&2; exit 9' '*;' <../../data >../../out 2>../../err ||
            status=$?
        cmp made ../../data; cmp ../../out ../../data; test "$status $(cat ../../err)" = '9 /workspace/a $b*;'
        """,
    )
    script = "trap 'echo tidied; exit 5' INT; sh -c 'echo ready; exec sleep 100'"
    with running(mount, script) as process:
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == (b"tidied\n", 5)


def test_a_command_that_ignores_ctrl_c_and_its_input_is_killed(started):
    with running(started, "trap '' INT; echo ready; sleep 100; :") as process:
        os.set_blocking(process.stdin.fileno(), False)
        for _ in range(40):
            process.stdin.raw.write(bytes(1 << 16))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT


def test_a_command_does_not_outlive_exec_or_the_mount(started):
    with running(started, "echo ready; sleep 100; :") as process:
        process.kill()
    with running(started, "echo ready; sleep 100; :") as process:
        assert started.stop() == 0
        assert process.wait(30) == 125


def test_pipes_and_statuses_behave_as_for_a_local_command(started):
    shell(
        started,
        """
        test "$(sandboxmount exec yes | head -1; echo "${PIPESTATUS[0]}")" = $'y\\n141'
        test "$(yes | sandboxmount exec head -1)" = y
        sandboxmount exec cat <&-
        sandboxmount exec echo inside >out; test "$(cat out)" = inside
        """,
    )
    assert started.cli("exec", "no-such-program", cwd=started.path).returncode == 127
    refused(started.cli("exec", "echo", os.fsdecode(b"\xff"), cwd=started.path), 125, "UTF-8")
    odd = started.path / os.fsdecode(b"caf\xe9")
    odd.mkdir()
    refused(started.cli("exec", "true", cwd=odd), 125, "directory", "caf", "UTF-8")


def test_a_directory_can_be_named_from_outside_and_must_exist(started):
    (started.path / "d").mkdir()
    assert succeeds(started.cli("exec", "-C", f"{started.path}/d/", "pwd")) == f"{started.box.root}/d\n"
    refused(started.cli("exec", "-C", started.path / "absent\x1b", "pwd"), 125, "cannot enter", "absent\\x1b")
    refused(started.cli("exec", "pwd"), 125, "-C DIR")


def test_shell_syntax_gets_a_hint(started):
    for word, is_hinted in {"ls | wc": True, "no-such-program": False}.items():
        done = started.cli("exec", word, cwd=started.path)
        assert (done.returncode, "sh -c" in done.stderr) == (127, is_hinted)


def test_variables_are_set_or_passed_on(started):
    started.env["MINE"] = "a 'b'"
    arguments = ["-e", "A=1 $x\n", "--env", "MINE", "-eEMPTY=", "printenv", "A", "MINE", "EMPTY"]
    assert succeeds(started.cli("exec", *arguments, cwd=started.path)) == "1 $x\n\na 'b'\n\n"
    refused(started.cli("exec", "-e", "UNSET_HERE", "true", cwd=started.path), 2, "UNSET_HERE is not set")
    refused(started.cli("exec", "-e", "a b=1", "true", cwd=started.path), 2, "NAME=VALUE")


def test_variables_are_not_left_in_the_sandbox_when_the_command_cannot_start(local, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    local.env["TMPDIR"] = str(temporary)
    local.start()
    assert succeeds(local.cli("exec", "printenv", "TMPDIR", cwd=local.path)) == f"{temporary}\n"
    refused(local.cli("exec", "-C", local.path / "absent", "-e", "KEY=secret", "true"), 125, "cannot enter")
    assert list(temporary.glob("tmp.*")) == []


def test_a_missing_program_that_the_project_has_is_pointed_to(started):
    shell(started, "mkdir -p node_modules/.bin src/deep; install /bin/true node_modules/.bin/only-here")
    refused(started.cli("exec", "only-here", cwd=started.path / "src/deep"), 127, " ../../node_modules/.bin/only-here")
    refused(started.cli("exec", "nowhere", cwd=started.path), 127, "nowhere", "not found")


def test_a_login_adds_to_the_path_but_does_not_hide_the_images_programs():
    merged = merge_paths("/opt/venv/bin:/usr/bin", "/root/.cargo/bin:/usr/local/bin:/usr/bin:.::/root/.cargo/bin")
    assert merged == "/root/.cargo/bin:/opt/venv/bin:/usr/bin:/usr/local/bin"
