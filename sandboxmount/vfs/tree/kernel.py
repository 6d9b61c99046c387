"""What the kernel holds of each inode, and telling it to forget that.

    It holds          Until                          We take it back with
    a name or a miss  the timeout in our reply       `forget_names`, if that was more than a second
    attributes        the same timeout               `forget_attributes`
    pages             it sees a new size or mtime    `outdate_pages`, or `drop_pages` if the file stays open
    a listing         likewise                       `outdate_pages`, or `forget_names` if the directory stays open

Anyone may tell `Kernel` what the kernel was given. Only the tree, `vfs/staleness.py` and `vfs/leases` decide that it
is out of date.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cachetools
import trio

from sandboxmount.vfs.api import SHORT_TIMEOUT, KernelListener
from sandboxmount.vfs.tree.handles import FileHandle

if TYPE_CHECKING:
    from sandboxmount.vfs.tree.inode import Inode

_IDLE_SECONDS = 0.25
STORING_SECONDS = 0.1  # A timeout counts from when the caller stores our reply, in whole ticks of the kernel's clock.


@dataclass(eq=False, slots=True)
class KernelCache:
    """One inode's record, which only this file reads or writes."""

    has_attributes: bool = False  # It was allowed to keep them since it was last told to forget them.
    version_changed: bool = False  # Since it was last told to forget them.
    has_leased_stat: bool = False  # It may keep them for more than a second.
    leased_at: float = -math.inf  # When its name was last given for that long, wherever we have moved it since.
    was_opened: bool = False  # If not, it has no pages.
    told_size: int = 0
    page_generation: int = 1  # Rises whenever its pages become out of date.
    clean_generation: int = 0  # It is known to hold no page from before this generation.
    pages_expire: float = math.inf  # When the first of the bytes in its pages must be fetched again.


@dataclass(slots=True)
class _Open:
    page_generation: int
    read_at: float  # Infinite while a read is being answered.


class Kernel:
    def __init__(self) -> None:
        self.listener: KernelListener | None = None
        self._opens: dict[FileHandle, _Open] = {}
        self._linked = cachetools.TTLCache["Inode", None](math.inf, SHORT_TIMEOUT + STORING_SECONDS, trio.current_time)

    @property
    def expires_names(self) -> bool:
        return self.listener is not None and self.listener.expires_names

    # What it was given.

    def may_keep_stat(self, inode: "Inode") -> bool:
        """For more than a second. Only a getattr gives us the chance to renew the pages of a file that stays open."""
        return not inode.handles or inode.kernel_cache.pages_expire == math.inf

    def note_leased(self, inode: "Inode", now: float) -> None:
        inode.kernel_cache.leased_at, inode.kernel_cache.has_leased_stat = now, True
        if inode.parent and not inode.parent.parent:
            self.note_lease_below(inode)

    def note_lease_below(self, directory: "Inode") -> None:
        while directory.parent and directory.parent.parent:
            directory = directory.parent
        if self.listener and directory.parent:
            self.listener.drop_at_exit(directory.name)

    def has_leased_stat(self, inode: "Inode") -> bool:
        return inode.kernel_cache.has_leased_stat

    def leased_at(self, inode: "Inode") -> float:
        return inode.kernel_cache.leased_at

    def note_attributes(self, inode: "Inode", size: int, valid_for: float, *, with_name: bool) -> None:
        held = inode.kernel_cache
        held.told_size = size
        held.has_attributes |= valid_for > 0
        if with_name and 0 < valid_for <= SHORT_TIMEOUT:
            inode.short_name_ends = max(inode.short_name_ends, trio.current_time() + valid_for + STORING_SECONDS)
            if inode.other_names:
                self._linked[inode] = None

    def ambiguous_inodes(self) -> list["Inode"]:
        """Those that it has a short name for, and whose requests may come by another name or by a descriptor."""
        now = trio.current_time()
        return [
            each for each in {*self._linked, *(handle.inode for handle in self._opens)} if each.short_name_ends > now
        ]

    def was_opened(self, inode: "Inode") -> bool:
        return inode.kernel_cache.was_opened

    def note_open(self, handle: FileHandle) -> bool:
        """Whether it may go on using the pages that it cached before this open."""
        held = handle.inode.kernel_cache
        if held.version_changed or (held.has_leased_stat and held.pages_expire < math.inf):
            self.forget_attributes(handle.inode)  # It does not ask for the size again at open.
        held.was_opened = True
        self._opens[handle] = _Open(held.page_generation, trio.current_time())
        return held.clean_generation == held.page_generation

    def note_read(self, handle: FileHandle) -> None:
        """The kernel drops pages in the opener's thread, some time after our reply to the open.

        Only a later request on that handle proves that it has. Until then, a second opener must drop them too.
        """
        opened = self._opens[handle]
        self.note_pages_dropped(handle.inode, opened.page_generation)
        opened.read_at = math.inf

    def note_pages_dropped(self, inode: "Inode", generation: int) -> None:
        inode.kernel_cache.clean_generation = max(inode.kernel_cache.clean_generation, generation)

    def page_state(self, inode: "Inode") -> tuple[int, bool]:
        """Their generation, and whether it is known to hold none from an earlier one."""
        held = inode.kernel_cache
        return held.page_generation, held.clean_generation == held.page_generation

    def note_read_ended(self, handle: FileHandle, pages_expire: float) -> None:
        held = handle.inode.kernel_cache
        held.pages_expire = min(held.pages_expire, pages_expire)
        if held.has_leased_stat and pages_expire < math.inf:
            self.forget_attributes(handle.inode)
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
        held.has_attributes = held.has_leased_stat = held.version_changed = False

    def forget_names(self, directory: "Inode", names: Iterable[bytes]) -> None:
        if self.listener and directory.lookups:
            self.listener.names_changed(directory.ino, names)

    async def wait_until_told(self) -> None:
        if self.listener:
            await self.listener.wait_until_told()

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
        generation, is_clean = self.page_state(inode)
        if not is_clean:
            await self.drop_pages(inode)
            self.note_pages_dropped(inode, generation)
