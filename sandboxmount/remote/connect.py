"""Choosing and setting up a remote."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandboxmount import kit
from sandboxmount.remote import batched, direct
from sandboxmount.remote.concurrency import background
from sandboxmount.remote.connection import Connection
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.remote import Remote
from sandboxmount.remote.stager import Stager
from sandboxmount.remote.transport import Transport

log = logging.getLogger(__name__)


@asynccontextmanager
async def connect(
    sandbox: kit.Sandbox, root: bytes, connection: Connection, *, owner: str | None = None, force_direct: bool = False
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
            transport = await connection.call(lambda: batched.connect(pool, root, owner, nursery))
        if transport is None:
            transport = await connection.call(lambda: direct.connect(pool, root, owner))
        profile = transport.profile
        log.debug("using the %s remote", profile.name.capitalize())
        stager = Stager(profile.staging, pool, connection, nursery) if profile.staging else None
        remote = Remote(transport, connection, stager, root)
        yield remote
        await remote.close()
