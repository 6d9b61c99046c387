"""Argument checks. They all run before a provider is contacted."""

import errno
from collections.abc import Sequence

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Terminal

PATH_BYTES = 4096  # Linux's PATH_MAX, which counts a final NUL.


def invalid(field: str, problem: str) -> SandboxError:
    return SandboxError(ErrorKind.INVALID_ARGUMENT, f"{field} {problem}", field=field)


def _check_text(value: object, field: str) -> None:
    if not isinstance(value, str):
        raise invalid(field, f"must be text, not {type(value).__name__}")
    if "\0" in value:
        raise invalid(field, "must not contain NUL")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise invalid(field, "must be valid UTF-8") from None


def check_name(name: str, field: str) -> None:
    _check_text(name, field)
    if not name.strip():
        raise invalid(field, "must not be blank")


def check_path(path: str, field: str = "path") -> None:
    check_name(path, field)
    if not path.startswith("/"):
        raise invalid(field, f"must be absolute: {path}")
    if len(path.encode()) >= PATH_BYTES:
        message = f"{field} must be shorter than {PATH_BYTES} bytes"
        raise SandboxError(ErrorKind.INVALID_ARGUMENT, message, field=field, errno=errno.ENAMETOOLONG)


def check_writable(path: str) -> None:
    if path.endswith("/"):
        raise invalid("path", f"must name a file, not a directory: {path}")


def check_removable(path: str) -> str:
    """The path without trailing slashes, through which a removal would follow a symlink and empty its target."""
    entry = path.rstrip("/")
    if entry.rpartition("/")[2] in ("", ".", ".."):
        raise invalid("path", f"must end with the name of what to remove: {path}")
    return entry


def check_command(argv: Sequence[str], cwd: str | None) -> list[str]:
    if isinstance(argv, str | bytes) or not argv:
        raise invalid("argv", "must be a list that starts with a program")
    for argument in argv:
        _check_text(argument, "argv")
    check_name(argv[0], "argv")
    if cwd is not None:
        check_path(cwd, "cwd")
    return list(argv)


def check_bytes(data: object) -> bytes:
    """Copies a mutable buffer, since another thread reads it later."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise invalid("data", f"must be bytes, not {type(data).__name__}")
    return bytes(data)


def check_limit(limit: int | None, field: str = "limit") -> None:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise invalid(field, "must be a whole number, zero or more")


def check_number(number: int, field: str) -> None:
    """For a port or a terminal's size."""
    if type(number) is not int or not 1 <= number <= 65_535:
        raise invalid(field, "must be a whole number from 1 to 65535")


def check_terminal(terminal: Terminal) -> None:
    if not isinstance(terminal, Terminal):
        raise invalid("terminal", f"must be a kit.Terminal, not {type(terminal).__name__}")
    check_number(terminal.rows, "rows")
    check_number(terminal.columns, "columns")
    check_name(terminal.term, "term")


def check_duration(seconds: float | None, field: str) -> None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 2**31):
        raise invalid(field, "must be a number of seconds above zero")


def check_timeout(timeout: float) -> None:
    if not (isinstance(timeout, int | float) and timeout >= 0):
        raise invalid("timeout", "must be zero or more seconds")
