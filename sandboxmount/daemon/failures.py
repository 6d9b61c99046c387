"""Turns the lower layers' errors into a `Failure`, which has a message for the user and an exit status."""

import contextlib
from collections.abc import Iterator

from sandboxmount import kit, remote, vfs
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import describe
from sandboxmount.history import HistoryError

_CODES = {
    kit.ErrorKind.INVALID_ARGUMENT: ExitCode.USAGE,
    kit.ErrorKind.UNAUTHENTICATED: ExitCode.CREDENTIALS,
    kit.ErrorKind.SANDBOX_NOT_FOUND: ExitCode.GONE,
    kit.ErrorKind.SANDBOX_STOPPED: ExitCode.STOPPED,
    kit.ErrorKind.RATE_LIMITED: ExitCode.UNREACHABLE,
    kit.ErrorKind.TIMEOUT: ExitCode.UNREACHABLE,
    kit.ErrorKind.UNREACHABLE: ExitCode.UNREACHABLE,
}


@contextlib.contextmanager
def as_failure() -> Iterator[None]:
    """An error of any other kind is a bug, so it passes through with its traceback."""
    try:
        yield
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if (failure := _failure_for(error)) is None or failure is raised:
            raise
        raise failure from (failure.__cause__ if failure is error else error)


def _failure_for(error: Exception) -> Failure | None:
    match error:
        case Failure():
            return error
        case kit.SandboxError() if _CODES.get(error.kind) is ExitCode.UNREACHABLE:
            advice = "check the network, and try again"
            return Failure(f"cannot reach {error.provider} ({error.message}): {advice}", ExitCode.UNREACHABLE)
        case kit.SandboxError():
            return Failure(error.message, _CODES.get(error.kind, ExitCode.FAILED))
        case vfs.JournalBusy():
            return Failure("an earlier mount or retry of this source is still delivering: try again when it has ended")
        case vfs.JournalError():
            return Failure(str(error), ExitCode.USAGE)
        case HistoryError():
            return Failure(str(error))
        case OSError():
            unreachable = isinstance(error, remote.NoAnswer)
            return Failure(describe(error), ExitCode.UNREACHABLE if unreachable else ExitCode.FAILED)
    return None
