"""What a remote says about the sandbox's files."""

from dataclasses import dataclass
from stat import S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG, S_IFSOCK
from typing import NamedTuple

from sandboxmount.remote.paths import PATH_MAX

UNKNOWN_ID = 2**32 - 1
MAX_DIRECTORY_ENTRIES = 250_000

_INT63 = 2**63
_FILE_TYPES = frozenset({S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK})


class Version(NamedTuple):
    """One state of one file. The Direct remote knows neither inode nor ctime, and leaves them 0."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    def has_contents_of(self, other: "Version") -> bool:
        """Whether they differ at most in ctime, which a rename, a link or a chmod moves."""
        return self[:3] == other[:3]


Identity = tuple[int, int, int]


class Stat(NamedTuple):
    mode: int
    size: int
    mtime_ns: int
    ctime_ns: int = 0
    uid: int = UNKNOWN_ID
    gid: int = UNKNOWN_ID
    links: int = 1
    device: int = 0
    inode: int = 0
    blocks: int | None = None
    birth_ns: int = 0  # Tells files that were given the same inode number apart. 0 if the sandbox keeps none.
    target: bytes | None = None

    @property
    def version(self) -> Version:
        return Version(self.inode, self.size, self.mtime_ns, self.ctime_ns)

    @property
    def identity(self) -> Identity:
        """What a file keeps for life. A filesystem may give a removed file's inode number to the very next one."""
        return self.device, self.inode, self.birth_ns

    @property
    def is_directory(self) -> bool:
        return self.mode & 0o170000 == S_IFDIR

    @property
    def is_file(self) -> bool:
        return self.mode & 0o170000 == S_IFREG

    @property
    def is_symlink(self) -> bool:
        return self.mode & 0o170000 == S_IFLNK

    @property
    def may_have_several_names(self) -> bool:
        """Whether its hard links share one inode on a mount. The link rule needs the others to have one path."""
        return self.mode & 0o170000 not in (S_IFDIR, S_IFLNK)

    @property
    def is_plausible(self) -> bool:
        """Whether the kernel could be shown this. The sandbox may say anything."""
        return (
            0 <= self.mode <= 0o177777
            and S_IFMT(self.mode) in _FILE_TYPES
            and 0 <= self.size < _INT63
            and -_INT63 <= self.mtime_ns < _INT63
            and -_INT63 <= self.ctime_ns < _INT63
            and 0 <= self.uid <= UNKNOWN_ID
            and 0 <= self.gid <= UNKNOWN_ID
            and (self.target is None or is_link_target(self.target))
        )


def is_link_target(target: bytes) -> bool:
    return 0 < len(target) <= PATH_MAX and b"\0" not in target


Entries = dict[bytes, Stat]


@dataclass(frozen=True)
class User:
    """Whom the sandbox runs our calls as."""

    uid: int
    gid: int
    groups: frozenset[int] = frozenset()


class Usage(NamedTuple):
    block_size: int
    blocks: int
    free_blocks: int
    available_blocks: int
    files: int
    free_files: int


class Chunk(NamedTuple):
    """Some of a file's bytes, and the state that the file was in when they were read."""

    stat: Stat
    data: bytes
    is_settled: bool | None = None  # Whether any later change to them must make a new version. None if unknown.
