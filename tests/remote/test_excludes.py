"""Git ignores our copies, on every kind of remote.

Before a copy is made, the patterns that are missing are added to `info/exclude` in the common directory of the nearest
repository above it. A copy inside `.git` needs none. Whatever goes wrong with that, the change is still made.
"""

import os
import subprocess

import pytest

from sandboxmount.remote import Save
from sandboxmount.remote.changes import new_conflict_name, new_replaced_name
from tests.harness.scene import GIT
from tests.remote.conftest import WITH_SHELL
from tests.remote.site import LONG_AGO_NS, MADE_UP

everywhere = pytest.mark.remotes(*WITH_SHELL, "bare")
PATTERNS = b"\n*.conflict-2*Z\n*.replaced-2*Z\n"


def git(site, *arguments):
    command = ["git", "-c", "safe.directory=*", *arguments]
    return subprocess.run(command, cwd=site.files, env=os.environ | GIT, check=True, capture_output=True).stdout


async def replace(site, name):
    site.put(name, b"theirs")
    save = Save(LONG_AGO_NS * 2, new_replaced_name(b"f"), is_unseen=True)
    assert (await site.write(name, b"ours", save=save)).kept_replaced


async def conflict(site, name):
    site.put(name, b"theirs")
    fields = {"base": MADE_UP, "base_is_required": True, "conflict_name": new_conflict_name(b"f")}
    assert (await site.write(name, b"ours", **fields)).conflict


async def conflict_by_rename(site, name):
    site.put(name, b"theirs")
    site.put("new", b"ours")
    fields = {"replaces": MADE_UP, "base_is_required": True, "conflict_name": new_conflict_name(b"f")}
    assert (await site.do("rename", "new", name, base=await site.version("new"), **fields)).conflict


@everywhere
@pytest.mark.parametrize("make_copy", [replace, conflict])
async def test_git_does_not_see_a_copy(site, make_copy):
    git(site, "init", "-q", "--template=", "repo")
    (site.files / "repo/a/.git").mkdir(parents=True)  # This is no repository.
    await make_copy(site, "repo/a/b/f")
    await make_copy(site, "repo/f")
    assert git(site, "-C", "repo", "status", "-s", "-uall") == b"?? a/b/f\n?? f\n"
    assert site.contents("repo/.git/info/exclude") == PATTERNS


async def test_git_does_not_see_the_copy_that_a_rename_leaves(site):
    git(site, "init", "-q", "--template=", "repo")
    await conflict_by_rename(site, "repo/f")
    assert git(site, "-C", "repo", "status", "-s") == b"?? f\n"


@everywhere
@pytest.mark.parametrize("is_absolute", [False, True])
async def test_a_worktrees_patterns_go_to_the_common_directory(site, is_absolute):
    git(site, "init", "-q", "--template=", "repo")
    git(site, "-C", "repo", "commit", "-qm", "base", "--allow-empty")
    git(site, "-C", "repo", "worktree", "add", "-q", "--detach", "../a tree")
    site.put("a tree/.git", b"gitdir: %s/repo/.git/worktrees/a-tree\n" % (site.path() if is_absolute else b".."))
    site.put("repo/.git/info/exclude", b"*.conflict-2*Z\nunended")
    await replace(site, "a tree/f")
    assert site.contents("repo/.git/info/exclude") == b"*.conflict-2*Z\nunended\n*.replaced-2*Z\n"


@everywhere
async def test_a_submodules_patterns_go_to_its_own_git_directory(site):
    git(site, "init", "-q", "--template=")
    site.put(".git/modules/sub/HEAD")
    site.put("sub/.git", b"gitdir: ../.git/modules/sub\r\n")
    await conflict(site, "sub/f")
    await conflict(site, ".git/f")
    assert site.contents(".git/modules/sub/info/exclude") == PATTERNS
    assert "info" not in site.names(".git")


@everywhere
async def test_a_broken_repository_fails_no_save(site):
    for name in ("file", "fifo", "directory"):
        site.put(f"{name}/.git/HEAD")
    site.put("file/.git/info")
    site.put("directory/.git/info/exclude/x")
    (site.files / "fifo/.git/info").mkdir()
    site.mkfifo("fifo/.git/info/exclude")
    site.put("garbled/.git", b"gitdir: \0\xff")
    for name in ("file", "fifo", "directory", "garbled"):
        await replace(site, f"{name}/f")
        assert site.contents(f"{name}/f") == b"ours"
