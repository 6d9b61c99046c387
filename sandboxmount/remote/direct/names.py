"""Providers carry names as UTF-8 text, and a file's name is any bytes."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from sandboxmount.remote.direct import limits

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()


def as_text(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise limits.refusal(errno.EILSEQ, name, limits.NAMES) from None


def as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def may_be_mangled(name: bytes) -> bool:
    """Whether a provider may have put this in the place of a name that is not UTF-8."""
    return _REPLACEMENT in name


@contextmanager
def listed_name(path: bytes) -> Iterator[None]:
    """Around a use of a file that a listing showed: if its name was mangled, it is unreachable, not missing."""
    try:
        yield
    except FileNotFoundError as error:
        if may_be_mangled(path):
            raise limits.refusal(errno.EILSEQ, path, limits.NAMES) from error
        raise
