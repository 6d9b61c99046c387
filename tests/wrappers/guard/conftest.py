import contextlib

import pytest

from sandboxmount.wrappers.guard import Guard
from tests.harness import memory
from tests.harness.driver import Driver, unmounted


@pytest.fixture
def box():
    box = memory.Box(rtt=0.001)
    (box.files / "w").mkdir()
    return box


@contextlib.asynccontextmanager
async def guarded(box, tmp_path, wrap=lambda fs: fs):
    async with unmounted(box, tmp_path, ttl=0.5) as drive:
        guard = Guard(
            wrap(drive.fs),
            root=b"/workspace",
            mountpoint=b"/home/me/mnt",
            approvals=tmp_path / "approvals",
            stand_ins=tmp_path / "stand-ins",
            hook_command=["false"],
        )
        yield Driver(guard.fs)
        assert drive.fs.status().inodes == 1
