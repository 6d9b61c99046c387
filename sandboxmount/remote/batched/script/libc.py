"""System calls that Python's `os` does not have."""

from __future__ import annotations

import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

AT_FDCWD = -100

# For a C library that lacks the function, as musl may.
_NUMBERS = {"renameat2": {"x86_64": 316, "aarch64": 276}, "statx": {"x86_64": 332, "aarch64": 291}}


def system_call(name: str) -> Callable[..., int]:
    """A function that makes the call, and returns its errno or 0."""
    try:
        import ctypes

        library = ctypes.CDLL(None, use_errno=True)
    except (ImportError, OSError):
        return _missing
    number = _NUMBERS[name].get(os.uname().machine)
    if hasattr(library, name):
        function, first = getattr(library, name), []
    elif number is not None and ctypes.sizeof(ctypes.c_void_p) == 8:
        function, first = library.syscall, [number]
    else:
        return _missing

    def call(*arguments: Any) -> int:
        return ctypes.get_errno() if function(*first, *arguments) else 0

    return call


def new_buffer(size: int) -> Any:
    """Memory for a system call to fill. Call this only once one has worked, which shows that ctypes is there."""
    import ctypes

    return ctypes.create_string_buffer(size)


def _missing(*_: object) -> int:
    return errno.ENOSYS
