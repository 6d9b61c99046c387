"""Choosing and setting up a remote."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from sandboxmount.remote import batched, direct
from sandboxmount.remote.batched.transport import BatchedTransport
from sandboxmount.remote.concurrency import background
from sandboxmount.remote.connection import Connection
from sandboxmount.remote.handle import SandboxHandle
from sandboxmount.remote.offline import LateRemote, OfflineConnection
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.remote import Remote
from sandboxmount.remote.stager import Stager
from sandboxmount.remote.transport import SandboxFacts, Transport

log = logging.getLogger(__name__)


@asynccontextmanager
async def connect(
    sandbox: SandboxHandle, root: bytes, connection: Connection, *, owner: str | None = None, force_direct: bool = False
) -> AsyncIterator[Remote]:
    """Use the Batched remote if the sandbox can run its script, and otherwise Direct. Raises OSError for a bad root.

    `owner` names the staging directory, so a later connection with the same owner finds this one's receipts.
    """
    pool = Pool(sandbox)
    owner = owner or secrets.token_hex(8)
    async with background() as nursery:
        nursery.start_soon(connection.run)
        transport: Transport | None = None
        if not force_direct:
            transport = await connection.call(lambda: batched.connect(pool, root, owner, connection.patience, nursery))
        if transport is None:
            transport = await connection.call(lambda: direct.connect(pool, root, owner))
        log.debug("using the %s remote", transport.profile.name.capitalize())
        remote = Remote(transport, connection, _stager(transport, pool, connection, nursery), root)
        yield remote
        await remote.close()


@asynccontextmanager
async def connect_later(
    sandbox: SandboxHandle, root: bytes, connection: OfflineConnection, facts: SandboxFacts, *, owner: str | None = None
) -> AsyncIterator[Remote]:
    """As `connect`, for a connection that starts offline. It makes no call until the sandbox can be reached."""
    owner = owner or secrets.token_hex(8)

    async def greet() -> tuple[Transport, Stager | None]:
        pool = Pool(sandbox)
        transport = None
        if facts.name == "batched":
            transport = await batched.connect(pool, root, owner, connection.patience, nursery)
        transport = transport or await direct.connect(pool, root, owner)
        return transport, _stager(transport, pool, connection, nursery)

    async with background() as nursery:
        remote = LateRemote(facts, greet, connection, root)
        nursery.start_soon(connection.run)
        yield remote
        await remote.close()


def _stager(transport: Transport, pool: Pool, connection: Connection, nursery: trio.Nursery) -> Stager | None:
    staging = transport.profile.staging
    assemble = transport.assemble if isinstance(transport, BatchedTransport) else None
    return Stager(staging, pool, connection, nursery, assemble) if staging else None
