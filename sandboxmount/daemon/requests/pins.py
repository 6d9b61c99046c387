"""Answers `cache pin` and `cache unpin`."""

import errno
import os
from itertools import islice
from typing import NoReturn

import humanfriendly
import trio

from sandboxmount import vfs
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control.protocol import Message
from sandboxmount.daemon.requests.channel import Channel
from sandboxmount.remote import NoAnswer, background

_REPORT_SECONDS = 0.2
_MOST_FAILURES_NAMED = 10


async def pin(fs: vfs.SandboxFilesystem, top: bytes, channel: Channel) -> Message:
    progress, path = vfs.PinProgress(), os.fsdecode(top)
    try:
        async with background() as nursery:
            nursery.start_soon(_report, progress, channel)
            await fs.pinner.pin(top, progress)
    except NoAnswer as error:
        raise Failure(f"cannot pin {path}: {error.strerror}", ExitCode.UNREACHABLE) from error
    except vfs.PinsTooLarge as error:
        room = humanfriendly.format_size(error.room, binary=True)
        advice = "unpin something, or mount with a larger --cache-size"
        raise Failure(f"cannot pin {path}: this mount has room for {room} of pins; {advice}", ExitCode.USAGE) from error
    except OSError as error:
        code = ExitCode.FAILED if error.errno in (errno.ENOSPC, errno.EIO, errno.EAGAIN) else ExitCode.USAGE
        raise Failure(f"cannot pin {path}: {error.strerror}", code) from error
    failures = islice(progress.failed.items(), _MOST_FAILURES_NAMED)
    return {
        "path": path,
        "files": progress.files,
        "bytes": progress.size,
        "failed": len(progress.failed),
        "failures": [f"{os.fsdecode(each)}: {error.strerror}" for each, error in failures],
    }


def unpin(fs: vfs.SandboxFilesystem, top: bytes) -> list[str]:
    if removed := fs.pinner.unpin(top):
        return list(map(os.fsdecode, removed))
    if above := fs.pinner.pinned_above(top):
        raise Failure(f"{os.fsdecode(top)} is pinned as part of {os.fsdecode(above)}: unpin that", ExitCode.USAGE)
    raise Failure(f"{os.fsdecode(top)} is not pinned: see `sandboxmount cache list`", ExitCode.USAGE)


async def _report(progress: vfs.PinProgress, channel: Channel) -> NoReturn:
    while True:
        await trio.sleep(_REPORT_SECONDS)
        await channel.send({"fetched": [min(progress.fetched, progress.missing), progress.missing]})
