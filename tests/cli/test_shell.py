"""`sandboxmount shell` and `exec -t`"""

import signal
import time

import pytest

from tests.daemon.support import refused, shell, status_of, succeeds
from tests.harness.terminals import on_terminal
from tests.harness.waiting import wait_for

READY = "echo ready; while :; do sleep 0.1; done"


@pytest.mark.parametrize(("provider", "image"), [("daytona", "python"), ("modal", "coreutils"), ("ssh", "python")])
def test_a_shell_has_unsent_changes_a_size_job_control_and_a_status(place, provider, image):
    mount = place(provider, "--write-back", image=image)
    mount.start()
    shell(mount, "mkdir d; echo saved >d/f")
    with on_terminal(mount, "shell", "-C", "d/", term="xterm-unheard-of") as console:
        console.type('echo "$(cat f) $(stty size) $PWD $TERM"\n')
        console.expect("saved 31 97 /workspace/d xterm-256color")
        console.resize(40, 120)
        console.type("until stty size | grep 120; do sleep 0.1; done; sh -c 'echo $((6 * 7)); exec sleep 100'\r")
        console.expect("40 120")
        console.expect("42\r\n")
        console.type("\x1a")
        console.expect("Stopped")
        console.type("kill -KILL %1; wait; echo made >g; exit 5\rexit 5\r")
        assert console.wait() == 5
    assert (mount.path / "d" / "g").read_text() == "made\n"


def test_a_python_prompt_answers_each_line_and_takes_ctrl_c(started):
    with on_terminal(started, "exec", "-it", "python3", "-q") as console:
        console.expect(">>> ")
        console.type("import time; print(6 * 7); time.sleep(100)\r")
        console.expect("42\r\n")
        console.type("\x03")
        console.expect("KeyboardInterrupt")
        console.expect(">>> ")
        console.type("7 * 7\r")
        console.expect("49\r\n>>> ")
        console.type("\x04")
        assert console.wait() == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, "daemon"])
def test_the_terminal_is_restored_and_the_program_hung_up_however_it_ends(started, ending):
    script = f"trap 'touch hung-up; exit' HUP; {READY}"
    with on_terminal(started, "exec", "-t", "sh", "-c", script) as console:
        console.expect("ready")
        if ending == "daemon":
            assert started.stop() == 0
        else:
            console.program.send_signal(ending)
        console.expect("\x1b[?25h")
        assert console.wait() == (125 if ending == "daemon" else -ending)
    wait_for((started.box.backing / "hung-up").exists)


def test_an_outage_is_announced_loses_no_key_and_can_be_left(place):
    mount = place("daytona")
    mount.start()
    link, tidy = mount.box.link, "trap 'sleep 0.5; touch tidied; exit' HUP"
    with on_terminal(
        mount, "exec", "-t", "sh", "-c", f'{tidy}; echo ready; read line; read more; echo "got $line"; {READY}'
    ) as console:
        console.expect("ready")
        with link.down():
            link.reset()
            console.expect("the link is down")
            console.type("typed meanwhile\r")
        console.expect("the link is back")
        console.type("\r")
        console.expect("got typed meanwhile")
        with link.down():
            link.reset()
            console.expect("Ctrl-] leaves")
            console.type("\x1d")
            assert console.wait() == 125
            time.sleep(4)  # Longer than the grace, which must count from when the program hears.
    wait_for((mount.box.backing / "tidied").exists)


def test_an_open_terminal_keeps_the_mount_awake(place):
    mount = place("local", "--idle=2")
    mount.start()
    with on_terminal(mount, "exec", "-t", "sh", "-c", READY) as console:
        console.expect("ready")
        time.sleep(3)
        assert status_of(mount)["freshness"] != "asleep"
    wait_for(lambda: mount.ask("status")["freshness"] == "asleep")


def test_without_a_terminal_here(started):
    assert succeeds(started.cli("shell", "-C", started.path, stdin="test -t 0 || echo $((6 * 7))")) == "42\n"
    done = started.cli("exec", "-t", "-C", started.path, "sh", "-c", "stty size; cat >/dev/null")
    assert succeeds(done) == "24 80\n"
    refused(started.cli("shell"), 125, "not in a mounted sandbox", "-C DIR")


@pytest.mark.parametrize(("here", "there"), [("C.UTF-8", "UTF-8"), ("C", "ANSI_X3.4-1968")])
def test_the_terminal_speaks_utf8_if_the_users_does(local, here, there):
    local.env["LC_ALL"] = "C"
    local.start()
    local.env["LC_ALL"] = here
    assert succeeds(local.cli("exec", "-t", "locale", "charmap", cwd=local.path)).strip() == there
