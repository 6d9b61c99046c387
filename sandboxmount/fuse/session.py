"""Mounting, serving and unmounting."""

import contextlib
import os
import urllib.parse
from collections.abc import AsyncIterator
from pathlib import Path

import pyfuse3
import trio

from sandboxmount.fuse import request_loop, shim
from sandboxmount.fuse.interrupts import Interrupts
from sandboxmount.fuse.lock_owners import LockOwners
from sandboxmount.fuse.lock_requests import LockRequests
from sandboxmount.fuse.notifier import Notifier
from sandboxmount.fuse.operations import Operations
from sandboxmount.fuse.stderr import captured_stderr
from sandboxmount.remote import background
from sandboxmount.vfs.api import Filesystem

_MOST_REQUESTS = 1000  # At once. Past this, slow ones would hold up the rest.
_PLAIN_IN_NAME = "/:@+=~ "


class MountError(Exception):
    """The message is one line for the user."""


class Session:
    def __init__(self, wait: request_loop.RequestWait, owners: LockOwners) -> None:
        self._wait, self._owners = wait, owners
        self._ended = trio.Event()
        self._holds_mountpoint = True

    def leave_mountpoint_alone(self) -> None:
        """libfuse unmounts by path, so it would take away whatever is mounted there by then."""
        self._holds_mountpoint = False

    async def wait_unmounted(self) -> None:
        await self._ended.wait()

    async def wait_for_closes(self) -> None:
        """Until the locks of files that programs have closed are ended. A last `close` does not wait for that."""
        await self._wait.wait_until_read()
        await self._owners.wait_for_all_closes()

    async def _serve(self) -> None:
        with request_loop.installed(self._wait):
            await pyfuse3.main(max_tasks=_MOST_REQUESTS)
        self._ended.set()


@contextlib.asynccontextmanager
async def mounted(
    fs: Filesystem, mountpoint: Path, *, name: str, options: set[str], handles_locks: bool
) -> AsyncIterator[Session]:
    """pyfuse3 allows a process one mount. Leaving detaches it even if it is busy, with no flush for open files.

    Without `handles_locks`, the kernel keeps locks itself and the filesystem hears of none.
    """
    options = options | {"nosuid", "nodev", "subtype=sandboxmount", f"fsname={_mount_name(name)}"}
    if "allow_other" in options:
        options.add("default_permissions")  # Or the kernel would let everyone act as the sandbox's user.
    wait, notifier = request_loop.RequestWait(), Notifier()
    # The session must outlast every task that may answer a request.
    with contextlib.ExitStack() as afterwards:
        async with background() as nursery:
            interrupts, owners = Interrupts(nursery), LockOwners(fs, nursery)
            session = Session(wait, owners)
            locks = LockRequests(owners, interrupts, nursery, wait.end_run)
            shim.attach(interrupts.on_interrupt, locks.on_request if handles_locks else None)
            _mount(Operations(fs, interrupts, owners, notifier), mountpoint, options)
            afterwards.callback(lambda: pyfuse3.close(unmount=session._holds_mountpoint))
            nursery.start_soon(notifier.run, shim.session_descriptor())
            fs.subscribe(notifier)
            afterwards.callback(fs.subscribe, None)
            nursery.start_soon(session._serve)
            yield session


def _mount(operations: Operations, mountpoint: Path, options: set[str]) -> None:
    with captured_stderr() as complaints:
        try:
            pyfuse3.init(operations, str(mountpoint), options)
        except RuntimeError as error:
            complaints.seek(0)
            reason = " ".join(os.fsdecode(complaints.read()).split()) or str(error)
            if "Permission denied" in reason:  # As on Ubuntu from 25.04.
                reason += "; AppArmor may let fusermount3 mount only below your home, /mnt, /media and /tmp"
            raise MountError(f"cannot mount on {mountpoint}: {reason}") from error


def _mount_name(source: str) -> str:
    """The source as the mount table gives it. FUSE takes only ASCII there, and splits options at commas."""
    return urllib.parse.quote(os.fsencode(source), safe=_PLAIN_IN_NAME)
