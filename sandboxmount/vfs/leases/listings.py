"""The listings that the kernel keeps. It fills one as a handle reads, and drops it at an open that tells it to."""

from dataclasses import dataclass, field

from sandboxmount.vfs.api import OpenedDirectory
from sandboxmount.vfs.tree import Inode, Kernel


@dataclass(eq=False, repr=False)
class KernelListings:
    """A listing is to a directory what pages are to a file, so it has the same generations."""

    _kernel: Kernel
    # For each directory, the open handles that share the kernel's listing, with the generation that each began in.
    _sharing: dict[Inode, dict[int, int]] = field(default_factory=dict)

    def open(self, directory: Inode, handle: int) -> OpenedDirectory:
        generation, is_clean = self._kernel.page_state(directory)
        sharing = self._sharing.setdefault(directory, {})
        if sharing and min(sharing.values()) < generation:  # That handle could still fill in its older names.
            return OpenedDirectory(handle)
        sharing[handle] = generation
        return OpenedDirectory(handle, caches_listing=True, keeps_listing=is_clean)

    def is_outdated(self, directory: Inode, handle: int) -> bool:
        """Whether the handle shares the kernel's listing, and that has changed since the open."""
        generation = self._sharing.get(directory, {}).get(handle)
        return generation is not None and generation != self._kernel.page_state(directory)[0]

    def note_read(self, directory: Inode, handle: int) -> bool | None:
        """Whether nothing has changed since the open. None if the kernel does not keep what the handle reads."""
        if (generation := self._sharing.get(directory, {}).get(handle)) is None:
            return None
        self._kernel.note_pages_dropped(directory, generation)  # A read proves that the open has had its effect.
        return self._kernel.page_state(directory)[0] == generation

    def close(self, directory: Inode, handle: int) -> None:
        if (sharing := self._sharing.get(directory)) and sharing.pop(handle, None) and not sharing:
            del self._sharing[directory]

    def outdate(self, directory: Inode) -> bool:
        """The next open drops the listing. True if that is too late, because a handle can read it now."""
        self._kernel.outdate_pages(directory)
        return directory in self._sharing
