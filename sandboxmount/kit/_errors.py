"""Kit's one error family."""

import enum
import errno as errnos
import os

_MESSAGE_LIMIT = 500


class ErrorKind(enum.Enum):
    INVALID_ARGUMENT = "invalid argument"
    NOT_FOUND = "not found"
    ALREADY_EXISTS = "already exists"
    NOT_A_DIRECTORY = "not a directory"
    IS_A_DIRECTORY = "is a directory"
    NOT_EMPTY = "not empty"
    PERMISSION_DENIED = "permission denied"
    TOO_LARGE = "too large"
    UNSUPPORTED = "unsupported"
    UNAUTHENTICATED = "unauthenticated"
    RATE_LIMITED = "rate limited"
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    SANDBOX_STOPPED = "sandbox stopped"
    SANDBOX_NOT_FOUND = "sandbox not found"
    FAILED = "failed"


_IMPLIED_ERRNO = {
    ErrorKind.NOT_FOUND: errnos.ENOENT,
    ErrorKind.ALREADY_EXISTS: errnos.EEXIST,
    ErrorKind.NOT_A_DIRECTORY: errnos.ENOTDIR,
    ErrorKind.IS_A_DIRECTORY: errnos.EISDIR,
    ErrorKind.NOT_EMPTY: errnos.ENOTEMPTY,
}
_KIND_OF_ERRNO = {number: kind for kind, number in _IMPLIED_ERRNO.items()} | {
    errnos.EACCES: ErrorKind.PERMISSION_DENIED,
    errnos.EPERM: ErrorKind.PERMISSION_DENIED,
    errnos.EFBIG: ErrorKind.TOO_LARGE,
    errnos.EINVAL: ErrorKind.INVALID_ARGUMENT,
    errnos.ENAMETOOLONG: ErrorKind.INVALID_ARGUMENT,
    errnos.ENOTSUP: ErrorKind.UNSUPPORTED,
}
PATH_KINDS = frozenset({*_IMPLIED_ERRNO, ErrorKind.PERMISSION_DENIED})


class SandboxError(Exception):
    """A Kit call failed. The SDK's own error, if there was one, is `__cause__`.

    After TIMEOUT or UNREACHABLE the outcome is unknown: the sandbox may still do the work.
    """

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        provider: str = "",
        operation: str = "",
        field: str | None = None,
        retry_after: float | None = None,
        errno: int | None = None,
    ) -> None:
        self.kind = kind
        self.message = _one_line(message) or kind.value
        self.provider = provider
        self.operation = operation
        self.field = field
        self.retry_after = retry_after
        self.errno = errno or _IMPLIED_ERRNO.get(kind)
        super().__init__(kind, self.message)

    def __str__(self) -> str:
        where = f"{self.provider} {self.operation}".strip()
        return f"{where}: {self.message}" if where else self.message


def _one_line(text: str) -> str:
    """The sandbox writes part of this text, so it may hold escape sequences or never end."""
    if len(text) > _MESSAGE_LIMIT:
        text = f"{text[: _MESSAGE_LIMIT // 2]}…{text[-_MESSAGE_LIMIT // 2 :]}"
    return "".join(char if char.isprintable() else "?" for char in " ".join(text.split()))


def from_errno(number: int | None, message: str, *, field: str | None = None) -> SandboxError:
    return SandboxError(_KIND_OF_ERRNO.get(number or 0, ErrorKind.FAILED), message, field=field, errno=number)


def from_os_error(error: OSError, *, field: str | None = None) -> SandboxError:
    reason = error.strerror or str(error)
    named = isinstance(error.filename, str | bytes | os.PathLike)
    return from_errno(error.errno, f"{os.fsdecode(error.filename)}: {reason}" if named else reason, field=field)


def from_exception(error: Exception) -> SandboxError:
    return from_os_error(error) if isinstance(error, OSError) else SandboxError(ErrorKind.FAILED, str(error))


def too_large(limit: int | None, *, field: str = "limit") -> SandboxError:
    return SandboxError(ErrorKind.TOO_LARGE, f"the sandbox sent more than {limit} bytes", field=field)


def check_size(size: int, limit: int | None, *, field: str = "limit") -> None:
    if limit is not None and size > limit:
        raise too_large(limit, field=field)
