"""Owners, `--untrusted` and `allow_other`, for a user who is not root and for their neighbour."""

import contextlib
import os
import shutil
import stat
from pathlib import Path

import pytest

from tests.harness.mounts import mounted
from tests.harness.scene import GIT
from tests.harness.trees import make_files
from tests.harness.users import ordinary_user


def shell(user, mount, script):
    done = user.run("sh", "-ec", f'cd "$0"; {script}', mount.path, env=mount.env | GIT | {"LC_ALL": "C"})
    return done.stdout + done.stderr


@contextlib.contextmanager
def users_mount(box, *options):
    with ordinary_user(user_allow_other=True) as user, mounted(box, user.home / "state", options, user) as mount:
        yield user, mount


def flags_of(user, mount):
    (line,) = (line for line in user.run("cat", "/proc/self/mounts").stdout.splitlines() if f" {mount.path} " in line)
    return set(line.split()[3].split(","))


def test_untrusted_runs_nothing_from_the_sandbox(make_box):
    box = make_box("daytona")
    with users_mount(box, "--untrusted", "-o", "exec,suid,dev") as (user, mount):
        shell(user, mount, "git init -q --bare --template= .git; git config -f .git/config core.bare false")
        (box.backing / ".git/config").write_text("[alias]\nmark = !echo the alias ran\n")
        shutil.copy("/bin/true", box.backing / "program")
        assert flags_of(user, mount) >= {"noexec", "nosuid", "nodev"}
        assert "Permission denied" in shell(user, mount, "until test -e program; do sleep 0.1; done; ./program")
        assert "dubious ownership" in shell(user, mount, "git status")
        assert "the alias ran" not in shell(user, mount, "git mark")
        shell(user, mount, "until grep -q mark .git/config; do sleep 0.1; done")
        assert "'mark' is not a git command" in shell(user, mount, "git --git-dir=.git mark")
        assert shell(user, mount, "mkdir d; echo x >d/f; cp -r d e; cat e/f; stat -c %u e/f") == f"x\n{user.uid}\n"
        assert (box.backing / "e").stat().st_uid == os.getuid()


if os.geteuid() == 0:  # Only root can play a second user, or give files to several owners.

    @pytest.fixture
    def box(make_box):
        """Its user is `bin`, who is neither of the local ones."""
        box = make_box("daytona", "--user=bin")
        make_files(box.backing, "ours", "secret", "roots", "private/f")
        for name, mode in (("ours", 0o644), ("secret", 0o600), ("private", 0o700), ("", 0o755)):
            shutil.chown(box.backing / name, "bin", "bin")
            (box.backing / name).chmod(mode)
        shutil.copy("/usr/bin/id", box.backing / "id")
        (box.backing / "id").chmod(0o4755)
        os.mknod(box.backing / "null", stat.S_IFCHR | 0o666, os.stat(os.devnull).st_rdev)
        (box.backing / "null").chmod(0o666)
        return box

    def test_a_neighbour_gets_at_nothing_by_default(box):
        with users_mount(box, "-o", "suid,dev") as (user, mount):
            assert flags_of(user, mount) >= {"nosuid", "nodev"}
            assert shell(user, mount, "stat -c %u ours roots; ./id -u") == f"{user.uid}\n0\n{user.uid}\n"
            assert "Permission denied" in shell(user, mount, "cat null")
            assert "Permission denied" in shell(user, mount, "echo x >roots")

            runtime = Path(mount.env["XDG_RUNTIME_DIR"])
            runtime.chmod(0o755)  # Our own directory in it must not rely on this.
            neighbour = user.neighbour()
            assert "Permission denied" in neighbour.run("ls", mount.path).stderr
            for home in (mount.state / "cache", mount.state / "state", runtime):
                assert neighbour.run("ls", home).stdout == "sandboxmount\n"
                assert os.listdir(home / "sandboxmount")
                assert neighbour.run("test", "-x", home / "sandboxmount").returncode == 1
                assert "Permission denied" in neighbour.run("ls", home / "sandboxmount").stderr
            assert "Permission denied" in neighbour.run("ls", f"/proc/{mount.daemon.pid}/fd").stderr

    @pytest.mark.parametrize("idmap", ["user", "none"])
    def test_allow_other_goes_by_the_owners_that_are_shown(box, idmap):
        with users_mount(box, "-o", f"allow_other,idmap={idmap}") as (user, mount):
            neighbour = user.neighbour()
            assert flags_of(user, mount) >= {"nosuid", "nodev", "allow_other", "default_permissions"}
            owner = user.uid if idmap == "user" else (box.backing / "ours").stat().st_uid
            assert shell(neighbour, mount, "stat -c %u ours; ./id -u; cat ours") == f"{owner}\n{neighbour.uid}\nours"
            assert (shell(user, mount, "cat secret") == "secret") == (idmap == "user")
            for refused in ("cat secret", "ls private", "cat private/f", "echo x >ours", "rm -f ours", "cat null"):
                assert "Permission denied" in shell(neighbour, mount, refused)
            assert "not permitted" in shell(neighbour, mount, "chmod 777 secret")
            assert (box.backing / "ours").read_text() == "ours"
