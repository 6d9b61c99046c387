"""Choosing and setting up a remote."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sandboxmount import kit
from sandboxmount.remote import batch, direct
from sandboxmount.remote.link import Link
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.remote import Remote
from sandboxmount.remote.stager import Stager
from sandboxmount.remote.tasks import background
from sandboxmount.remote.transport import Transport

log = logging.getLogger(__name__)


@asynccontextmanager
async def connect(
    sandbox: kit.Sandbox, root: bytes, link: Link, *, owner: str | None = None, force_direct: bool = False
) -> AsyncIterator[Remote]:
    """`owner` names the staging directory: one that returns finds its receipts. Raises OSError for a bad root."""
    pool = Pool(sandbox)
    owner = owner or secrets.token_hex(8)
    async with background() as nursery:
        nursery.start_soon(link.run)
        transport: Transport | None = None
        if not force_direct:
            transport = await link.call(lambda: batch.connect(pool, root, owner, nursery))
        if transport is None:
            transport = await link.call(lambda: direct.connect(pool, root, owner))
        profile = transport.profile
        log.debug("using the %s remote", profile.name.capitalize())
        remote = Remote(transport, link, Stager(profile.staging, pool, link, nursery) if profile.staging else None)
        yield remote
        await remote.close()
