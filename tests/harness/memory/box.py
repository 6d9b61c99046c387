"""The sandbox itself, which outlives its connections, and connecting to it."""

import contextlib
import errno
import os
from pathlib import PurePosixPath

import trio

from sandboxmount.kit import ErrorKind, SandboxError, State, Traits
from sandboxmount.remote import (
    Connection,
    ConnectionState,
    LateRemote,
    OfflineConnection,
    Op,
    Remote,
    User,
    background,
    watches_for,
)
from tests.harness.memory.disk import Disk
from tests.harness.memory.network import Network
from tests.harness.memory.path import MemoryPath
from tests.harness.memory.transport import MemoryTransport
from tests.harness.memory.watch_script import spawn_watch_script
from tests.harness.memory.watches import WatchService

ROOT = User(0, 0)
NOBODY = User(65534, 65534)

_KIND_OF_ERRNO = {errno.ENOENT: ErrorKind.NOT_FOUND, errno.ENOTDIR: ErrorKind.NOT_A_DIRECTORY}
_KIND_OF_STATE = {State.STOPPED: ErrorKind.SANDBOX_STOPPED, State.GONE: ErrorKind.SANDBOX_NOT_FOUND}


class Box:
    """`files` is /workspace. Calls have `user`'s rights, and new files belong to that user.

    `whole_seconds` rounds the mtimes that the Direct remote sees. `reuse_inodes` gives a new file the lowest free
    number, as ext4 does. File times count from `epoch_ns`, whose default makes every file old by this machine's clock.
    Without `inotify`, our script cannot watch, so the Batched remote too uses the provider's watches.
    `rtt` is in seconds, and `traits` go to `kit.Traits`.
    """

    def __init__(
        self,
        *,
        watches="automatic",
        inotify=True,
        rtt=0,
        user=ROOT,
        whole_seconds=False,
        reuse_inodes=False,
        epoch_ns=1_700_000_000 * 10**9,
        **traits,
    ):
        self.status = State.RUNNING
        self.traits = Traits(**{"watch_confirms_start": True, **traits})
        self.whole_seconds = whole_seconds
        self.has_inotify = inotify
        self.network = Network(rtt)
        self.watches = WatchService(watches, self.network)
        self.disk = Disk(user, self.watches.announce, reuse_inodes, epoch_ns)
        self.staging = b"/tmp/staging"  # Only a name. None tells the mount that there is no room for receipts.
        self.receipts = {}  # Outcomes, by change id.
        self.refusals = {}  # Errnos, by `Op`.
        self.disturbed = set()  # See `Batch`.
        self.files = MemoryPath(self.disk, PurePosixPath("/workspace"))
        self.files.mkdir()

    @contextlib.contextmanager
    def refusing(self, code, *ops):
        """Changes of these kinds, or of all kinds, fail with this errno, as on a full or read-only disk."""
        before = self.refusals
        self.refusals = before | dict.fromkeys(map(Op, ops or Op), code)
        try:
            yield
        finally:
            self.refusals = before

    @contextlib.contextmanager
    def down(self):
        """All traffic meets silence. At the end of the block it is dropped with its connections, watches included."""
        try:
            with self.network.outage():
                yield
        finally:
            self.watches.end()

    def stop(self):
        self.status = State.STOPPED
        self.watches.end()

    def resume(self):
        self.status = State.RUNNING

    def delete(self):
        self.status = State.GONE
        self.watches.end()

    def receive_request(self):
        """Raise what a provider answers if the sandbox is not running."""
        if self.status is State.STOPPED and self.traits.wakes_on_request:
            self.resume()
        if self.status is not State.RUNNING:
            raise SandboxError(_KIND_OF_STATE[self.status], f"the sandbox is {self.status.value}")


class KitSandbox:
    """All that `Connection` and `Watches` ask of a `kit.Sandbox`."""

    def __init__(self, box):
        self._box = box
        self.traits = box.traits

    async def state(self, timeout):
        return await self._ask(lambda: self._box.status, timeout)

    async def start(self, timeout):
        await self._ask(self._box.resume, timeout)

    def clone(self):
        return self

    def spawn(self, argv, timeout):
        return spawn_watch_script(self._box, argv)

    def watch(self, path, recursive, lifetime):
        def check():
            self._box.receive_request()
            try:
                with self._box.disk.as_user():
                    self._box.disk.listdir(os.fsencode(path))
            except OSError as error:
                raise SandboxError(_KIND_OF_ERRNO.get(error.errno, ErrorKind.PERMISSION_DENIED), path) from error

        return self._box.watches.watch(os.fsencode(path), recursive, check)

    async def _ask(self, take_effect, timeout):
        with trio.move_on_after(timeout):
            return await self._box.network.round_trip(take_effect)
        raise SandboxError(ErrorKind.TIMEOUT, "the provider did not answer")


@contextlib.asynccontextmanager
async def connect(box, root="", *, direct=False, timeout=30, idle=0, start=False, offline=False, facts=None, skip=()):
    """Yield a `Remote` and its `Watches`, which the caller runs. `root` is absolute, or relative to `box.files`.

    With `facts`, it starts offline.
    """
    sandbox = KitSandbox(box)
    connection = (OfflineConnection if offline else Connection)(sandbox, timeout=timeout, idle=idle, start=start)

    def greet():
        box.receive_request()
        return MemoryTransport(box, bytes(box.files / root), direct)

    async def greet_late():
        return await box.network.round_trip(greet), None

    async with background() as nursery:
        nursery.start_soon(connection.run)
        if facts:
            connection.start_offline(ConnectionState.DOWN)
            remote = LateRemote(facts, greet_late, connection, facts.root)
        else:
            remote = Remote(await connection.call(lambda: box.network.round_trip(greet)), connection, None)
        yield remote, watches_for(sandbox, remote, skip)
        await remote.close()
