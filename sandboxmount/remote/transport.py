"""What the Batched and Direct remotes each provide: one attempt at each thing.

A transport neither retries nor sets deadlines. It may be cancelled at any point, and called from many
tasks at once. It raises OSError for what the sandbox's filesystem said, and kit.SandboxError or BadReply
when no usable answer came. All that it returns has been checked: names by `paths.is_name`, stats by
`Stat.is_plausible`, errnos by `file_errno`, sizes against what was asked for.
"""

import errno
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from sandboxmount.remote.changes import Change, Op, Outcome, Payload
from sandboxmount.remote.locks import Holders
from sandboxmount.remote.model import Chunk, Entries, Identity, Stat, Usage, User

MAX_READ = 4 << 20

OnListing = Callable[[bytes, Entries], None]
OnFile = Callable[[bytes, Chunk], None]


@dataclass(frozen=True)
class SandboxFacts:
    """The part of a `Profile` that decides how files are shown, and so is stored for a mount with no link."""

    name: Literal["batched", "direct"]
    root: bytes
    user: User
    has_staging: bool
    skew_ns: int = field(default=0, compare=False)  # How far its clock is ahead of this machine's.


class Abilities(NamedTuple):
    """What a remote can do. Code above it asks for one of these, and never which remote it has."""

    has_inodes: bool  # Stats carry inode and ctime, so that equal versions mean equal contents.
    counts_links: bool  # Every stat has the true link count.
    packs_reads: bool  # One request reads many files, or lists many directories.
    can_exchange: bool
    can_make_nodes: bool  # FIFOs and sockets.
    can_lock: bool


_ABILITIES = {
    "batched": Abilities._make(True for _ in Abilities._fields),
    "direct": Abilities._make(False for _ in Abilities._fields),
}


@dataclass(frozen=True)
class Profile:
    """The facts about a sandbox and its transport that are fixed on connecting."""

    name: Literal["batched", "direct"]
    root: bytes  # With symlinks resolved.
    user: User
    staging: bytes | None  # A directory private to the user, if the sandbox has room for one.
    inline_limit: int  # A longer write is staged first, if it can be.
    batch_size: int  # Changes in one `apply`.
    lanes: int  # Calls of `apply` at once.
    limits: tuple[str, ...] = ()  # What this transport cannot do, as `status` shows it.
    deadline_error: float = 0.0  # Seconds after `expires` for which a change may still begin: see `Clock`.
    tells_time: bool = True  # If not, this machine's clock stands in for the sandbox's.
    root_stat: Stat | None = None  # As it was on connecting, if that took no call of its own.

    @property
    def facts(self) -> SandboxFacts:
        return SandboxFacts(self.name, self.root, self.user, self.staging is not None)

    @property
    def abilities(self) -> Abilities:
        return _ABILITIES[self.name]


class Part(NamedTuple):
    """A file in the staging directory."""

    name: str
    length: int


class Step(NamedTuple):
    """A change, and where its bytes are."""

    change: Change
    payload: Payload | None = None
    parts: tuple[Part, ...] = ()  # The payload end to end, if it was staged.
    is_independent: bool = False  # No other step of its request depends on it.

    def is_followed_after(self, outcome: Outcome) -> bool:
        """Whether the next step is taken. A rename that finds its place changed needs another request first."""
        if self.is_independent:
            return not (self.change.op is Op.RENAME and outcome.error == errno.ESTALE)
        return not (outcome.error or outcome.conflict)

    def read_inline(self) -> bytes:
        """The bytes that must travel in the request itself, because they were not staged."""
        return read_exactly(self.payload, 0, self.change.length) if self.payload and not self.parts else b""


def read_exactly(payload: Payload, offset: int, length: int) -> bytes:
    """Raises EIO if the local file has lost its end, which must not become a short file in the sandbox."""
    data = payload.read(offset, length)
    if len(data) != length:
        raise OSError(errno.EIO, "the local copy of a write is cut short")
    return data


class Transport(Protocol):
    profile: Profile

    @property
    def holders(self) -> Holders | None:
        """None if it cannot hold locks."""

    def time_ns(self) -> int:
        """The sandbox's time, with no call. It may be up to a round trip late, but is never early."""

    def translate_ns(self, local_ns: int) -> int:
        """A recent time on this machine's clock as the sandbox's showed it, as nearly as is known."""

    async def stat(self, path: bytes) -> Stat:
        """Describes a symlink itself, with its target."""

    async def identify(self, path: bytes) -> Identity:
        """What tells this file from any other that has the path, even if stats do not. ENOTSUP if nothing does."""

    async def count_links(self, path: bytes) -> int:
        """Likewise for its number of hard links."""

    async def allowed_access(self, path: bytes) -> int:
        """What the sandbox's user may do with it, as the bits of access(2). An ACL may allow more than the mode."""

    async def scan(
        self, directories: Sequence[bytes], budget: int, descend: bool, found: OnListing, skip: Collection[bytes] = ()
    ) -> None:
        """List the first directory or raise; EOVERFLOW means that it is too large to list.

        Then, while the `budget` of entries lasts, list the others and, if `descend`, what is below them all,
        breadth first. These are extras: any may be left out, and none is on another device or a pseudo path.
        It does not descend into a directory whose name is in `skip`.
        `found` gets each listing whole as soon as it arrives, a parent before its children.
        A symlink's target may be None here.
        """

    async def read(self, path: bytes, offset: int, length: int, expected: Stat) -> Chunk:
        """Up to MAX_READ bytes of a regular file: exactly those that the chunk's stat says it has there.

        `expected` is the stat that the caller last had, for a transport that cannot stat as it reads.
        On a pseudo path the size says nothing, and only the end of the file makes the chunk short.
        """

    async def read_after(self, path: bytes, offset: int, sha256: str) -> Chunk | None:
        """As `read` of MAX_READ bytes, if all that is before `offset` has that hash. None if not, or unknown."""

    async def pack(self, files: Sequence[tuple[bytes, Stat]], found: OnFile) -> None:
        """Whole small files, in order, each as soon as it arrives. Those unreadable or much grown are left out."""

    async def usage(self, path: bytes) -> Usage: ...

    async def count_directories(self, path: bytes, limit: int) -> int:
        """How many directories the tree holds, its top included. `limit` if as many or more, or unknown."""

    async def apply(self, steps: Sequence[Step], expires: float, forget: Sequence[str]) -> list[Outcome]:
        """Make the changes in order, each at most once by its id, and stop as `Step.is_followed_after` says.

        Returns at least one outcome. A change that has a receipt gets the outcome that it had. No change
        begins after `expires`, on trio's clock, plus the profile's `deadline_error`.
        A step's parts are removed once it has an outcome.
        `forget` names files of the staging directory that are no longer needed: parts, and receipts, which are
        named by their change's id. May raise StagingLost for the first step.
        """

    async def tidy(self, forget: Sequence[str]) -> None:
        """The last call: remove these receipts, all staged parts, and the staging directory if that empties it."""
