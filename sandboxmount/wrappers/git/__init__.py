"""Lets git on this machine share a repository with git in the sandbox.

commands      whether a caller is git, and which subcommand it runs
private_index a copy of the index for a git that only looks, so that it takes no lock
index_dates   the mtime of that copy
worktrees     the files in which a worktree and its repository keep each other's absolute path
"""

from sandboxmount.vfs.api import Filesystem
from sandboxmount.wrappers.git.worktrees import WorktreePaths


def wrap_for_git(inner: Filesystem, *, root: bytes, mountpoint: bytes) -> Filesystem:
    """`root` is the mounted directory's path in the sandbox."""
    return WorktreePaths(inner, root=root, mountpoint=mountpoint)
