"""The real git's indexes pass, and the same with a name that leaves the worktree do not."""

import os
import random
import subprocess

import pytest

from sandboxmount.wrappers.guard.index_entries import objection
from tests.harness.scene import GIT

TOP = {b"home", b"etc"}


def git(directory, *words, stdin=b""):
    command = ["git", "-C", directory, *words]
    return subprocess.run(command, env=os.environ | GIT, input=stdin, capture_output=True, check=True).stdout


def index_of(directory, hash_name, version, threads, names):
    git(directory, "init", "-q", "--template=", f"--object-format={hash_name}")
    (directory / ".git/index").unlink(missing_ok=True)
    blob = git(directory, "hash-object", "-w", "--stdin").strip()
    settings = ["-c", f"index.version={version}", "-c", f"index.threads={threads}"]
    entries = b"".join(b"100644 %s\t%s\n" % (blob, name) for name in names)
    git(directory, *settings, "update-index", "--index-info", stdin=entries)
    if version == 3:
        git(directory, *settings, "update-index", "--skip-worktree", names[0])
    return (directory / ".git/index").read_bytes()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_only_a_name_that_leaves_the_worktree_is_refused(hash_name, version, threads, tmp_path):
    chance = random.Random(f"{hash_name}{version}{threads}")
    for _ in range(3):
        names = [b"/".join(b"%x" % chance.getrandbits(chance.choice([8, 44])) for _ in range(3)) for _ in range(20)]
        index = index_of(
            tmp_path, hash_name, version, threads, [*names, b"long/" * 900 + b"x", b"zz..z/.github/QQQQ/f"]
        )
        assert objection(index, TOP) is None
        for old, new in ((b"QQQQ", b".git"), (b"QQQQ", b"../x"), (b"zz..z", b"/home")):
            assert objection(index.replace(old, new), TOP).startswith(b"an entry for ")


def test_a_damaged_index_is_judged_without_an_error(tmp_path):
    chance, index = random.Random(1), index_of(tmp_path, "sha1", 4, 2, [b"a/b", b"a/c", b"d"])
    verdicts = set()
    for _ in range(3000):
        at = chance.randrange(len(index))
        verdicts.add(objection(index[:at] + chance.randbytes(1) + index[at + chance.randrange(3) :], TOP))
    assert {None, b"an index that is not understood"} <= verdicts
