"""The errno that the kernel is given for a handler's exception."""

import errno
import logging

log = logging.getLogger(__name__)


def errno_of(error: Exception, request_name: str) -> int:
    if not isinstance(error, OSError):
        log.error("%s failed", request_name, exc_info=error)
        return errno.EIO
    # ENOSYS would make the kernel stop sending this kind of request.
    return error.errno if error.errno and error.errno != errno.ENOSYS else errno.EIO
