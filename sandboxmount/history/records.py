"""What the log holds. Each record is one line with a checksum, so damage costs only the lines that it touches."""

import hashlib
import json
import zlib
from typing import NamedTuple

# What is at a path. Nothing is known of what is below the last two.
FILE, LINK, DIRECTORY, ABSENT, IGNORED, UNKNOWN = "file", "link", "directory", "absent", "ignored", "unknown"
YOU, SANDBOX = "you", "sandbox"
SAVED, KEPT = "saved", "kept"  # You wrote it, or a restore replaced it. Such versions are the last to go.
CHECKPOINT, UNDO, TRACK, UNTRACK, DAMAGE = "checkpoint", "undo", "track", "untrack", "damage"
RESTART = "restart"  # The directory was tracked, and all of its history has expired.
MARKS = CHECKPOINT, UNDO, TRACK, UNTRACK, DAMAGE, RESTART

TOO_LARGE = "it is larger than --history-file-size"


class Version(NamedTuple):
    kind: str
    path: bytes
    time_ns: int = 0  # On this machine's clock. Only the order of records says which came first.
    by: str = SANDBOX
    mode: int = 0
    size: int = 0
    digest: str = ""  # Of a file's bytes or a link's target, if those were kept.
    problem: str = ""  # Why they were not.
    stamp: str = ""  # The sandbox's version of the file. While that stays the same, it need not be fetched.
    role: str = ""
    base: str = ""  # The digest of what the program that saved this had read.
    extends: bool = False  # It begins with all of the path's previous contents.
    copies: str = ""  # The times in the names of the conflict and replaced copies that this save could leave.

    @property
    def has_contents(self) -> bool:
        return self.kind in (FILE, LINK)

    @property
    def exists(self) -> bool:
        return self.kind in (FILE, LINK, DIRECTORY)

    @property
    def is_known(self) -> bool:
        return self.kind not in (IGNORED, UNKNOWN)

    @property
    def state(self) -> tuple[object, ...]:
        """Equal for two versions that are the same."""
        return self.kind, self.mode, self.digest or (self.has_contents and (self.size, self.stamp))


class Mark(NamedTuple):
    kind: str
    path: bytes  # The directory that it is about.
    time_ns: int = 0
    name: str = ""


Record = Version | Mark


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def time_in(copy: bytes) -> str:
    """From a conflict or replaced copy's name. It is to the microsecond, so it tells one change from all others."""
    return copy.rpartition(b"-")[2].decode()


def within(path: bytes, top: bytes) -> bool:
    return path == top or path.startswith(top.rstrip(b"/") + b"/")


def encode(record: Record) -> bytes:
    text = json.dumps([record.kind, record.path.decode("latin-1"), *record[2:]], separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def decode(line: bytes) -> Record | None:
    """None if it is damaged."""
    checksum, _, text = line.partition(b" ")
    if not text or checksum != b"%08x" % zlib.crc32(text):
        return None
    kind, path, *rest = json.loads(text.decode())
    return (Mark if kind in MARKS else Version)(kind, path.encode("latin-1"), *rest)
