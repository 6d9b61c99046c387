"""What is kept for a file that we have changed, until the sandbox has the changes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sandboxmount.remote import RENAME_EXCHANGE, Expected, Save, Version
from sandboxmount.vfs.git_files import GitFile
from sandboxmount.vfs.outbox import QueuedChange
from sandboxmount.vfs.pending.overlay import Extent, Layer, read_layers
from sandboxmount.vfs.tree import FileHandle, Inode, Place


class Subjects(NamedTuple):
    """What a change is about, in the tree."""

    inode: Inode
    source: Place | None = None  # The name that it takes away.
    target: Place | None = None  # The name that it gives.
    displaced: Inode | None = None  # What had that name.

    @property
    def inodes(self) -> tuple[Inode, ...]:
        return (self.inode, self.displaced) if self.displaced else (self.inode,)


@dataclass(eq=False, slots=True)
class PendingChange:
    queued: QueuedChange
    subjects: Subjects
    layer: Layer | None  # A write's bytes.
    is_shown: bool  # The tree has it already.

    @property
    def is_exchange(self) -> bool:
        return bool(self.queued.change.flags & RENAME_EXCHANGE)


class GrantedLock(NamedTuple):
    """One of git's locks, which was taken with no link."""

    file: GitFile  # The one that it guards.
    expects: Expected  # As things were when it was taken.
    conflict_name: bytes


@dataclass(eq=False, slots=True)
class Draft:
    """A write that is still being made: its layer, and what else will travel with it as one change."""

    layer: Layer
    base: Version
    creates: bool = False
    is_exclusive: bool = False
    shortens: bool = False
    save: Save | None = None
    lock: GrantedLock | None = None  # While the file is one, it stays a draft, and the sandbox hears nothing of it.
    attributes: dict[str, int] = field(default_factory=dict)  # By the names of their fields in `Change`.
    uploaded: int | None = 0  # How many bytes from the start may be on their way. None once any were rewritten.
    local_error: int = 0  # The last write failed on this machine, so the draft is not what its writer meant.


@dataclass(eq=False, slots=True)
class PendingFile:
    """The dictionaries go by change number, oldest first."""

    changes: dict[int, PendingChange] = field(default_factory=dict)  # Those that are queued.
    parked_writes: dict[int, PendingChange] = field(default_factory=dict)  # Shown while a writer has the file open.
    writes: dict[int, Layer] = field(default_factory=dict)  # The layers of both of those.
    removed_copy: Layer | None = None  # All of a file that we removed while it was open for reading.
    draft: Draft | None = None

    @property
    def layers(self) -> list[Layer]:
        """Oldest first."""
        newest = self.removed_copy, self.draft.layer if self.draft else None
        return [*self.writes.values(), *filter(None, newest)]


class PendingFiles:
    """An inode has a record here exactly while its `has_pending` is set."""

    def __init__(self) -> None:
        self._files: dict[Inode, PendingFile] = {}
        self.unflushed: set[FileHandle] = set()  # Those that have written since their last flush.
        self.errors: dict[FileHandle, int] = {}  # For each one's next flush or fsync.

    def tell_writers(self, inode: Inode, error: int) -> None:
        for handle in inode.handles:
            if handle.is_writer:
                self.errors.setdefault(handle, error)

    def items(self) -> list[tuple[Inode, PendingFile]]:
        return list(self._files.items())

    def get(self, inode: Inode) -> PendingFile:
        """For reading only: a file with nothing pending gets a blank record that is not kept."""
        return self._files.get(inode) or PendingFile()

    def read_overlay(self, inode: Inode, start: int, stop: int) -> tuple[bytearray, list[Extent]]:
        """A range as our unsent writes have it, and the gaps in it that the sandbox's file must fill."""
        return read_layers(self.get(inode).layers, start, min(stop, inode.shown.size))

    def has_overlay(self, inode: Inode) -> bool:
        return inode.has_pending and bool(self.get(inode).layers)

    def has_all_bytes(self, inode: Inode) -> bool:
        """Whether reading it needs nothing from the sandbox."""
        return inode.has_pending and any(layer.is_whole for layer in self.get(inode).layers)

    def below(self, top: Inode | None) -> list[PendingFile]:
        """The records of a file, or of all that is in a directory."""
        if top is None or not top.shown.is_directory:
            return [self.get(top)] if top else []
        return [file for inode, file in self._files.items() if top in inode.self_and_ancestors()]

    def edit(self, inode: Inode) -> PendingFile:
        """For adding something to the record."""
        if inode not in self._files:
            self._files[inode] = PendingFile()
            inode.set_pending(True)
        return self._files[inode]

    def drop_if_empty(self, inode: Inode) -> None:
        """After taking something from the record."""
        file = self._files.get(inode)
        if file and not (file.changes or file.writes or file.removed_copy or file.draft):
            del self._files[inode]
            inode.set_pending(False)
