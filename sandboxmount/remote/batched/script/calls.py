"""Answers requests, one at a time, until they stop coming."""

from __future__ import annotations

import errno
import os
import sys
from stat import S_ISDIR

from . import channel, listing, protocol, reading, staging, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .frames import Frame, Head


def serve() -> int:
    requests = channel.Requests()
    reply: channel.Reply | None = None
    first_delay = float(sys.argv[2]) if sys.argv[2:] else 0  # On a slow link, the first request takes this much longer.
    try:
        while frame := requests.next(reply.fetch_seconds if reply else first_delay):
            request, blob = frame
            if reply is not None:
                reply.clean_up()
            reply = channel.Reply(request)
            try:
                last = _answer(request, blob, reply)
            except OSError as error:
                last = {"errno": error.errno}, b""
            reply.finish(*last)
            if assembly := sys.modules.get(f"{__package__}.assembly"):
                assembly.drop_if_abandoned()
    finally:
        if reply is not None:
            reply.clean_up()
    return protocol.EXIT_UNASKED if reply is None else 0


def _answer(request: Head, blob: bytes, reply: channel.Reply) -> Frame:
    """The reply's last frame. Earlier ones go through `reply`."""
    call = request["call"]
    if call == "staged":
        staged = channel.staged_request(request)
        return ({"refused": "the staged request was lost"}, b"") if staged is None else _answer(*staged, reply)
    if call == "apply":
        from . import changes

        return changes.apply(request, blob, reply)
    if call == "assemble":
        from . import assembly

        return assembly.assemble(request), b""
    if call == "scan":
        return listing.scan(request, reply)
    if call == "pack":
        return reading.pack(request, reply)
    if call == "read":
        return reading.read(request)
    if call == "read_after":
        return reading.read_after(request)
    return _SIMPLE_CALLS[call](request), b""


def _hello(request: Head) -> Head:
    root = _path(request)
    if not S_ISDIR(os.stat(root).st_mode):
        raise stats.failure(errno.ENOTDIR)
    os.stat(root + b"/.")  # Fails unless it can be searched.
    directory = staging.set_up(request["owner"].encode("latin-1"))
    root = b"/" + os.path.realpath(root).lstrip(b"/")
    return {
        "root": root.decode("latin-1"),
        "root_stat": stats.describe(root),
        "user": [os.geteuid(), os.getegid(), *os.getgroups()],
        "staging": directory and directory.decode("latin-1"),
    }


def _stat(request: Head) -> Head:
    return {"stat": stats.describe(_path(request))}


def _access(request: Head) -> Head:
    return {"allowed": sum(bit for bit in (os.R_OK, os.W_OK, os.X_OK) if os.access(_path(request), bit))}


def _usage(request: Head) -> Head:
    disk = os.statvfs(_path(request))
    counts = [disk.f_frsize or disk.f_bsize, disk.f_blocks, disk.f_bfree, disk.f_bavail, disk.f_files, disk.f_ffree]
    # Some filesystems say "unlimited" with every bit set.
    return {"usage": [min(count % 2**64, 2**63 - 1) for count in counts]}


def _count(request: Head) -> Head:
    return {"count": listing.count_directories(_path(request), request["limit"])}


def _tidy(request: Head) -> Head:
    directory = staging.of(request)
    if directory is not None:
        staging.tidy(directory, request["forget"])
    return {}


def _path(request: Head) -> bytes:
    return str(request["path"]).encode("latin-1")


_SIMPLE_CALLS = {"hello": _hello, "stat": _stat, "access": _access, "usage": _usage, "count": _count, "tidy": _tidy}
