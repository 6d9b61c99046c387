"""Finds what has changed in the sandbox, for programs that watch. With none, it holds nothing and makes no call.

A provider's event is only a hint that a directory should be listed again. What is reported is the difference between
that listing and a snapshot of the directory as it was last reported. So a storm, an outage or a lost hint delays
news but loses none, except of what was changed and changed back in between.

Each file imports only those on the lines below it:

    feed         `Feed`: hands hints and delivered changes to each follower
    inodes       Follows the inodes that local programs watch, for inotify
    subtree      Follows all that is below a directory, for `sandboxmount changes`
    follower     Their base class: when to list which directories
    differences  Turns the differences between snapshots and listings into events
    snapshots    The followed directories, as last reported
"""

from sandboxmount.vfs.feed.feed import Feed
from sandboxmount.vfs.feed.follower import Sources
from sandboxmount.vfs.feed.inodes import InodeFollower
from sandboxmount.vfs.feed.subtree import SubtreeFollower

__all__ = ["Feed", "InodeFollower", "Sources", "SubtreeFollower"]
