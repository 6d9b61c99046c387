"""Replies that our script would never send."""

import struct
import zlib
from stat import S_IFDIR, S_IFREG

from sandboxmount.remote.batched.script import frames
from sandboxmount.remote.batched.script.protocol import STAT

DIRECTORY = S_IFDIR | 0o755


def fields(mode=S_IFREG | 0o644, size=0, mtime=0, blocks=0):
    return [mode, size, mtime, 0, 0, 0, 1, 1, 1, blocks, 0]


def described(**options):
    return [*fields(**options), None]


def listing(entries, parent=None, name=0, complete=True):
    """The head and blob of one run. `entries` are pairs of a name and its fields."""
    blob = b"".join(STAT.pack(*each) for _, each in entries) + b"".join(name + b"\0" for name, _ in entries)
    return {"runs": [[parent, name, len(entries), complete]]}, blob


def early(head, blob=b""):
    return frames.encode({"serial": 1, **head}, blob)


def last(head, blob=b""):
    return early({"clock": 1.0, **head}, blob)


def raw(head_size, blob_size, body):
    """A frame with a true checksum, whatever its lengths claim."""
    lengths = struct.pack("<4sIII", frames.MAGIC, head_size, blob_size, len(body))
    return lengths + struct.pack("<I", zlib.crc32(lengths + body)) + body
