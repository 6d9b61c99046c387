"""All that concerns locks: `flock` and `fcntl` locks, which the sandbox holds for us, and lock files.

locks       `Locks`: the interface, which chooses how a file's locks are kept
file_locks  one file's locks among the programs here, and the changes that are made under them
shared      holding them in the sandbox too
sqlite      how that differs for a database, and for its shared memory
guarded     showing the sandbox's files once a lock is taken, and delivering ours before it is given up
table       who has which ranges of a file
names       which files are lock files
lock_files  making one in the sandbox, and seeing that none of ours is left behind
git_locks   for `--offline`: granting git's lock files with no link
"""

from sandboxmount.vfs.locks.guarded import GuardedFiles
from sandboxmount.vfs.locks.lock_files import LockFiles
from sandboxmount.vfs.locks.locks import Locks
from sandboxmount.vfs.locks.names import LOCK_SUFFIX, is_lock

__all__ = ["LOCK_SUFFIX", "GuardedFiles", "LockFiles", "Locks", "is_lock"]
