"""Mounting with `--offline`, and bounding how long a call takes on the mock clock."""

import contextlib
import errno

import pytest
import trio

from tests.harness.driver import unmounted
from tests.harness.errnos import raises_errno
from tests.harness.waiting import until

NOTICE_SECONDS = 2.5  # An outage is noticed within this long.
both_remotes = pytest.mark.parametrize("direct", [False, True], ids=["batched", "direct"])


def offline_mount(box, state, **settings):
    return unmounted(box, state, offline=True, write_back=True, **settings)


@contextlib.contextmanager
def refused(within=0.01):
    with trio.fail_after(within), raises_errno(errno.EHOSTDOWN):
        yield


async def notice_outage(drive):
    """Make a call that needs the sandbox, as the first one of an outage."""
    drive.fs.refresh(drive.fs.root)
    with trio.fail_after(NOTICE_SECONDS):
        await drive.listdir()
    assert drive.fs.status().link != "up"


async def until_delivered(drive):
    await until(lambda: drive.fs.status().link == "up" and not drive.fs.status().unsent_changes, 120)
