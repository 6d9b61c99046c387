"""Keeps cached contents and listings on local disk, from one mount to the next. It never calls the sandbox.

Nothing here is precious: whatever is missing, damaged or cannot be written is a miss.

store          `Store`: one source's part of the cache, while it is mounted
directory      all sources together: their size, eviction by use, and clearing
record         what a mount must know to start with no link, and what is pinned
content_store  ranges of bytes, by file version
guesses        prefetched files, which stay in memory
pieces         the rows that say where those are, when they were used, and whether they are pinned
chunks         the rows and files that hold the bytes
gone           dropping the versions that the sandbox no longer has
open_files     telling the source's other mounts which files are in use
path_tables    listings, and other values by path
index          the database that holds all the rows

docs/internals/cache.md describes the format.
"""

from sandboxmount.vfs.store.content_store import ContentStore
from sandboxmount.vfs.store.directory import CacheDirectory, CachedSource
from sandboxmount.vfs.store.path_tables import FileIds, StoredListings
from sandboxmount.vfs.store.pieces import Key
from sandboxmount.vfs.store.record import Pins, Record
from sandboxmount.vfs.store.store import Store

__all__ = [
    "CacheDirectory",
    "CachedSource",
    "ContentStore",
    "FileIds",
    "Key",
    "Pins",
    "Record",
    "Store",
    "StoredListings",
]
