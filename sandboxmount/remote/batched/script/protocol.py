"""The numbers and layouts that both sides rely on."""

import struct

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
