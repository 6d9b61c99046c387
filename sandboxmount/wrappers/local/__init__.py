"""`--local NAME`: directories of that name are kept on this machine, in a directory called the store.

A local directory whose parent is the sandbox's is a top directory. The store has each at the path that the mount
shows it at, so it also has a mirror of that parent: a directory that is there only to hold it.

Each file imports only those on the lines below it:

    renames        `LocalDirectories`: serves a directory that was renamed to a local name
    adoption       Moves such a directory here
    boundary       The rules for where the sandbox's directories meet local ones
    routing        Sends a request to the sandbox or the disk, by its inode or handle number
    sandbox_paths  Makes requests wait while a parent is being renamed
    mirrors        Finds, makes and moves the mirrors
    disk           The filesystem inside local directories
    locks          Locks on their files
    inodes         The store's files that are in use: their numbers and names, and the way to each
"""

from sandboxmount.wrappers.local.inodes import is_local
from sandboxmount.wrappers.local.renames import LocalDirectories

__all__ = ["LocalDirectories", "is_local"]
