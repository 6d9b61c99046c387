"""Says what the sandbox has at a path, in as few round trips as it can. It knows nothing of inodes or unsent changes.

cache              `Cache`: the parts, and what a delivered change does to listings and contents
freshness          how long listings, stats and bytes are believed
exclusion          the directories that are never listed, because `--local` hides them
lister             `cache.names`: answering from listings, and fetching them
listings, listing  the listings that are held
prefetch_listings  which directories to list ahead
downloads          fetching ranges of a file, and reading ahead
growing_files      reading ahead in a file that is being appended to
appends            fetching only what was appended to a pinned file
contents           the bytes that are held, by file version
content_keys       which file those belong to
hash_names         which of git's files keep their bytes when their times move
migration          carrying over those that an earlier release cached
prefetch_files     which small files to fetch ahead
refetcher          fetching a small file in use again, as soon as it changes
root               the stat of the mounted directory itself
shared_fetch       running a fetch that several callers wait for
path_map           a bounded mapping by path, which can give a whole subtree
disk_usage         what `df` shows
"""

from sandboxmount.vfs.cache.cache import Cache
from sandboxmount.vfs.cache.contents import SMALL_FILE, RemoteFile
from sandboxmount.vfs.cache.freshness import ECHO_SECONDS
from sandboxmount.vfs.cache.lister import CachedStat
from sandboxmount.vfs.cache.listing import Listing, ListingState
from sandboxmount.vfs.cache.migration import migrate
from sandboxmount.vfs.cache.path_map import PathMap

__all__ = [
    "ECHO_SECONDS",
    "SMALL_FILE",
    "Cache",
    "CachedStat",
    "Listing",
    "ListingState",
    "PathMap",
    "RemoteFile",
    "migrate",
]
