"""Daytona's errors as Kit's."""

import errno

from daytona import v2 as sdk

from sandboxmount.kit._errors import ErrorKind, SandboxError, from_errno
from sandboxmount.kit.providers.replies import delay_or_none, errno_in

SET_CREDENTIALS = "set DAYTONA_API_KEY, or DAYTONA_JWT_TOKEN and DAYTONA_PROJECT_ID"
_REFUSED = "Daytona refused the credentials, so DAYTONA_API_KEY or DAYTONA_JWT_TOKEN is wrong or has expired"

_IN_SANDBOX = "DAYTONA_DAEMON"
_PLATFORM = ("DAYTONA_API", "DAYTONA_PROXY", "DAYTONA_ROUTER")
# The first match wins, so subclasses come before their bases.
_KINDS: list[tuple[type[Exception], ErrorKind]] = [
    (sdk.FileNotFoundError, ErrorKind.NOT_FOUND),
    (sdk.SandboxNotRunningError, ErrorKind.SANDBOX_STOPPED),
    (sdk.SandboxStartFailedError, ErrorKind.SANDBOX_STOPPED),
    (sdk.ForbiddenError, ErrorKind.UNAUTHENTICATED),
    (sdk.RateLimitError, ErrorKind.RATE_LIMITED),
    (sdk.PayloadTooLargeError, ErrorKind.TOO_LARGE),
    (sdk.CursorExpiredError, ErrorKind.TOO_LARGE),
    (sdk.UnsupportedOperationError, ErrorKind.UNSUPPORTED),
    (sdk.NotSupportedError, ErrorKind.UNSUPPORTED),
    (sdk.ClientTimeoutError, ErrorKind.TIMEOUT),
    (sdk.RequestTimeoutError, ErrorKind.TIMEOUT),
    (sdk.ConnectionError, ErrorKind.UNREACHABLE),
    (sdk.ServiceUnavailableError, ErrorKind.UNREACHABLE),
]


def is_missing_sandbox(error: sdk.DaytonaError) -> bool:
    """Only Daytona's own word counts: any proxy or captive portal can answer 404."""
    # An id ends with its region, so an id with an unknown region names nothing.
    return error.source in _PLATFORM and (isinstance(error, sdk.NotFoundError) or error.code == "UNKNOWN_REGION")


def translate(error: Exception) -> SandboxError:
    if not isinstance(error, sdk.DaytonaError):
        return SandboxError(ErrorKind.FAILED, f"{type(error).__name__}: {error}")
    message = error.message
    if isinstance(error, sdk.AuthenticationError):
        return SandboxError(ErrorKind.UNAUTHENTICATED, _REFUSED)
    if isinstance(error, sdk.FileAccessDeniedError):
        number = errno_in(message)
        known = number in (errno.EACCES, errno.EPERM, errno.EROFS)
        return SandboxError(ErrorKind.PERMISSION_DENIED, message, errno=number if known else None)
    for error_type, kind in _KINDS:
        if isinstance(error, error_type):
            return SandboxError(kind, message, retry_after=delay_or_none(_retry_after(error)))
    if is_missing_sandbox(error):
        return SandboxError(ErrorKind.SANDBOX_NOT_FOUND, message)
    if error.source == _IN_SANDBOX or isinstance(error, sdk.InvalidFilePathError):
        # No code stands for ENOSPC, ENOTDIR and the like, but the message ends with the system's reason.
        number = errno_in(message)
        if number is None and isinstance(error, sdk.InvalidFilePathError):
            return SandboxError(ErrorKind.INVALID_ARGUMENT, message, field="path")
        return from_errno(number, message)
    # A deleted sandbox refuses its access token with a bare conflict; only `state` can tell.
    status = error.status_code or 0
    unsure = status >= 500 or status in (404, 409)
    return SandboxError(ErrorKind.UNREACHABLE if unsure else ErrorKind.FAILED, message)


def _retry_after(error: sdk.DaytonaError) -> float | None:
    return error.retry_after_seconds if error.retry_after_ms is None else error.retry_after_ms / 1000
