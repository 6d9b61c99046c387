"""Lets git on this machine share a repository with git in the sandbox.

commands      whether a caller is git, and which subcommand it runs
caller_rules  what is different for git alone: it takes no optional lock
worktrees     the files in which a worktree and its repository keep each other's absolute path
"""

from sandboxmount.vfs.api import Filesystem
from sandboxmount.wrappers.git.caller_rules import GitCallerRules
from sandboxmount.wrappers.git.worktrees import WorktreePaths


def wrap_for_git(inner: Filesystem, *, root: bytes, mountpoint: bytes) -> Filesystem:
    """`root` is the mounted directory's path in the sandbox."""
    return GitCallerRules(WorktreePaths(inner, root=root, mountpoint=mountpoint))
