"""Modal's errors as Kit's."""

import json

from grpclib.exceptions import StreamTerminatedError
from modal import exception

from sandboxmount.kit._errors import ErrorKind, SandboxError, from_errno
from sandboxmount.kit.providers.replies import errno_in

SET_CREDENTIALS = "run `modal token new`, or set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"
_REFUSED = (
    "Modal refused the token, so it is wrong or revoked: "
    "run `modal token new`, or correct MODAL_TOKEN_ID and MODAL_TOKEN_SECRET"
)

# The first match wins, so subclasses come before their bases.
_KINDS: list[tuple[type[Exception], ErrorKind]] = [
    (exception.SandboxFilesystemNotADirectoryError, ErrorKind.NOT_A_DIRECTORY),
    (exception.SandboxFilesystemIsADirectoryError, ErrorKind.IS_A_DIRECTORY),
    (exception.SandboxFilesystemPermissionError, ErrorKind.PERMISSION_DENIED),
    (exception.SandboxPaused, ErrorKind.SANDBOX_STOPPED),
    (exception.PermissionDeniedError, ErrorKind.UNAUTHENTICATED),
    (exception.ResourceExhaustedError, ErrorKind.RATE_LIMITED),
    (exception.UnimplementedError, ErrorKind.UNSUPPORTED),
    (exception.TimeoutError, ErrorKind.TIMEOUT),
    # A sandbox that has finished and a service that is away both give the first two; only `state` can tell.
    (exception.NotFoundError, ErrorKind.UNREACHABLE),
    (exception.InvalidError, ErrorKind.UNREACHABLE),
    (exception.ServiceError, ErrorKind.UNREACHABLE),
    (exception.InternalError, ErrorKind.UNREACHABLE),
    (exception.ConnectionError, ErrorKind.UNREACHABLE),
    (StreamTerminatedError, ErrorKind.UNREACHABLE),
    (OSError, ErrorKind.UNREACHABLE),
]
_TOOL_KINDS = {
    "NotFound": ErrorKind.NOT_FOUND,
    "PermissionDenied": ErrorKind.PERMISSION_DENIED,
    "IsDirectory": ErrorKind.IS_A_DIRECTORY,
    "NotDirectory": ErrorKind.NOT_A_DIRECTORY,
    "IsFile": ErrorKind.NOT_A_DIRECTORY,
    "AlreadyExists": ErrorKind.ALREADY_EXISTS,
    "PathAlreadyExists": ErrorKind.ALREADY_EXISTS,
    "DirectoryNotEmpty": ErrorKind.NOT_EMPTY,
    "FileTooLarge": ErrorKind.TOO_LARGE,
    "NotSupported": ErrorKind.UNSUPPORTED,
}


def translate(error: Exception) -> SandboxError:
    message = str(error) or type(error).__name__
    if isinstance(error, exception.AuthError):
        return SandboxError(ErrorKind.UNAUTHENTICATED, _REFUSED)
    for error_type, kind in _KINDS:
        if isinstance(error, error_type):
            return SandboxError(kind, message)
    if isinstance(error, exception.SandboxFilesystemError):
        # The SDK's writes hide every other failure, a paused sandbox included, behind this one sentence.
        if message.startswith("An unexpected error occurred"):
            return SandboxError(ErrorKind.UNREACHABLE, message)
        return from_errno(errno_in(message), message)
    return SandboxError(ErrorKind.FAILED, message)


def tool_error(path: str, exit_code: int, stderr: bytes) -> SandboxError:
    """Why Modal's file tool failed."""
    try:
        report = json.loads(stderr)
        kind, message = _TOOL_KINDS.get(report["error_kind"]), str(report["message"])
    except (ValueError, KeyError, TypeError, RecursionError):
        # Without a report it was killed, most likely along with its sandbox.
        unsure = ErrorKind.UNREACHABLE if exit_code > 128 else ErrorKind.FAILED
        return SandboxError(unsure, f"{path}: Modal's file tool exited with status {exit_code}")
    number = errno_in(str(report.get("detail", ""))) or errno_in(message)
    by_errno = from_errno(number, f"{path}: {message}")
    return by_errno if kind in (None, by_errno.kind) else SandboxError(kind or by_errno.kind, by_errno.message)
