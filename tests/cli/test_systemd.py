"""The unit, `enable`, `disable` and mount(8). No user manager can run in a container, so the tests play its part."""

import os
import re
import shlex
import socket
import subprocess
import sys
import zipfile

import pytest

from sandboxmount.common.errors import ExitCode
from tests.daemon.support import refused, shell, succeeds
from tests.harness.servers import REPOSITORY

UNIT = REPOSITORY / "systemd" / "sandboxmount@.service"
ODD_NAME = """a b %h $HOME ${X} "q" 'é' \\n `id`"""


def setting(name):
    return re.search(f"^{name}=-?(.*)", UNIT.read_text(), re.M)[1]


def fake_systemctl(mount, script=""):
    """Returns the file in which it notes its arguments."""
    (programs := mount.state / "bin").mkdir()
    (programs / "systemctl").write_text(f'#!/bin/sh\necho "$*" >>"$0.calls"\n{script}\n')
    (programs / "systemctl").chmod(0o755)
    mount.env["PATH"] = f"{programs}:{mount.env['PATH']}"
    return programs / "systemctl.calls"


def read_as_systemd_would(path):
    """Inside double quotes, an environment file follows the shell's rules."""
    listing = subprocess.run(["sh", "-ac", '. "$0"; env -0', path], env={}, capture_output=True, check=True).stdout
    return dict(entry.split("=", 1) for entry in os.fsdecode(listing).split("\0")[:-1])


def exec_line(name, env):
    """`${NAME}` is always exactly one argument."""
    return [re.sub(r"\$\{(\w+)}", lambda found: env[found[1]], word) for word in shlex.split(setting(name))]


def test_systemd_finds_no_fault_in_the_unit(local):
    done = local.user.run("systemd-analyze", "--user", "--man=no", "verify", UNIT, env=local.env)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    lasting = {ExitCode.USAGE, ExitCode.GONE, ExitCode.CREDENTIALS}
    assert set(map(int, setting("RestartPreventExitStatus").split())) == lasting


def test_enable_names_the_files_that_the_service_will_hide(local):
    fake_systemctl(local)
    (local.path / "stray").touch()
    done = local.cli("enable", local.box.source, local.path)
    assert (done.returncode, "hides 1 local file" in done.stderr, "stray" in done.stderr) == (0, True, True)


def test_an_enabled_mount_runs_from_the_units_own_lines(place):
    mount = place("daytona", name=ODD_NAME)
    calls, config = fake_systemctl(mount), mount.state / "config"
    succeeds(
        mount.cli("enable", mount.box.source, mount.path, "--local=a $b", "--write-back", "-o", "ttl=250ms,noexec")
    )
    name = calls.read_text().split()[-1]
    instance = re.fullmatch(r"sandboxmount@([\w-]+)\.service", name, re.ASCII)[1]
    assert calls.read_text().splitlines()[1:] == [
        f"--user {each}" for each in ("daemon-reload", f"enable {name}", f"restart {name}")
    ]
    assert (config / "systemd/user" / UNIT.name).read_text() == UNIT.read_text()
    settings = setting("EnvironmentFile").replace("%i", instance).replace("%E", str(config))
    assert os.stat(settings).st_mode & 0o777 == 0o600

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(60)
        env = {"PATH": "/usr/bin:/bin", "HOME": str(mount.state), "XDG_RUNTIME_DIR": mount.env["XDG_RUNTIME_DIR"]}
        env |= read_as_systemd_would(settings) | {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode()}
        assert env["DAYTONA_V2_API_URL"] == mount.box.env["DAYTONA_V2_API_URL"]

        def start():
            mount.daemon = subprocess.Popen(exec_line("ExecStart", env), env=env, cwd="/")
            while b"READY=1" not in (message := manager.recv(4096)):
                pass
            assert b"link up" in message

        start()
        assert "noexec" in shell(mount, "echo one >f; mkdir 'a $b'; findmnt -no OPTIONS -T .")
        assert list(mount.state.glob("data/sandboxmount/local/*/a $b"))
        mount.crash()
        succeeds(mount.user.run(*exec_line("ExecStopPost", env), env=env))
        assert not mount.is_mounted
        start()
        shell(mount, "echo two >>f")
        mount.daemon.terminate()
        assert mount.daemon.wait(30) == 0
        while b"STOPPING=1" not in manager.recv(4096):
            pass
        succeeds(mount.user.run(*exec_line("ExecStopPost", env), env=env))
    assert (mount.box.backing / "f").read_text() == "one\ntwo\n"

    succeeds(mount.cli("disable", mount.path))
    assert f"--user disable --now {name}" in calls.read_text()
    assert [path for path in config.rglob("*") if path.is_file()] == []
    refused(mount.cli("disable", mount.path), 2, "no mount is enabled")


@pytest.mark.parametrize(
    ("script", "path", "code", "words"),
    [("echo Failed to connect to bus >&2; exit 1", "", 1, "no systemd user manager"), ("", "/absent", 2, "absent")],
)
def test_enable_installs_nothing_that_cannot_work(local, script, path, code, words):
    fake_systemctl(local, script)
    refused(local.cli("enable", local.box.source + path, local.path), code, words)
    assert not (local.state / "config").exists()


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


def test_enable_keeps_what_ssh_needs_and_no_other_providers_settings(place):
    mount = place("ssh")
    fake_systemctl(mount)
    succeeds(mount.cli("enable", mount.box.source, mount.path))
    settings = read_as_systemd_would(next(mount.state.glob("config/sandboxmount/*.env")))
    assert settings["SOURCE"] == "ssh:box:/workspace"
    assert settings["SANDBOXMOUNT_SSH_COMMAND"] == mount.env["SANDBOXMOUNT_SSH_COMMAND"]
    assert not [name for name in settings if name.startswith(("DAYTONA_", "MODAL_", "DOCKER_"))]


def test_enable_warns_of_a_credential_that_will_lapse(local):
    fake_systemctl(local)
    local.env |= {"DAYTONA_JWT_TOKEN": "a.b.c", "DAYTONA_PROJECT_ID": "project"}
    # A sandbox that cannot be reached yet is still enabled.
    assert "DAYTONA_JWT_TOKEN expires" in local.cli("enable", "sbx_1", local.path, "--timeout=2").stderr
