"""Providers carry names as UTF-8 text, and a file's name is any bytes."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from sandboxmount.remote import paths
from sandboxmount.remote.direct import limits


def as_text(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise limits.refusal(errno.EILSEQ, name, limits.NAMES) from None


def as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


@contextmanager
def eilseq_if_mangled(path: bytes) -> Iterator[None]:
    """Around a use of a file that a listing showed: if its name was mangled, it is unreachable, not missing."""
    try:
        yield
    except FileNotFoundError as error:
        if paths.may_be_mangled(path):
            raise limits.refusal(errno.EILSEQ, path, limits.NAMES) from error
        raise
