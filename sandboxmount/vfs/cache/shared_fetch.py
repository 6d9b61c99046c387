"""Running a fetch in the background, for however many callers wait for it."""

import errno
import logging
from collections.abc import Awaitable

from sandboxmount.remote import os_error

log = logging.getLogger(__name__)


async def error_of(fetch: Awaitable[None], path: bytes) -> OSError | None:
    """The error belongs to those who wait. Raised in the background task, it would end the mount."""
    try:
        await fetch
    except OSError as error:
        log.debug("fetching %r failed: %s", path, error)
        return error
    except Exception:
        log.exception("fetching %r failed", path)
        return os_error(errno.EIO)
    return None
