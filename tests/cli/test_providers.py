"""The commands on ssh, containers and Daytona 0.x, and through proxies."""

import getpass
import json
import os
import pty
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from sandboxmount.control import mount_table
from tests.daemon.support import refused, shell, status_of, succeeds
from tests.harness.proxies import proxy_to
from tests.harness.waiting import wait_for


@pytest.mark.parametrize(("platform", "name"), [("podman", "box"), ("daytona0", "standin")])
def test_what_list_shows_can_be_mounted_by_name(place, platform, name):
    mount = place(platform, image="busybox")
    row = {"provider": mount.box.provider, "id": mount.box.id, "name": name, "state": "running"}
    assert row in json.loads(succeeds(mount.cli("list", "--json")))
    refused(mount.cli(name, mount.path), 2, f"{mount.box.provider}:{name}")
    succeeds(mount.cli(f"{mount.box.provider}:{name}:/workspace", mount.path))
    assert status_of(mount)["sandbox"] == mount.box.id
    assert shell(mount, "echo x >f; ln -s f link; sandboxmount exec -- cat link") == "x\n"
    succeeds(mount.cli("unmount", mount.path))


def test_modals_listed_name_needs_no_app(place):
    mount = place("modal")
    succeeds(mount.cli("modal:standin:/workspace", mount.path))
    succeeds(mount.cli("unmount", mount.path))
    refused(mount.cli("modal:other", mount.path), 3, "no modal sandbox is called other")


@pytest.mark.parametrize(("image", "watch"), [("python", "ok"), ("coreutils", "note")])
def test_doctor_passes_on_ssh(place, image, watch):
    mount = place("ssh", image=image)
    lines = succeeds(mount.cli("doctor", mount.box.source)).splitlines()
    assert [line.split()[:2] for line in lines[-10:]] == [[watch, "watch"]] + [["ok", "provider"]] * 9


def test_a_prompt_is_answered_before_the_background_or_fails_with_one_line(place):
    mount = place("ssh")
    known_hosts = Path(shlex.split(mount.env["SANDBOXMOUNT_SSH_COMMAND"])[-1]).with_name("known_hosts")
    known_hosts.write_text("")
    mount.env.pop("DISPLAY", None)
    unattended = ["setsid", "--wait", "sandboxmount", mount.box.source, mount.path]
    refused(mount.user.run(*unattended, env=mount.env), 4, "Host key verification failed", "`ssh box`")
    assert known_hosts.read_text() == ""

    master, slave = pty.openpty()
    command = ["setsid", "--wait", "--ctty", "timeout", "--foreground", "60", *unattended[2:]]
    with subprocess.Popen(command, env=mount.env, stdin=slave, stdout=slave, stderr=slave) as process:
        os.close(slave)
        shown = b""
        while b"(yes/no" not in shown:
            shown += os.read(master, 4096)
        os.write(master, b"yes\n")
        assert process.wait() == 0
    os.close(master)  # The terminal's end takes nothing with it.
    shell(mount, 'echo x >f; test -s "$R/f"')
    assert mount.box.control()["connections"] == 2
    succeeds(mount.cli("unmount", mount.path))
    wait_for(lambda: mount.box.control()["open"] == 0)


@pytest.mark.parametrize(("provider", "scheme"), [("modal", "http"), ("daytona", "socks5")])
def test_a_mount_goes_through_a_proxy(place, provider, scheme):
    mount = place(provider)
    with proxy_to(mount.box.link.port) as proxy:
        mount.env = {name: value for name, value in mount.env.items() if not name.upper().endswith("_PROXY")}
        mount.env["ALL_PROXY"] = f"{scheme}://127.0.0.1:{proxy.server_address[1]}"
        mount.start()
        shell(mount, 'echo x >f; test -s "$R/f"')
        assert proxy.tunnels
        mount.stop()


def test_one_unanswered_token_request_does_not_wedge_a_daytona_mount(place):
    mount = place("daytona", "--timeout=2", "--remote=direct")
    mount.start()
    mount.box.control(expire_tokens=True, stall={"route": "POST /sandboxes/{sid}/access-token", "seconds": 1000})
    wait_for(lambda: mount.user.run("sh", "-c", 'echo x >"$0/f"', mount.path).returncode == 0)
    assert mount.box.control()["faults_pending"] == 0


def test_lapsed_credentials_are_named_and_not_called_an_outage(place):
    mount = place("daytona", "--remote=direct")
    mount.start()
    mount.box.control(fail={"route": "*", "status": 401, "count": 1000})
    assert mount.user.run("mkdir", mount.path / "d").returncode
    report = status_of(mount)
    assert (report["link"], "has expired" in report["link_reason"]) == ("down", True)
    assert "down: Daytona refused the credentials" in succeeds(mount.cli("status", mount.path))
    mount.box.control(heal=True)
    wait_for(lambda: mount.user.run("mkdir", "-p", mount.path / "d").returncode == 0)
    assert status_of(mount)["link_reason"] is None


def test_a_link_through_the_mounted_paths_own_link_stays_inside(place):
    mount = place("modal")
    (mount.box.tmp / "data").symlink_to(mount.box.root)
    (mount.box.backing / "f").write_text("x")
    for name, target in {"inside": "/tmp/data/f", "out": "/tmp/data/../etc/passwd", "beside": "/tmp/database"}.items():
        (mount.box.backing / name).symlink_to(target)
    succeeds(mount.cli(f"{mount.box.id}:/tmp/data", mount.path))
    assert (mount.path / "inside").read_text() == "x"
    assert all(os.readlink(mount.path / name).startswith(".sandboxmount-blocked") for name in ("out", "beside"))
    succeeds(mount.cli("unmount", mount.path))


def test_unsent_changes_never_go_to_another_machine_of_the_same_name(place, make_box):
    mount, other = place("ssh", "--write-back", "--ttl=60"), make_box("ssh")
    mount.start()
    shell(mount, 'mkdir d; sync "$M"; sleep 1; sandboxmount refresh; ls -l . d')
    with mount.box.link.down():
        (mount.path / "d/f").write_text("x\n")  # A shell also closes before it writes, which can make two changes.
        succeeds(mount.cli("unmount", "--keep", mount.path))
    (other.backing / "d").mkdir()
    mount.env |= other.env
    mount.start()
    assert "another machine or user, has 1 unsent change" in mount.log_text()
    succeeds(mount.cli("unmount", mount.path))
    refused(mount.cli("unsent", "retry"), 2, "another machine or user")
    assert list(other.backing.glob("d/*")) == []
    mount.env |= mount.box.env
    succeeds(mount.cli("unsent", "retry"))
    assert (mount.box.backing / "d/f").read_text() == "x\n"


def test_the_mount_table_shows_no_user_name(place):
    mount = place("ssh")
    user = getpass.getuser()
    succeeds(mount.cli(f"ssh:{user}@box:/workspace", mount.path))
    assert mount_table.at(mount.path).source == "ssh:box:/workspace"
    assert status_of(mount)["source"].startswith(f"ssh:{user}@box#")
    succeeds(mount.cli("unmount", mount.path))


def test_a_container_is_mounted_as_another_user_and_keeps_local_directories_when_rebuilt(place):
    mount = place("podman")
    prepare = "mkdir -m 777 open; mkdir -m 700 shut; mkdir -m 750 team; setfacl -m u:nobody:rwx team"
    succeeds(mount.user.run("env", f"--chdir={mount.box.backing}", "sh", "-ec", prepare))
    refused(mount.cli("podman:absent@box", mount.path), 2, "user or group")
    succeeds(mount.cli("podman:nobody@box:/workspace", mount.path, "--local=.venv"))
    assert status_of(mount)["sandbox"] == f"nobody@{mount.box.id}"
    script = """
        echo x >open/f; echo y >team/f; mv team/f team/g; ls team; ls shut && exit 1
        mkdir open/.venv; echo kept >open/.venv/f
        stat -c %U "$R/open/f" "$R/team/g"; sandboxmount exec -- id -un
    """
    assert shell(mount, script).split() == ["g", "nobody", "nobody", "nobody"]
    succeeds(mount.cli("unmount", mount.path))
    (described,) = json.loads(succeeds(mount.user.run("podman", "inspect", "box", env=mount.env)))
    succeeds(mount.user.run("podman", "rm", "--force", "box", env=mount.env))
    succeeds(mount.user.run("env", "-u", "CONTAINER_HOST", *described["Config"]["CreateCommand"], env=mount.env))
    succeeds(mount.cli("podman:nobody@box:/workspace", mount.path, "--local=.venv", "--read-only"))
    succeeds(mount.cli("unmount", mount.path))
    succeeds(mount.cli("podman:nobody@box:/workspace", mount.path, "--local=.venv"))
    assert status_of(mount)["sandbox"] != f"nobody@{mount.box.id}"
    assert (mount.path / "open/.venv/f").read_text() == "kept\n"
    succeeds(mount.cli("unmount", mount.path))


@pytest.mark.parametrize("remote", ["auto", "direct"])
def test_an_acl_allows_what_the_mode_alone_would_not_and_no_more(place, remote):
    mount = place("daytona", f"--remote={remote}", extra=["--user=nobody"])
    mount.start()
    script = """
        mkdir -m 750 "$R/team"; mkdir -m 770 "$R/shut"; echo 1 | tee "$R/team/f" >"$R/team/theirs"
        chmod 664 "$R/team/theirs"; chmod 640 "$R/team/f"; setfacl -m u:nobody:rwX "$R/team" "$R/team/f"
        sandboxmount refresh; echo 2 >>team/f; touch team/new; rm team/new; cat "$R/team/f"
        if ls shut || (: >>team/theirs); then exit 1; fi
    """
    assert shell(mount, script) == "1\n2\n"


def test_podman_is_kept_out_of_our_unit_and_holds_back_no_byte(place, tmp_path):
    mount = place("podman", image="busybox")
    (spy := tmp_path / "spy/podman").parent.mkdir()
    real = shutil.which("podman", path=mount.env["PATH"])
    spy.write_text(f'#!/bin/sh\necho "${{INVOCATION_ID-none}} $1" >>{tmp_path}/calls; exec {real} "$@"\n')
    spy.chmod(0o755)
    mount.env |= {"PATH": f"{spy.parent}:{mount.env['PATH']}", "INVOCATION_ID": "1"}
    mount.start()
    command = ["sandboxmount", "exec", "-C", mount.path, "sh", "-c", "head -c1 >got"]
    with subprocess.Popen(command, env=mount.env, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"\x10")
        assert process.wait(60) == 0
    assert (mount.box.backing / "got").read_bytes() == b"\x10"
    assert {line.split()[0] for line in (tmp_path / "calls").read_text().splitlines()} == {"none"}
