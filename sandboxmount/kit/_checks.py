"""Argument checks. They all run before a provider is contacted."""

from collections.abc import Sequence

from sandboxmount.kit._errors import ErrorKind, SandboxError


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


def check_timeout(timeout: float) -> None:
    if not (isinstance(timeout, int | float) and timeout >= 0):
        raise invalid("timeout", "must be zero or more seconds")
