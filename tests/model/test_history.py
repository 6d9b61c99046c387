"""Checkpoints among random changes from both sides, with kills and outages."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.scene import GIT
from tests.harness.waiting import wait_for

SEEDS = range(int(os.environ.get("SANDBOXMOUNT_SEEDS", "1")))
NAMES = ["a", "b", "c d", "e"]
KINDS = ["write"] * 3 + ["mkdir"] * 2 + ["append", "remove", "rename", "chmod", "link", "ignored"]
ROUNDS = ["both", "kill", "outage", "both"]


def tree_of(top, *, as_git_sees_it=False):
    found = {}
    for directory, directories, files in os.walk(top):
        for path in (top / directory / name for name in directories + files if not name.endswith(".o")):
            mode = path.lstat().st_mode & (0o170100 if as_git_sees_it else 0o170777)
            if path.is_symlink() or path.is_file():
                found[str(path.relative_to(top))] = mode, path.readlink() if path.is_symlink() else path.read_bytes()
            elif not as_git_sees_it:
                found[str(path.relative_to(top))] = mode, None
    return found


def change(rng, top, existing):
    """One call. `existing` has the paths that are likely to be there. Many calls fail, on either side."""

    def any_path():
        directories = ["", "", *(path for path, (_, data) in sorted(existing.items()) if data is None)]
        return top / rng.choice(directories) / rng.choice(NAMES)

    path, kind = any_path(), rng.choice(KINDS)
    text = rng.choice([b"", b"\0\1" + rng.randbytes(9), *[b"".join(b"%d\n" % rng.randrange(9) for _ in range(5))] * 4])
    with contextlib.suppress(OSError):
        if kind == "remove" or path.is_symlink():
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        elif kind in ("write", "append"):
            with path.open(kind[0] + "b") as file:
                file.write(text)
        elif kind == "ignored":
            (top / "x.o").write_bytes(text)
        elif kind == "chmod":
            path.chmod(rng.choice([0o755, 0o700] if path.is_dir() else [0o755, 0o600, 0o644]))
        elif kind == "mkdir":
            path.mkdir()
        else:
            path.rename(any_path()) if kind == "rename" else path.symlink_to(f"nowhere {rng.randrange(3)}")


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", SEEDS)
def test_each_checkpoint_restores_and_each_diff_applies(seed, tmp_path):
    rng, backing = random.Random(seed), tmp_path / "backing"
    (theirs := backing / "p").mkdir(parents=True)
    (theirs / ".gitignore").write_text("*.o\n")
    platform, image = [("ssh", "python"), ("modal", "python"), ("modal", "coreutils")][seed % 3]
    with sandbox(platform, backing, image=image) as box, mounted(box, tmp_path, ["--offline"], timeout=360) as mount:
        ours = mount.path / "p"

        def run(*arguments):
            done = mount.cli(*arguments, cwd=ours)
            assert done.returncode == 0, (arguments, done.stdout, done.stderr)
            return done

        def change_many(top):
            existing = tree_of(top)
            for _ in range(rng.randrange(8, 16)):
                change(rng, top, existing)

        run("track")
        for number, kind in enumerate(rng.sample(ROUNDS, len(ROUNDS))):
            change_many(theirs)
            run("history" if kind == "outage" else "refresh", ".")  # With no link, a checkpoint has what was seen.
            tree_of(ours)
            with box.link.down() if kind == "outage" else contextlib.nullcontext():
                change_many(ours)
                if kind == "outage":
                    assert "lacks its latest changes" in run("checkpoint", f"offline-{number}").stderr
                    shutil.copytree(ours, tmp_path / f"moments/offline-{number}", symlinks=True)
            if kind == "kill":
                mount.crash()
                mount.start()
            mount.ask("sync")
            wait_for(lambda: mount.ask("status")["link"] == "up")
            change_many(theirs)
            assert not run("checkpoint", f"online-{number}").stderr
            shutil.copytree(theirs, tmp_path / f"moments/online-{number}", symlinks=True)

        for moment in rng.sample(sorted((tmp_path / "moments").iterdir()), len(ROUNDS) + 1):
            patched = shutil.copytree(moment, tmp_path / f"patched/{moment.name}", symlinks=True)
            # As in any checkout, since no patch can name an empty directory.
            subprocess.run(["find", patched, "-mindepth", "1", "-type", "d", "-empty", "-delete"], check=True)
            script = 'sandboxmount diff "$0" --since "$1" >../patch; test ! -s ../patch || git apply ../patch'
            subprocess.run(
                ["sh", "-ec", script, ours, moment.name], cwd=patched, env=mount.env | GIT, check=True, timeout=60
            )
            assert tree_of(patched, as_git_sees_it=True) == tree_of(theirs, as_git_sees_it=True)
            run("restore", ".", "--at", moment.name, "--yes")
            assert mount.ask("sync")["parked"] == 0
            assert tree_of(theirs) == tree_of(moment)
