"""Tracks the inodes, names and open files that the kernel holds. It knows nothing of the network or the journal.

    tree           `Tree`: which inode has which name, and when an inode is freed
    kernel         `Kernel`: the attributes and pages that it has cached, and telling it to forget them
    system_calls   which of its requests belong to one system call
    inode          one file's record
    identity       whether a new stat describes the same file
    hard_links     finding the inode for another name of a file, and whether a change may go by such a name
    name_times     when each name of an inode was last known to be right
    numbers        choosing inode numbers
    times          the times that are shown for our own changes
    revision       whether a file still holds what a program saw in it
    kept           inodes that stay for as long as they are as we made them
    handles        one open of a file
    read_guards    keeping a file at one version while it is read

Only this package assigns to the fields of an `Inode`.
"""

from sandboxmount.vfs.tree.handles import FileHandle
from sandboxmount.vfs.tree.hard_links import note_linked, note_opening, number_to_check
from sandboxmount.vfs.tree.identity import can_adopt_replacement, would_change_version
from sandboxmount.vfs.tree.inode import Inode, NameState, Place
from sandboxmount.vfs.tree.kernel import STORING_SECONDS, Kernel
from sandboxmount.vfs.tree.name_times import name_seen_at
from sandboxmount.vfs.tree.revision import Revision, note_digest
from sandboxmount.vfs.tree.system_calls import SystemCalls
from sandboxmount.vfs.tree.times import ShownTimes
from sandboxmount.vfs.tree.tree import Tree

__all__ = [
    "STORING_SECONDS",
    "FileHandle",
    "Inode",
    "Kernel",
    "NameState",
    "Place",
    "Revision",
    "ShownTimes",
    "SystemCalls",
    "Tree",
    "can_adopt_replacement",
    "name_seen_at",
    "note_digest",
    "note_linked",
    "note_opening",
    "number_to_check",
    "would_change_version",
]
