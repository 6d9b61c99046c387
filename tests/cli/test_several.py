"""Sources by name, mountpoints that nobody typed, and several mounts at once."""

import json
import socket
from pathlib import Path

import pytest

from tests.daemon.support import park, refused, succeeds
from tests.harness.tcp import ask, closed_port, local_server
from tests.harness.waiting import wait_for


@pytest.fixture
def home(place, tmp_path):
    """Call it for a mount's surroundings, with a home of their own and this config.toml."""
    made = []

    def make(provider, config=""):
        made.append(mount := place(provider))
        mount.env["HOME"] = str(tmp_path)
        (directory := mount.state / "config/sandboxmount").mkdir(parents=True)
        (directory / "config.toml").write_text(config.replace("SOURCE", mount.box.source))
        return mount

    yield make
    # Other tests have mounts too, which `unmount --all` would end.
    for path in tmp_path.glob("sandboxes/*"):
        made[0].cli("unmount", "--force", "--keep", path)


def alone(mount, script):
    """Runs a script where no other test's mount is seen."""
    others = "umount --all --lazy --no-canonicalize --internal-only --types fuse.sandboxmount || :"
    ending = "trap 'sandboxmount unmount --all --keep --force' EXIT"
    command = ["unshare", "--mount", "bash", "-ec", f"{others}; {ending}; set -x; cd\n{script}"]
    return succeeds(mount.user.run(*command, env=mount.env))


def test_a_name_brings_its_path_options_and_ports(home, tmp_path):
    with closed_port() as here:
        pass
    with local_server() as (there, _):
        config = f'local = [".venv"]\n[sources.agent]\nsource = "SOURCE"\noffline = true\nforward = ["{here}:{there}"]'
        mount = home("ssh", config)
        assert succeeds(mount.cli("agent")) == f"{tmp_path}/sandboxes/agent\n"
        (report,) = json.loads(succeeds(mount.cli("status", "agent", "--json")))
        assert [report[key] for key in ("root", "offline", "local_names")] == ["/workspace", True, [".venv"]]
        assert (report["forwards"], ask(here, b"count\nabc")) == ([[here, there]], b"3")
        refused(mount.cli("agent"), 2, "already mounted")
        refused(mount.cli("agent:/tmp"), 2, f"port {here} is taken")
        assert succeeds(mount.cli("exec", "-C", "agent", "pwd")) == "/workspace\n"
        succeeds(mount.cli("unmount", "agent"))
    assert list((tmp_path / "sandboxes").iterdir()) == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", here)).close()


def test_only_a_directory_that_the_mount_made_is_removed(home, tmp_path):
    mount = home("local")
    (own := tmp_path / "sandboxes/local-files").mkdir(parents=True)
    refused(mount.cli("local:/no/such/place"), 2, "check the path")
    path = Path(succeeds(mount.cli(mount.box.source)).strip())
    assert path.name == "local-files-2"
    succeeds(mount.user.run("fusermount3", "-u", path))
    wait_for(lambda: not path.exists())
    succeeds(mount.cli(mount.box.source, own))
    succeeds(mount.cli("unmount", own))
    assert list(own.parent.iterdir()) == [own]


def test_a_killed_mount_gets_its_place_back(home):
    mount = home("local")
    path = succeeds(mount.cli(mount.box.source)).strip()
    (report,) = json.loads(succeeds(mount.cli("status", path, "--json")))
    mount.user.run("kill", "-9", str(report["pid"]))
    wait_for(lambda: mount.cli("status", path).returncode)
    assert succeeds(mount.cli(mount.box.source)).strip() == path


def test_status_has_a_line_for_each_and_one_command_ends_them_all(home, tmp_path):
    mount = home("daytona", '[sources.doomed]\nsource = "SOURCE"')
    park(mount, {"f": b"x"}, root="/elsewhere")
    succeeds(mount.cli("doomed"))
    mount.box.delete()
    wait_for(lambda: mount.user.run("ls", tmp_path / "sandboxes/doomed/x") and not list(tmp_path.glob("sandboxes/*")))
    script = """
        mkdir a b; sandboxmount local:a >&2; sandboxmount local:b --read-only >&2; sandboxmount status
        exec 3<sandboxes/a; if sandboxmount unmount --all; then exit 1; fi; test "$(ls sandboxes)" = a
        exec 3<&-; sandboxmount unmount --all; rmdir sandboxes; sandboxmount status
    """
    lines = [line.replace(str(tmp_path), "~").split() for line in alone(mount, script).splitlines()]
    assert lines[:5] == [
        ["MOUNTPOINT", "SOURCE", "STATE", "UNSENT", "NOTES"],
        ["~/sandboxes/a", "local:~/a", "up", "0"],
        ["~/sandboxes/b", "local:~/b", "up", "0", "read-only"],
        ["~/sandboxes/doomed", mount.box.source, "deleted", "0"],
        ["-", f"{mount.box.id}:/elsewhere", "not", "mounted", "1"],
    ]
    assert "rescue" in lines[5]
    assert (lines[7], lines[10], len(lines)) == (["No", "sandbox", "is", "mounted."], lines[4], 12)


def test_bash_completes_sources_across_their_colons(home, tmp_path):
    mount = home("local", '[sources.agent1]\nsource = "SOURCE"')
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host devbox *.corp\n  User me\n")
    script = """
        eval "$(_SANDBOXMOUNT_COMPLETE=bash_source sandboxmount)"
        tab() { COMP_WORDS=(sandboxmount "$@") COMP_CWORD=$# COMPREPLY=(); _sandboxmount_completion sandboxmount
                echo "${COMPREPLY[@]}"; }
        tab ag; tab ssh; tab ssh :; tab enable ssh : de; tab ssh : devbox : /w --off
    """
    said = succeeds(mount.user.run("bash", "-c", script, env=mount.env))
    assert said.splitlines() == ["agent1", "ssh:devbox:", "devbox:", "devbox:", "--offline"]
