"""What the kernel holds of each inode, and telling it to forget that.

    It holds    Until                                      We take it back with
    a name      the timeout in our reply, of at most 1 s   nothing, since that could deadlock
    attributes  the same timeout                           `forget_attributes`
    pages       it sees a new size or mtime                `outdate_pages`, or `drop_pages` if the file stays open

It holds no misses and no listings. Anyone may tell `Kernel` what the kernel was given. Only the tree and
`vfs/staleness.py` decide that it is out of date.
"""

import errno
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import cachetools
import trio

from sandboxmount.vfs.api import KernelListener
from sandboxmount.vfs.tree.handles import FileHandle

if TYPE_CHECKING:
    from sandboxmount.vfs.tree.inode import Inode

_MOST_CALLERS = 1000
_SAME_CALL_SECONDS = 0.05
_IDLE_SECONDS = 0.25


@dataclass(eq=False, slots=True)
class KernelCache:
    """One inode's record, which only this file reads or writes."""

    has_attributes: bool = False  # It was allowed to keep them since it was last told to forget them.
    version_changed: bool = False  # Since it was last told to forget them.
    told_size: int = 0
    page_generation: int = 1  # Rises whenever its pages become out of date.
    clean_generation: int = 0  # It is known to hold no page from before this generation.
    pages_expire: float = math.inf  # When the first of the bytes in its pages must be fetched again.


@dataclass(slots=True)
class _Open:
    page_generation: int
    read_at: float  # Infinite while a read is being answered.


class _Refusal(NamedTuple):
    path: bytes
    was_stat: bool


class Kernel:
    def __init__(self) -> None:
        self.listener: KernelListener | None = None
        self._opens: dict[FileHandle, _Open] = {}
        self._fresh_lookups = cachetools.TTLCache[int, "Inode"](_MOST_CALLERS, _SAME_CALL_SECONDS, trio.current_time)
        self._refusals = cachetools.LRUCache[int, _Refusal](_MOST_CALLERS)

    # What it was given.

    def note_attributes(self, inode: "Inode", size: int, *, may_keep: bool) -> None:
        inode.kernel_cache.told_size = size
        inode.kernel_cache.has_attributes |= may_keep

    def note_open(self, handle: FileHandle) -> bool:
        """Whether it may go on using the pages that it cached before this open."""
        held = handle.inode.kernel_cache
        if held.version_changed:
            self.forget_attributes(handle.inode)  # It does not ask for the size again at open.
        self._opens[handle] = _Open(held.page_generation, trio.current_time())
        return held.clean_generation == held.page_generation

    def note_read(self, handle: FileHandle) -> None:
        """The kernel drops pages in the opener's thread, some time after our reply to the open.

        Only a later request on that handle proves that it has. Until then, a second opener must drop them too.
        """
        held, opened = handle.inode.kernel_cache, self._opens[handle]
        held.clean_generation = max(held.clean_generation, opened.page_generation)
        opened.read_at = math.inf

    def note_read_ended(self, handle: FileHandle, pages_expire: float) -> None:
        held = handle.inode.kernel_cache
        held.pages_expire = min(held.pages_expire, pages_expire)
        if opened := self._opens.get(handle):
            opened.read_at = trio.current_time()

    def note_close(self, handle: FileHandle) -> None:
        self.note_read(handle)
        del self._opens[handle]

    # Taking it back.

    def forget_attributes(self, inode: "Inode") -> None:
        """The kernel is told only if need be, since it then drops the size in any reply that is on its way."""
        inode.expires, held = -math.inf, inode.kernel_cache
        if self.listener and inode.lookups and (held.has_attributes or held.version_changed):
            self.listener.attributes_changed(inode.ino)
        held.has_attributes = held.version_changed = False

    def outdate_version(self, inode: "Inode") -> None:
        """The next open has the kernel drop both pages and attributes."""
        inode.kernel_cache.page_generation += 1
        inode.kernel_cache.version_changed = True

    def outdate_pages(self, inode: "Inode") -> None:
        """The next open has the kernel drop them."""
        inode.kernel_cache.page_generation += 1

    def expire_pages(self, inode: "Inode") -> None:
        """Likewise, and a file that stays open loses them too, once its readers pause."""
        inode.kernel_cache.pages_expire = -math.inf

    def take_expired_pages(self, inode: "Inode") -> bool:
        """Whether they have expired. They then count as outdated."""
        if has_expired := inode.kernel_cache.pages_expire <= trio.current_time():
            inode.kernel_cache.pages_expire = math.inf
            self.outdate_pages(inode)
        return has_expired

    def may_drop_pages(self, inode: "Inode") -> bool:
        """Whether a getattr may do so. That waits for any read under way, so it is left until the readers pause.

        It also makes the kernel ignore the size in our reply, and a new size drops them anyway.
        """
        idle_since = trio.current_time() - _IDLE_SECONDS
        is_idle = all(self._opens[handle].read_at < idle_since for handle in inode.handles)
        return is_idle and inode.is_reachable and inode.kernel_cache.told_size == inode.shown.size

    async def drop_pages(self, inode: "Inode") -> None:
        """The kernel first sends us what was written through a mapping."""
        if self.listener:
            await self.listener.pages_changed(inode.ino)

    async def drop_outdated_pages(self, inode: "Inode") -> None:
        held, generation = inode.kernel_cache, inode.kernel_cache.page_generation
        if held.clean_generation < generation:
            await self.drop_pages(inode)
            held.clean_generation = max(held.clean_generation, generation)

    # Which requests belong to one system call. `caller` is the thread that made it.

    def note_lookup(self, caller: int, inode: "Inode", began: float) -> bool:
        """True if the lookup is fresh: the sandbox was asked after it began. The kernel must not cache such a one.

        A later system call then begins with another lookup, so an open that comes with none between is the same call.
        """
        self._fresh_lookups.pop(caller, None)
        if is_fresh := inode.seen_at >= began:
            self._fresh_lookups[caller] = inode
        return is_fresh

    def take_fresh_lookup(self, caller: int, inode: "Inode") -> bool:
        """Whether the thread's last lookup was a fresh one of this inode. It counts only once."""
        return self._fresh_lookups.pop(caller, None) is inode

    @contextmanager
    def attempt(self, caller: int, inode: "Inode", *, is_stat: bool = False) -> Iterator[None]:
        """Around a request for an inode that was reached by name, to recognise the repeat of one that got ESTALE.

        The kernel looks the name up again and repeats the call once, and a second ESTALE reaches the program. A file
        that the sandbox replaces all the time is stale again by then, so the repeat is served with the file that its
        lookup found. It is known by its thread and path, because a time limit would be unreliable under load.
        """
        refusal = self._refusals.get(caller) if inode.shown.is_file else None
        # A stat can be a step on the way to another request. But a lookup may have been the whole of a stat's
        # repeat, so a refused stat says nothing about the request that comes next.
        is_retry = refusal is not None and refusal.path == inode.path and (is_stat or not refusal.was_stat)
        if is_retry and refusal == (inode.path, is_stat):
            self._refusals.pop(caller, None)
        inode.stale_retries += is_retry
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE and inode.shown.is_file:
                self._refusals[caller] = _Refusal(inode.path, is_stat)
            raise
        finally:
            inode.stale_retries -= is_retry
