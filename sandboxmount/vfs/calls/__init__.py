"""The POSIX rules of each call. It does not know how things are cached or sent.

    lookup       lookup, and bringing an inode up to date
    kept_names   seeing that the kernel has no wrong name left, for a lock's grant and for `refresh`
    directories  opendir and readdir
    attributes   the attributes that the kernel is given; chmod, chown, utimes and truncate
    creating     create, mkdir, mknod, symlink and link
    names        unlink, rmdir and rename
    files        open, flush and fsync; write and release go straight to `pending.writes`
    reading      read
    other_links  finding a name for a written file that has lost the one in its path
    symlinks     readlink
    permissions  what the sandbox's user may do, and how owners appear

An inode that a method returns may be unreferenced. The caller retains or frees it before its next await.
"""

from sandboxmount.vfs.calls.attributes import AttributeReader, AttributeWriter
from sandboxmount.vfs.calls.creating import Creating
from sandboxmount.vfs.calls.directories import Directories, DirectoryHandle
from sandboxmount.vfs.calls.files import Files
from sandboxmount.vfs.calls.kept_names import KeptNames
from sandboxmount.vfs.calls.lookup import Lookup
from sandboxmount.vfs.calls.names import Names
from sandboxmount.vfs.calls.permissions import Permissions
from sandboxmount.vfs.calls.reading import Reading
from sandboxmount.vfs.calls.symlinks import Symlinks

__all__ = [
    "AttributeReader",
    "AttributeWriter",
    "Creating",
    "Directories",
    "DirectoryHandle",
    "Files",
    "KeptNames",
    "Lookup",
    "Names",
    "Permissions",
    "Reading",
    "Symlinks",
]
