"""Keeps directories current unasked, and finds what has changed in them for programs that watch.

A provider's event is only a hint that a directory should be listed again. What is reported is the difference between
that listing and a snapshot of the directory as it was last reported. So a storm, an outage or a lost hint delays
news but loses none, except of what was changed and changed back in between.

Each file imports only those on the lines below it:

    inodes       Follows the inodes that local programs watch, for inotify
    subtree      Follows all that is below a directory, for `sandboxmount changes`
    follower     Their base class: polls what it follows, and reports the differences
    checks       Compares listings with the digests that our script's watch reports
    renewals     Keeps the listings in use from expiring
    refresher    The one loop that lists directories unasked. Followers, renewals and pins are its clients
    differences  Turns the differences between snapshots and listings into events
    snapshots    The followed directories, as last reported
"""

from sandboxmount.vfs.feed.checks import Checks
from sandboxmount.vfs.feed.follower import Sources
from sandboxmount.vfs.feed.inodes import InodeFollower
from sandboxmount.vfs.feed.refresher import Refresher
from sandboxmount.vfs.feed.renewals import Renewals
from sandboxmount.vfs.feed.subtree import SubtreeFollower

__all__ = ["Checks", "InodeFollower", "Refresher", "Renewals", "Sources", "SubtreeFollower"]
