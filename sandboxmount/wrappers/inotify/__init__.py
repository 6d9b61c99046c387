"""Raises real inotify events for the sandbox's changes.

The kernel raises them only for system calls. So a child process repeats each change on the mount, and the filesystem
answers it without doing anything.

Each file imports only those on the lines below it:

    raiser     `Inotify`: takes the events for what is watched, and has each raised
    watchers   Finds in /proc which inodes of the mount are watched
    child      Starts the child, and gives it one call at a time
    answers    The wrapper, which answers the child
    steps      The calls that raise each kind of event
    script     The child's program
"""

from sandboxmount.wrappers.inotify.raiser import Inotify

__all__ = ["Inotify"]
