"""The filesystem's listener, which passes on to the kernel what is out of date."""

import contextlib
import fcntl
import logging
import marshal
import os
import re
import struct
import subprocess
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NoReturn

import pyfuse3
import trio

from sandboxmount import bundle
from sandboxmount.fuse.notifier import script
from sandboxmount.remote import Signal, background
from sandboxmount.vfs.api import KernelListener

log = logging.getLogger(__name__)

_FUSE_DEV_IOC_CLONE = 0x8004E500
_PAUSE_AFTER_FAILURE = 0.1
_TRIES = 3
_PAUSE_AFTER_TRIES = 5.0
_EXIT_SECONDS = 2.0


class Notifier(KernelListener):
    """Dropping pages or names on the loop's thread can deadlock against a request that waits for us."""

    def __init__(self) -> None:
        release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:3]))
        # An older kernel can only drop a name, which loses a working directory and unmounts what is mounted there.
        self._can_expire = release >= (6, 2)
        self.expires_names = False
        self.drops_listing_at_open = not (6, 9) <= release < (6, 12, 10)
        self._unsent = defaultdict[int, list[bytes]](list)
        self._unconfirmed = deque[bytes]()  # Batches, which a new child is sent again.
        self._dropped_at_exit = set[bytes]()
        self._confirmed = 0
        self._failures = 0  # Children in a row that have confirmed nothing.
        self._progress = Signal()

    def attributes_changed(self, ino: int) -> None:
        with contextlib.suppress(OSError):  # The kernel may have forgotten the inode already.
            pyfuse3.invalidate_inode(ino, attr_only=True)

    async def pages_changed(self, ino: int) -> None:
        with contextlib.suppress(OSError):
            await trio.to_thread.run_sync(pyfuse3.invalidate_inode, ino)

    def names_changed(self, directory: int, names: Iterable[bytes]) -> None:
        if not self._unsent:
            self._progress.notify()
        self._unsent[directory] += names

    def drop_at_exit(self, name: bytes) -> None:
        if name not in self._dropped_at_exit:
            self._dropped_at_exit.add(name)
            self.names_changed(script.AT_EXIT, [name])

    async def wait_until_told(self) -> None:
        wanted = self._confirmed + len(self._unconfirmed) + bool(self._unsent)
        if self._confirmed < wanted and self.expires_names:
            await self._progress.until(lambda: self._confirmed >= wanted or not self.expires_names)

    async def run(self, session: int) -> None:
        """With a copy of the session's descriptor in the child, a dead daemon's requests would never end."""
        while self._can_expire:
            problem = "it has died"
            try:
                with open("/dev/fuse", "r+b", buffering=0) as device:
                    os.set_blocking(device.fileno(), False)
                    fcntl.ioctl(device, _FUSE_DEV_IOC_CLONE, struct.pack("I", session))
                    await self._serve(device.fileno())
            except OSError as error:
                problem = str(error)
            self._failures += 1
            if self._failures == _TRIES:  # A name that is wrong still gets ESTALE, since its attributes are dropped.
                log.warning("warm work is slower, with no process to tell the kernel of changes: %s", problem)
                self.expires_names = False
                self._progress.notify()
            await trio.sleep(_PAUSE_AFTER_FAILURE if self._failures < _TRIES else _PAUSE_AFTER_TRIES)

    async def _serve(self, device: int) -> None:
        """Returns if the child dies. In a session of its own, it does not get the Ctrl-C that is meant for us."""
        (command, env), pipe = bundle.child(script, str(device)), subprocess.PIPE
        # Our stderr may still be a pipe of whoever started the mount, and who waits for its end.
        child = await trio.lowlevel.open_process(
            command,
            env=env,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            pass_fds=[device],
            start_new_session=True,
        )
        assert child.stdin is not None and child.stdout is not None
        try:
            async with background() as nursery:
                nursery.start_soon(self._send, child.stdin)
                async for confirmations in child.stdout:
                    for _ in confirmations:
                        self._unconfirmed.popleft()
                    self._confirmed += len(confirmations)
                    self._failures, self.expires_names = 0, True
                    self._progress.notify()
        finally:
            with trio.move_on_after(_EXIT_SECONDS, shield=True):
                await child.stdin.aclose()
                await child.stdout.aclose()
                await child.wait()

    async def _send(self, stream: trio.abc.SendStream) -> NoReturn:
        with contextlib.suppress(trio.BrokenResourceError):
            # The confirmation of this also shows that the child works.
            self._unconfirmed.append(marshal.dumps({script.AT_EXIT: list(self._dropped_at_exit)}))
            await stream.send_all(b"".join(self._unconfirmed))
            while True:
                await self._progress.until(lambda: self._unsent)
                self._unconfirmed.append(batch := marshal.dumps(dict(self._unsent)))
                self._unsent.clear()
                await stream.send_all(batch)
        await trio.sleep_forever()
