"""Checking which errno a call fails with."""

import contextlib

import pytest


@contextlib.contextmanager
def raises_errno(*codes):
    with pytest.raises(OSError) as caught:
        yield caught
    assert caught.value.errno in codes, caught.value


async def errno_of(call):
    """The errno that the awaitable raises, or 0."""
    try:
        await call
    except OSError as error:
        return error.errno
    return 0
