"""ssh hosts as people have them: other servers, shared connections, and machines that move."""

import getpass
import json
import secrets
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.daemon.support import refused, shell, state_directory, status_of, succeeds
from tests.harness.links import slow_link
from tests.harness.waiting import wait_for

EVERYDAY = """
    head -c 3000000 /dev/urandom >"$R/big"; sandboxmount refresh; cmp big "$R/big"
    mkdir d; cp big d/copy; echo more >>d/copy; mv d e; cmp e/copy "$R/e/copy"; ln -s e/copy link
    status=0; said=$(echo in | sandboxmount exec -- sh -c 'cat; echo err >&2; exit 3' 2>"$M/../err") || status=$?
    test "$said $(cat ../err) $status" = 'in err 3'
"""


def config_of(mount):
    return Path(shlex.split(mount.env["SANDBOXMOUNT_SSH_COMMAND"])[-1])


def ssh(mount, *arguments):
    command = [*shlex.split(mount.env["SANDBOXMOUNT_SSH_COMMAND"]), *arguments]
    nowhere = subprocess.DEVNULL
    subprocess.run(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, check=True, timeout=60)


def unsent_change(mount):
    mount.start()
    shell(mount, "mkdir .venv; echo kept >.venv/g; echo base >f; sandboxmount sync; cat f; ls")
    with mount.box.link.down():
        shell(mount, "echo mine >f")
        succeeds(mount.cli("unmount", "--keep", mount.path))
    mount.stop()


def assert_carried_over(mount):
    succeeds(mount.cli("sync", mount.path))
    assert [(mount.box.backing / "f").read_text(), (mount.path / ".venv/g").read_text()] == ["mine\n", "kept\n"]


@pytest.mark.parametrize("server", ["--dropbear", "--gateway"])
@pytest.mark.parametrize("remote", ["auto", "direct"])
def test_other_servers_mount(place, server, remote):
    mount = place("ssh", f"--remote={remote}", extra=[server])
    mount.start()
    shell(mount, EVERYDAY)
    assert status_of(mount)["remote"] == {"auto": "batched", "direct": "direct"}[remote]
    assert mount.box.control()["connections"] <= 2
    succeeds(mount.cli("unmount", mount.path))
    wait_for(lambda: mount.box.control()["open"] == 0)


def test_spellings_of_one_host_and_of_its_home(place):
    mount, user = place("ssh"), getpass.getuser()
    ssh(mount, "box", 'mkdir -p "$HOME/app" && echo here >"$HOME/app/f"')
    sources = set()
    for source, path in [("ssh:box:", "app/f"), (f"ssh://{user}@box:{mount.box.link.port}/~/app/", "f")]:
        succeeds(mount.cli(source, mount.path))
        assert (mount.path / path).read_text() == "here\n"
        sources.add(status_of(mount)["sandbox"])
        succeeds(mount.cli("unmount", mount.path))
    assert len(sources) == 1
    mount.env["SANDBOXMOUNT_SSH_COMMAND"] += " -p 9"
    refused(mount.cli(f"ssh:box:{mount.box.link.port}:/", mount.path), 2, "port 9")


def test_the_users_own_connection_is_used_again_after_a_drop_and_left_open(place, tmp_path_factory):
    mount = place("ssh", "--timeout=5")
    config, socket = config_of(mount), tmp_path_factory.mktemp("s") / "s"
    config.write_text(f"ControlMaster auto\nControlPath {socket}\nControlPersist 100\n{config.read_text()}")
    keys = (allowed := config.with_name("user.pub")).read_text()

    def log_in_once():
        allowed.write_text(keys)
        ssh(mount, "box", "true")
        allowed.write_text("")

    log_in_once()
    mount.start()
    shell(mount, EVERYDAY)
    assert mount.box.control()["connections"] == 1
    (record,) = state_directory(mount).glob("identities/ssh/*")
    assert json.loads(record.read_text())["identity"]["key"].startswith("ed25519 ")
    ssh(mount, "-Oexit", "box")
    assert mount.user.run("mkdir", mount.path / "during").returncode
    assert "Permission denied" in status_of(mount)["link_reason"]
    log_in_once()
    wait_for(lambda: mount.user.run("mkdir", "-p", mount.path / "after").returncode == 0)
    succeeds(mount.cli("unmount", mount.path))
    ssh(mount, "box", "true")
    ssh(mount, "-Oexit", "box")


@pytest.mark.parametrize("is_released", [False, True], ids=["known", "stored by a release that kept no identities"])
def test_a_machine_that_returns_on_another_port_gets_its_changes(place, is_released):
    mount = place("ssh", "--offline", "--local=.venv")
    unsent_change(mount)
    if is_released:
        (record,) = state_directory(mount).glob("identities/ssh/*")
        record.unlink()
        succeeds(mount.cli(mount.box.source, mount.path, "--read-only"))
        succeeds(mount.cli("unmount", mount.path))
    config = config_of(mount)
    with slow_link(mount.box.link.port, 0, float("inf")) as moved:
        config.write_text(config.read_text().replace(f"Port {mount.box.link.port}", f"Port {moved.port}"))
        mount.start()
        assert_carried_over(mount)
        mount.stop()


def test_a_copy_of_a_machine_has_its_key_but_gets_none_of_its_changes(place):
    force = '--setting=ForceCommand=PATH=/workspace/bin:$PATH; eval "$SSH_ORIGINAL_COMMAND"'
    mount = place("ssh", "--offline", "--local=.venv", extra=[force])
    unsent_change(mount)
    (uname := mount.box.backing / "bin/uname").parent.mkdir()
    uname.write_text("#!/bin/sh\necho another\n")
    uname.chmod(0o755)
    with slow_link(mount.box.link.port, 0, float("inf")) as moved:
        succeeds(mount.cli(f"ssh:box:{moved.port}:/workspace", mount.path, "--local=.venv"))
        succeeds(mount.cli("sync", mount.path))
        assert ((mount.path / "f").read_text(), (mount.path / ".venv").exists()) == ("base\n", False)
        assert "/workspace/f" in succeeds(mount.cli("unsent", "list"))
        succeeds(mount.cli("unmount", mount.path))
    uname.write_text("#!/bin/sh\necho a third\n")
    mount.start()  # At its own address, a new name alone does not make it another machine.
    assert_carried_over(mount)


def test_a_mount_never_reconnects_to_another_machine_that_has_taken_the_address(place, make_box):
    mount, other = place("ssh", "--write-back", "--timeout=3"), make_box("ssh")
    mount.start()
    config = config_of(mount)
    config.write_text(config_of(other).read_text())
    mount.box.link.reset()
    mount.user.run("mkdir", mount.path / "d")
    wait_for(lambda: "another machine" in str(status_of(mount)["link_reason"]))
    assert list(other.backing.iterdir()) == []
    succeeds(mount.cli("unmount", "--keep", mount.path))


def test_exec_finds_what_a_login_finds_even_if_it_was_just_installed(place):
    mount = place("ssh")
    tool = 'mkdir -p "$HOME/{0}" && ln -s /bin/echo "$HOME/{0}/{0}" && echo \'PATH=~/{0}:$PATH\' >>"$HOME/.profile"'
    ssh(
        mount,
        "box",
        tool.format("first") + ' && ln -s /bin/echo "$HOME/first/cat" && echo "echo hi" >>"$HOME/.profile"',
    )
    mount.start()
    assert shell(mount, "sandboxmount exec -- first 1; sandboxmount exec -- cat 2") == "1\n2\n"
    ssh(mount, "box", tool.format("second"))
    assert shell(mount, "sandboxmount exec -- second 3") == "3\n"


def test_a_twin_that_runs_beside_a_machine_is_another_one(place, make_box):
    mount, twin = place("ssh", "--offline", "--local=.venv"), make_box("ssh")
    for name in ("host", "user.pub"):
        shutil.copy(config_of(mount).with_name(name), config_of(twin).with_name(name))
    unsent_change(mount)
    succeeds(mount.cli(f"ssh:box:{twin.link.port}:/workspace", mount.path))
    succeeds(mount.cli("unmount", mount.path))
    assert (list(twin.backing.iterdir()), "/workspace/f" in succeeds(mount.cli("unsent", "list"))) == ([], True)
    mount.start()
    assert_carried_over(mount)


def test_a_start_with_no_link_goes_on_by_the_name_that_was_typed(place):
    mount = place("ssh", "--offline", "--local=.venv", "--timeout=2")
    unsent_change(mount)
    with slow_link(mount.box.link.port, 0, float("inf")) as tunnel:
        succeeds(mount.cli(f"ssh:box:{tunnel.port}:/workspace", mount.path, "--read-only"))
        succeeds(mount.cli("unmount", mount.path))
    with mount.box.link.down():
        mount.start()
    wait_for(lambda: status_of(mount)["link"] == "up", seconds=60)
    assert_carried_over(mount)


def test_a_login_script_that_hangs_delays_only_the_first_command_and_a_variable_is_no_argument(place):
    mount = place("ssh", "--timeout=4", image="coreutils")
    ssh(
        mount,
        "box",
        'mkdir -p "$HOME"; echo "echo x >>/workspace/log; case \\$- in *i*) sleep 99; esac" >~/.profile',
    )
    mount.start()
    mount.env["TOKEN"] = secret = secrets.token_hex()
    script = """
        sandboxmount exec -- true
        until test -s "$R/end"; do sleep 0.1; done | sandboxmount exec -e TOKEN -- sh -c 'echo $TOKEN; cat' |
            { read said; test "$said" = "$TOKEN"; ps axww >"$R/end"; }
    """
    shell(mount, script)
    assert secret not in (mount.box.backing / "end").read_text()
    assert (mount.box.backing / "log").read_text() == "x\nx\n"
