"""The command line and the systemd protocol."""

import json
import socket

import pytest

from tests.harness.mounts import mounted
from tests.harness.users import ordinary_user


@pytest.mark.unmounted
def test_background_mount_and_unmount(scene):
    scene.sh("""
        cd /; echo x >"$R/f"; sandboxmount "$SOURCE/" "$M" --read-only; holds "$M/f" x
        touch "$M/g" 2>&1 | grep 'Read-only'; sandboxmount unmount "$M"; fails findmnt "$M"
    """)


@pytest.mark.every_mode
@pytest.mark.unmounted
@pytest.mark.needs("link")
def test_a_bare_id_mounts_the_whole_sandbox(scene):
    scene.sh(f"""
        cd /; echo hello >"$R/f"; echo mine >"$T/g"; sandboxmount {scene.box.address} "$M" $OPTIONS
        ls -l "$M" | grep ' usr$'; test "$(cat "$M$W/f")" = hello
        cp "$T/g" "$M$W/"; settle; test "$(cat "$R/g")" = mine; sandboxmount unmount "$M"
    """)


@pytest.mark.unmounted
@pytest.mark.also_on("daytona", "modal")
def test_a_wrong_path_fails_with_a_plain_message(scene):
    scene.sh("""
        cd /; fails sandboxmount "$SOURCE/absent" "$M" $OPTIONS 2>"$T/error"
        grep absent "$T/error"; fails grep Traceback "$T/error"; fails findmnt "$M"
    """)


def test_status(scene):
    assert str(scene.mount.path) in json.dumps(json.loads(scene.sh('sandboxmount status "$M" --json')))


@pytest.mark.also_on("daytona", "modal", "local-writeback", "ssh-nopython", "docker-busybox", "daytona0")
def test_exec_sees_the_last_write_in_the_matching_directory(scene):
    scene.sh("""
        mkdir d; cd d; echo fresh >f
        test "$(sandboxmount exec -- sh -c 'pwd; cat f; echo made >g' | xargs)" = "$W/d fresh"; holds g made
        status=0; sandboxmount exec -- sh -c 'exit 7' || status=$?; test $status = 7
    """)


@pytest.mark.unmounted
def test_systemd_is_told_when_the_mount_answers(scene):
    (scene.box.backing / "f").write_text("x")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(scene.scratch / "notify"))
        systemd.settimeout(60)
        scene.mount.env["NOTIFY_SOCKET"] = systemd.getsockname()
        scene.mount.launch()
        while b"READY=1" not in systemd.recv(4096):
            pass
        assert (scene.mount.path / "f").read_text() == "x"


@pytest.mark.unmounted
@pytest.mark.needs("standin")
def test_a_user_who_is_not_root_mounts_recovers_from_a_crash_and_unmounts(scene):
    with ordinary_user() as user, mounted(scene.box, user.home, scene.mount.options, user=user) as mount:
        written = user.run("sh", "-ec", 'echo mine >"$0/f"; sync "$0"; stat -c %u "$0/f"', mount.path)
        assert written.stdout == f"{user.uid}\n", written.stderr
        mount.crash()
        mount.start()
        assert user.run("cat", mount.path / "f").stdout == "mine\n"
        assert mount.cli("unmount", mount.path).returncode == 0
        assert mount.daemon.wait(20) == 0
        assert not mount.is_mounted
    assert (scene.box.backing / "f").read_text() == "mine\n"
