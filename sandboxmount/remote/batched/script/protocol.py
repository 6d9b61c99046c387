"""The numbers and layouts that both sides rely on."""

from __future__ import annotations

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LINGER = 4.0  # Seconds without a request, after which the script exits.
EXIT_UNASKED = 75  # No request ever came, which does not mean that this Python is broken.

MAX_REQUEST_HEAD = 64 << 20
MAX_REQUEST_BLOB = 64 << 20
MAX_REPLY_HEAD = 1 << 20
MAX_REPLY_BLOB = 5 << 20
MAX_SPILL = 16 << 20  # Frames in one staged file.

MAX_DEPTH = 64  # How far a scan descends.
MAX_LISTED_TARGET = 255  # A listing leaves out longer symlink targets.

# Mode, size, mtime, ctime, uid, gid, links, device, inode, blocks, birth time.
STAT = struct.Struct("<HqqqIIIQQqq")

HOLD_LOCKS = "locks"  # With this argument, the script is a holder of locks.

# With this argument, and then names to leave out in hex, it watches directories. A request may have:
#   watch       Pairs of a new number and a path. Each gets a digest, or is ended or refused.
#   check       Numbers whose digests are wanted again.
#   release     Numbers that need no watch any more.
#   stat        A path, whose stat comes back under that key, or None.
#   sweep       Asks for every digest that has changed, and then for "swept".
# A report has a "serial" that counts from 0, and may have, in this order of effect:
#   ended       Numbers whose paths lead elsewhere now. An event names each of them, or a directory above it.
#   refused     Numbers that cannot be watched, or no longer.
#   events      A number, a name in it or "" for itself, and whether the name was made, removed or renamed.
#   touched     A number, and the name of a subdirectory with no number in which names have changed.
#   changed     Numbers with too many events to send.
#   digests     Pairs of a number and a digest, which is "" if there was no time for it.
#   overflowed  The kernel has dropped events.
WATCH = "watch"
WATCHER_PATIENCE = 60  # Seconds without a request, after which it exits.
EXIT_CANNOT_WATCH = 76


def digest(entries: list[tuple[bytes, tuple[Any, ...]]]) -> str:
    """Of a directory's names, each with the fields of `STAT`, in any order."""
    from hashlib import sha256

    pack = STAT.pack
    return sha256(b"\0".join(sorted([pack(*fields) + name for name, fields in entries]))).hexdigest()[:24]
