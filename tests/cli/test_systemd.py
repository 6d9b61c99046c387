"""The unit, its settings and mount(8), as far as they need no user manager. tests/installed has a real one."""

import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sandboxmount.cli import service, service_environment, ssh_agent
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import bare_mountpoint
from tests.daemon.support import park, refused, shell, succeeds
from tests.harness.servers import REPOSITORY
from tests.harness.waiting import wait_for

UNIT = REPOSITORY / "systemd" / "sandboxmount@.service"


def setting(name):
    return re.search(f"^{name}=-?(.*)", UNIT.read_text(), re.M)[1]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config"


@pytest.fixture
def manager(local, tmp_path):
    """The file of variables that a user manager shows. Its `systemctl` agrees to everything, and starts nothing."""
    (variables := tmp_path / "variables").write_text(f"XDG_CONFIG_HOME={local.env['XDG_CONFIG_HOME']}\n")
    (program := tmp_path / "bin/systemctl").parent.mkdir()
    program.write_text(f'#!/bin/sh\n[ "$2" != show-environment ] || cat {variables}\n')
    program.chmod(0o755)
    local.env |= {"PATH": f"{program.parent}:{local.env['PATH']}", "HOME": str(tmp_path)}
    yield variables
    for path in (local.path, *tmp_path.glob("sandboxes/*")):
        local.cli("disable", path)


def test_systemd_finds_no_fault_in_the_unit(local):
    done = local.user.run("systemd-analyze", "--user", "--man=no", "verify", UNIT, env=local.env)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    lasting = {ExitCode.USAGE, ExitCode.GONE, ExitCode.CREDENTIALS}
    assert set(map(int, setting("RestartPreventExitStatus").split())) == lasting


def test_enable_installs_nothing_where_there_is_no_user_manager(local):
    local.env.pop("DBUS_SESSION_BUS_ADDRESS", None)
    refused(local.cli("enable", local.box.source, local.path), 1, "no systemd user manager")
    assert not (local.state / "config").exists()


def test_enable_installs_nothing_where_the_manager_would_not_find_it(local, manager):
    manager.write_text("HOME=/home/user\n")
    refused(local.cli("enable", local.box.source, local.path), 2, "/home/user/.config/sandboxmount", "XDG_CONFIG_HOME")
    assert not (local.state / "config").exists()


def test_a_program_that_env_would_take_for_a_variable_is_refused(tmp_path, monkeypatch):
    (installed := tmp_path / "python=3.12/lib/sandboxmount-1.dist-info").mkdir(parents=True)
    (installed / "RECORD").write_text("../bin/sandboxmount,,\n")
    (program := tmp_path / "python=3.12/bin/sandboxmount").parent.mkdir()
    program.touch()
    monkeypatch.syspath_prepend(installed.parent)
    with pytest.raises(Failure, match="install it where the path has no '='"):
        service.program()


def test_enable_makes_one_mountpoint_for_a_source_and_none_for_an_empty_path(local, manager, tmp_path):
    refused(local.cli("enable", local.box.source, ""), 2, "the path is empty")
    succeeds(local.cli("enable", local.box.source))
    # A pipe gives its text only once, and a second reader would wait for ever.
    os.mkfifo(config := local.state / "config/sandboxmount/config.toml")
    with subprocess.Popen(["timeout", "60", "sh", "-c", 'echo "read-only = true" >"$0"', config]):
        succeeds(local.cli("enable", local.box.source))
    config.unlink()
    (settings,) = config.parent.glob("*.env")
    assert "read_only" in settings.read_text()
    assert len(list(tmp_path.glob("sandboxes/*"))) == 1


@pytest.mark.parametrize("files", [{}, {"f": b"unsent"}])
def test_disable_says_when_changes_have_not_reached_the_sandbox(local, manager, files):
    succeeds(local.cli("enable", local.box.source, local.path))
    park(local, files)
    done = local.cli("disable", local.path)
    assert (done.returncode, "kept 1 unsent change" in done.stderr) == (0, bool(files))


def test_an_install_from_a_wheel_writes_the_template_and_removes_it_with_the_last_service(config):
    units = [service.Service(Path(name)) for name in ('/a $b "c" \\d', "/e")]
    for unit in units:
        unit.install({"SOURCE": "local:/", "MOUNTPOINT": str(unit.mountpoint)})
    assert service.at(units[0].mountpoint).name == units[0].name
    units[0].uninstall()
    assert (config / "systemd/user" / UNIT.name).read_text() == UNIT.read_text()
    units[1].uninstall()
    assert [path for path in config.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("shells", "stored_as"),
    [
        ("/run/user/1000/keyring/ssh", []),
        ("/tmp/ssh-XXXXXXabcdef/agent.7", [ssh_agent.SPARE]),
        ("/home/user/.ssh/agent/s.abc.agent.def", [ssh_agent.SPARE]),
        ("/home/user/.1password/agent.sock", ["SSH_AUTH_SOCK"]),
    ],
)
def test_only_a_lasting_agent_overrides_the_managers(shells, stored_as, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", shells)
    copied = service_environment.copied("ssh", Path("/m"), (), {"SSH_AUTH_SOCK": "/run/user/1000/keyring/ssh"})
    assert [name for name, value in copied.items() if value == shells] == stored_as
    assert "SANDBOXMOUNT_SSH_COMMAND" in copied
    assert not [name for name in copied if name.startswith(("DAYTONA_", "MODAL_", "DOCKER_"))]


def test_a_closed_mountpoint_refuses_root_too(config, tmp_path):
    (path := tmp_path / "m").mkdir(0o750)
    try:
        bare_mountpoint.close(path)
        with pytest.raises(PermissionError):
            (path / "lost").touch()
    finally:
        bare_mountpoint.reopen(path)
    (path / "kept").touch()
    assert path.stat().st_mode & 0o777 == 0o750


def test_a_write_in_the_moment_of_mounting_is_not_left_hidden(config, tmp_path, monkeypatch, caplog):
    (path := tmp_path / "m").mkdir()
    (path / "before").touch()
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 0)
        patch.setattr(bare_mountpoint.fcntl, "ioctl", lambda *_: 0)  # A user cannot make it immutable.
        bare_mountpoint.close(path)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with bare_mountpoint.opened_for_mounting(path):
        (path / "slipped").write_text("in")
    assert (path.stat().st_mode & 0o777, bare_mountpoint.names_in(path)) == (0, ["before"])
    (moved,) = tmp_path.glob("m.unmounted-*/slipped")
    assert (moved.read_text(), str(moved.parent) in caplog.text) == ("in", True)
    path.chmod(0o700)


def test_a_mount_keeps_its_scripts_when_pip_replaces_them(local, tmp_path):
    package = shutil.copytree(REPOSITORY / "sandboxmount", tmp_path / "copy/sandboxmount")
    local.env["PYTHONPATH"] = str(package.parent)
    local.start()

    def children():
        found = subprocess.run(["pgrep", "-f", f"{package}/.*script.py"], capture_output=True, check=False)
        return set(map(int, found.stdout.split()))

    shell(local, "ls")
    before = wait_for(children)
    for script in (*package.rglob("*script.py"), *package.rglob("script/*.py"), *package.rglob("*.sh")):
        script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for child in before:
        os.kill(child, signal.SIGKILL)
    del local.env["PYTHONPATH"]
    assert shell(local, "echo one >f; sandboxmount exec -- cat f") == "one\n"
    (local.box.backing / "g").touch()
    wait_for(lambda: (local.path / "g").exists() and children() - before)
    assert not (tmp_path / "ran").exists()


def test_the_mount_helper_can_mount(local):
    # This is what `mount -t fuse.sandboxmount` runs. It adds `dev` and `suid`.
    helper = ["/sbin/mount.fuse3", local.box.source, local.path, "-t", "fuse.sandboxmount"]
    succeeds(local.user.run(*helper, "-o", "ro,noexec,_netdev,ttl=5", env=local.env))
    source, kind, flags = shell(local, "findmnt -no SOURCE,FSTYPE,OPTIONS .").split()
    assert (source, kind) == (local.box.source, "fuse.sandboxmount")
    assert {"ro", "noexec", "nosuid", "nodev"} <= set(flags.split(","))
    succeeds(local.cli("unmount", local.path))


def test_the_wheel_ships_the_unit_its_types_and_the_shim(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True, timeout=100)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wheel.read(f"sandboxmount/cli/{UNIT.name}") == UNIT.read_bytes()
        assert "sandboxmount/py.typed" in wheel.namelist()
        assert wheel.namelist().count("sandboxmount/fuse/shim/_shim.abi3.so") == 1
        assert "-cp311-abi3-linux_" in wheel.filename
