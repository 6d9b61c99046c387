"""A workspace behind a real provider's SDK and a real remote, on the real clock."""

import contextlib
import os
from unittest import mock

import pytest

from sandboxmount import kit, remote, vfs
from sandboxmount.remote import batched, direct
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.stager import Stager
from tests.harness import memory
from tests.harness.driver import Driver, origin_of, store_of
from tests.harness.memory.box import KitSandbox
from tests.harness.memory.network import Call, Network
from tests.harness.workspaces import Workspace

LONG_AGO = 1_600_000_000


def on(*targets):
    return pytest.mark.parametrize("target", targets)


class RealWorkspace(Workspace):
    """Its `network` sees only the calls of `apply`, once their bytes are staged.

    No watch ever starts, because one that started late would expire the listings that a test has cached.
    """

    def __init__(self, box, files, state, mode=""):
        super().__init__(box, files, Network(rtt=0), state, mode)
        self._journal_id = None

    def put(self, name, data):
        """The file is dated long ago, so that any later write changes its mtime."""
        path = self.files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o644)
        os.utime(path, (LONG_AGO, LONG_AGO))

    def staged_bytes(self):
        staging = self.box.tmp / f"sandboxmount-{os.geteuid()}" / self._journal_id
        return sum(path.stat().st_size for path in staging.glob("*.[0-9]*"))

    def _read_files(self):
        return {
            str(path.relative_to(self.files)): path.read_bytes() for path in self.files.rglob("*") if path.is_file()
        }

    @contextlib.asynccontextmanager
    async def _mount(self, settings):
        origin, settings = origin_of(self.box, self.files.relative_to(self.box.backing)), vfs.Settings(**settings)
        with (
            vfs.Journal.open(self.state / "state", origin) as journal,
            store_of(origin, self.state, settings) as store,
            mock.patch.dict(os.environ, self.box.env),
        ):
            self._journal_id = journal.id
            async with self._connect(os.fsencode(origin.root), settings) as connected:
                watches = remote.Watches(KitSandbox(memory.Box(watches="off")), connected)
                async with vfs.open_filesystem(connected, watches, settings, journal, store) as fs:
                    yield Driver(fs)
                    fs.check_invariants()

    @contextlib.asynccontextmanager
    async def _connect(self, root, settings):
        """As `remote.connect`, with `network` in front of the transport."""
        async with kit.Client(self.box.provider) as client, remote.background() as nursery:
            sandbox = await client.get(self.box.id)
            pool, owner = Pool(sandbox), self._journal_id
            connection = remote.Connection(sandbox, timeout=settings.timeout, idle=settings.idle, start=settings.start)
            nursery.start_soon(connection.run)
            if settings.direct:
                transport = await connection.call(lambda: direct.connect(pool, root, owner))
            else:
                transport = await connection.call(
                    lambda: batched.connect(pool, root, owner, connection.patience, nursery)
                )
            stager = transport.profile.staging and Stager(transport.profile.staging, pool, connection, nursery)
            connected = remote.Remote(InterceptedTransport(transport, self.network), connection, stager)
            yield connected
            await connected.close()


class InterceptedTransport:
    def __init__(self, transport, network):
        self._transport, self._network = transport, network

    def __getattr__(self, name):
        return getattr(self._transport, name)

    async def apply(self, steps, *rest):
        call = Call("apply", [step.change.path for step in steps], (steps, *rest), arrive=None)
        return await self._network.intercept(call, lambda: self._transport.apply(steps, *rest))
