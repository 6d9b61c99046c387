"""The values that Kit's calls return."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple


class State(enum.Enum):
    RUNNING = "running"
    STARTING = "starting"
    STOPPED = "stopped"
    GONE = "gone"


class FileType(enum.Enum):
    FILE = "file"
    DIRECTORY = "directory"
    SYMLINK = "symlink"
    FIFO = "fifo"
    SOCKET = "socket"
    CHARACTER_DEVICE = "character device"
    BLOCK_DEVICE = "block device"


class EventKind(enum.Enum):
    CREATED = "created"
    MODIFIED = "modified"
    REMOVED = "removed"
    RENAMED = "renamed"
    LOST = "lost"


@dataclass(frozen=True, slots=True)
class SandboxSummary:
    id: str
    name: str | None
    state: State


@dataclass(frozen=True, slots=True)
class Identity:
    """Tells a sandbox from others where its id does not: a host can move, and another can take its place."""

    name: str
    """What `Client.get` takes to find it."""
    address: str
    """Where it was found."""
    key: str | None
    """A type, a space, and a digest of its key and the user. None if unknown."""
    machine: str
    """Tells apart the copies of one image, which may have one key."""
    place: str
    """A sandbox that is rebuilt in its place has the same one."""
    boot: str = field(default="", compare=False)
    """Two that run at the same time differ in this, even if in nothing else."""

    def is_same_as(self, other: "Identity") -> bool:
        if not (self.key and other.key and self.key.split()[0] == other.key.split()[0]):
            return self.address == other.address
        return self.key == other.key and (self.address == other.address or self.machine == other.machine)


@dataclass(frozen=True, slots=True)
class Traits:
    """How one sandbox differs from another, as of the last `get` or `state`."""

    output_limit: int | None = None
    """Bytes of a process's output that the provider retains. A reader further behind gets TOO_LARGE."""
    watch_confirms_start: bool = False
    """Whether every change made after entering `watch` is covered by it."""
    wakes_on_request: bool = False
    """Whether a file call or command restarts the sandbox when it is stopped."""
    deletes_at: datetime | None = None
    watch_limit: int | None = None
    """Directories that one watch covers. It misses changes in any more, and does not say so."""
    listing_limit: int | None = None
    """Entries that `list_directory` can return. A larger directory is TOO_LARGE."""


@dataclass(frozen=True, slots=True)
class FileInfo:
    """One directory entry; a symlink describes itself. What the provider does not say is None."""

    name: str
    path: str
    type: FileType
    size: int
    permissions: int | None = None
    owner: str | None = None
    group: str | None = None
    modified_at: datetime | None = None
    link_target: str | None = None


@dataclass(frozen=True, slots=True)
class RunResult:
    exit_code: int
    stdout: bytes
    stderr: bytes


@dataclass(frozen=True, slots=True)
class Terminal:
    """The terminal that `spawn` gives a program. `term` becomes its TERM variable."""

    rows: int = 24
    columns: int = 80
    term: str = "xterm-256color"


Stream = Literal["stdout", "stderr"]


class Output(NamedTuple):
    """Some bytes that a process wrote. Chunk boundaries mean nothing."""

    stream: Stream
    data: bytes


class WatchEvent(NamedTuple):
    """A change at an absolute sandbox path. LOST carries the watched path: anything below may have changed."""

    kind: EventKind
    path: str
