"""Starting, stopping and recovering."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from tests.daemon.support import refused, shell, state_directory, status_of, succeeds
from tests.harness.mounts import is_mounted
from tests.harness.waiting import wait_for


def test_a_background_mount_is_detached_and_private(local):
    (local.box.backing / "f").write_text("x")
    # The substitution would never end if the daemon kept any of the pipe's descriptors.
    shell(local, 'said=$(sandboxmount "local:$R/" . 2>&1 7>&1); test -z "$said"; test "$(cat "$M/f")" = x')
    report = status_of(local)
    assert os.getsid(report["pid"]) == report["pid"]
    assert os.readlink(f"/proc/{report['pid']}/cwd") == "/"
    assert "mounted local:" in Path(report["log"]).read_text()
    runtime, cache = Path(local.env["XDG_RUNTIME_DIR"], "sandboxmount"), local.state / "cache" / "sandboxmount"
    for private in (state_directory(local), cache, runtime, *runtime.iterdir(), Path(report["log"])):
        assert stat.S_IMODE(private.stat().st_mode) & 0o077 == 0, private
    succeeds(local.cli("unmount", f"{local.path}/"))
    assert not local.is_mounted
    assert list(runtime.iterdir()) == []


def test_files_that_a_mount_hides_are_named(local):
    for name in ("\x1b[2J\n", ".env", "a b", *(f"z{number:02}" for number in range(20))):
        (local.path / name).touch()
    done = local.cli(local.box.source, local.path)
    log = Path(status_of(local)["log"]).read_text()
    succeeds(local.cli("unmount", local.path))
    for said in (done.stderr, log):
        assert f"hides 23 local files in {local.path}" in said
        assert "'\\x1b[2J\\n' .env 'a b' z00" in said
        assert "z16 and 3 more\n" in said
    assert (done.returncode, len(os.listdir(local.path))) == (0, 23)


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "--force"])
def test_ending_a_busy_mount_delivers_what_an_open_file_holds(started, how):
    script = "import os, sys; os.write(os.open(sys.argv[1], os.O_CREAT | os.O_WRONLY), b'held'); print(); input()"
    command = ["python3", "-Sc", script, started.path / "f"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL, env=started.env) as holder:
        holder.stdout.readline()
        if how == "--force":
            refused(started.cli("unmount", started.path), 1, "busy", f"python3 (pid {holder.pid})", "--force")
            assert started.is_mounted
            succeeds(started.cli("unmount", "--force", started.path))
        else:
            started.daemon.send_signal(signal.Signals[how])
        assert started.daemon.wait(30) == 0
        assert not started.is_mounted
        assert (started.box.backing / "f").read_text() == "held"


def test_fusermount_loses_nothing_and_a_new_mount_can_follow_at_once(place):
    mount = place("local", "--write-back")
    mount.start()
    shell(mount, 'for n in $(seq 100); do echo $n >$n; done; cd /; fusermount3 -u "$M"; sandboxmount "local:$R" "$M"')
    assert mount.daemon.wait(30) == 0
    assert {path.name: path.read_text() for path in mount.box.backing.iterdir()} == {
        str(n): f"{n}\n" for n in range(1, 101)
    }
    succeeds(mount.cli("unmount", mount.path))


def test_a_dead_mount_is_reported_and_cleared(started):
    started.crash()
    done = started.cli("status", started.path)
    assert (done.returncode, "has died" in done.stdout) == (1, True)
    refused(started.cli("sync", started.path), 1, "has died")
    started.start()
    assert len(list((started.state / "cache" / "sandboxmount").glob("*/"))) == 1
    succeeds(started.cli("unmount", "--if-dead", started.path))
    assert started.is_mounted
    started.crash()
    succeeds(started.cli("unmount", started.path))
    assert not started.is_mounted


def test_a_second_mount_needs_its_own_directory_and_to_be_read_only(started):
    (other := started.state / "other").mkdir()
    refused(started.cli(started.box.source, started.path), 2, "already mounted on")
    refused(started.cli(started.box.source, other), 1, "--read-only")
    succeeds(started.cli(started.box.source, other, "-o", "ro"))
    succeeds(started.cli("unmount", other))
    assert not is_mounted(other)


def test_bad_mountpoints_and_paths_get_one_line(local):
    source, backing = local.box.source, local.box.backing
    (backing / "inner").mkdir()
    (file := local.state / "file").touch()
    refused(local.cli(source, local.path / "absent"), 2, "mkdir")
    refused(local.cli(source, file), 2, "not a directory")
    refused(local.cli(source, backing / "inner"), 2, "one inside the other")
    refused(local.cli(f"{source}/inner", backing), 2, "one inside the other")
    refused(local.cli(source, local.state), 2, "would hide")
    refused(local.cli(f"{source}/absent\x1b", local.path), 2, "absent\\x1b", "No such file")
    refused(local.cli("unmount", local.path), 2, "no sandbox is mounted")
    refused(
        local.user.run("sh", "-c", 'PATH=${PATH%%:*}; sandboxmount "$@"', "-", source, local.path, env=local.env),
        2,
        "fuse3",
    )
    assert not local.is_mounted


def test_each_state_of_a_sandbox_has_its_own_exit_status(place):
    mount = place("daytona", "--start", "--write-back", extra=["--expires-in=600"])
    box = mount.box
    refused(mount.cli("sbx_unknown", mount.path), 3, "no sandbox sbx_unknown", "sandboxmount list")
    box.stop()
    refused(mount.cli(box.source, mount.path), 6, "stopped", "--start")
    assert box.control()["status"] == "stopped"
    mount.start()
    assert "due to be deleted in" in mount.log_text()
    shell(mount, "ls")
    box.delete()
    mount.user.run("sh", "-c", 'echo x >"$0/f"; sync "$0"', mount.path)
    assert mount.daemon.wait(60) == 3
    assert "has been deleted" in mount.log_text().splitlines()[-1]
    assert not mount.is_mounted


def test_missing_credentials_and_no_network_are_told_apart(local):
    refused(local.cli("sbx_1", local.path), 4, "DAYTONA_API_KEY")
    (credentials := local.state / "credentials").touch(0o600)
    credentials.write_text("DAYTONA_API_KEY=dtn_secret\n")
    done = local.cli("sbx_1", local.path, "-o", f"timeout=1,env_file={credentials}")
    refused(done, 5, "cannot reach daytona")
    assert "dtn_secret" not in done.stderr


def test_a_signal_while_connecting_leaves_nothing_behind(place):
    mount = place("daytona")
    mount.box.control(stall={"route": "*", "seconds": 60})
    with subprocess.Popen(["sandboxmount", mount.box.source, mount.path], env=mount.env, stderr=-1) as command:
        wait_for(mount.box.requests)
        command.terminate()
        assert b"interrupted before" in command.communicate(timeout=20)[1]
    assert (command.returncode, mount.is_mounted) == (1, False)
