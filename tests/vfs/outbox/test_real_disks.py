"""Real filesystems in the sandbox: full, read-only, or of an unusual kind."""

import errno
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.harness.driver import unmounted
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.marks import as_root
from tests.harness.real_workspaces import on
from tests.harness.small_disks import small_disk
from tests.vfs.outbox.kinds import (
    KINDS,
    LARGE,
    expected,
    is_deferred,
    set_up_all,
    states,
)

NEED_NO_ROOM = {"truncate", "rename", "rename-over", "unlink", "rmdir", "setattr"}
# Preloaded into the sandbox's programs. Only the staging directory is not on the volume.
VOLUME = """
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
long syscall(long, ...);
#define REFUSE(call) int call() { errno = ENOSYS; return -1; }
REFUSE(rename) REFUSE(renameat) REFUSE(renameat2)
int fchmodat(int at, const char *path, int mode) {
    if (strstr(path, "/sandboxmount-")) return syscall(SYS_fchmodat, at, path, mode);
    errno = EPERM;
    return -1;
}
int chmod(const char *path, int mode) { return fchmodat(-100, path, mode); }
"""


def staging_on(real, disk):
    real.box = replace(real.box, env=real.box.env | {"TMPDIR": str(disk.path)})


@as_root
@on("local", "local-direct-writeback")
async def test_every_kind_on_a_full_disk_in_the_sandbox(real):
    def fits(kind):
        return kind.name in NEED_NO_ROOM

    with small_disk(real.files) as disk:
        set_up_all(real)
        disk.fill()
        async with real.mount() as drive:
            for kind in sorted(KINDS, key=fits):  # The rest make room.
                told = await errno_of(kind.act(drive))
                assert told == (0 if fits(kind) or is_deferred(kind, real) else errno.ENOSPC), kind.name
                await drive.fs.sync()
            assert states(real) == expected(fits)
            assert {each.parked for each in real.unsent()} == {os.strerror(errno.ENOSPC)}
            disk.free()
            await real.retry_all(drive)
        assert states(real) == expected(lambda kind: fits(kind) or kind.has_bytes or is_deferred(kind, real))
        assert real.unsent() == []


@as_root
@on("local", "local-direct")
async def test_no_room_to_stage_leaves_the_file_alone(real, tmp_path):
    real.put("f", b"old")
    with small_disk(tmp_path) as disk:
        staging_on(real, disk)
        async with real.mount() as drive:
            disk.fill()
            with raises_errno(errno.ENOSPC):
                await drive.write_file("f", LARGE)
            assert real.contents() == {"f": b"old"}
            disk.free()
            await real.retry_all(drive)
    assert real.contents() == {"f": LARGE}


@as_root
@on("local-writeback", "local-direct-writeback")
async def test_a_replay_that_cannot_be_staged_keeps_its_receipt(real, tmp_path):
    with small_disk(tmp_path) as disk:
        staging_on(real, disk)
        async with real.crashing_mount() as drive:
            with real.network.unanswered("apply", applied=True) as lost:
                await drive.append("log", LARGE)
                await lost.reached()
        disk.fill()
        async with real.mount() as drive:
            await drive.fs.sync()
            assert real.parked() == [("write", "log")]
            disk.free()
            await real.retry_all(drive)
    assert ((real.files / "log").stat().st_size, real.unsent()) == (len(LARGE), [])


@as_root
@on("local", "local-direct")
async def test_a_read_only_disk_is_erofs(real):
    with small_disk(real.files) as disk:
        real.put("f", b"old")
        disk.make_read_only()
        async with real.mount() as drive:
            calls = (drive.write_file("f", b"new"), drive.mkdir("d"), drive.rename("f", "g"), drive.unlink("f"))
            assert [await errno_of(call) for call in calls] == [errno.EROFS] * 4
            assert (await drive.read_file("f"), real.parked()) == (b"old", [("write", "f")])


@pytest.fixture(scope="module")
def volume_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("volume") / "volume.so"
    try:
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=VOLUME.encode(), check=True, timeout=60
        )
    except FileNotFoundError:
        pytest.skip("needs a C compiler")
    return library


@on("local", "local-direct-writeback")
async def test_saves_work_where_rename_and_chmod_are_refused(real, volume_library):
    real.box = replace(real.box, env=real.box.env | {"LD_PRELOAD": str(volume_library)})
    real.put("f", b"old")
    inode = (real.files / "f").stat().st_ino
    async with real.mount() as drive:
        for data in (b"one", b"two"):
            await drive.write_file("tmp", data)
            await drive.fs.sync()
            assert await errno_of(drive.set("tmp", mode=0o600)) == (0 if real.write_back else errno.EPERM)
            await drive.rename("tmp", "f")
        await drive.append("f", b"+")
        await drive.fs.sync()
    assert real.contents() == {"f": b"two+"}
    assert (real.files / "f").stat().st_ino == inode, "the rename was not refused"
    assert real.parked() == [("setattr", "tmp")] * 2 * real.write_back


@on("local")
async def test_a_file_in_dev_shm_conflicts_like_any_other(real):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        file = Path(directory, "f")
        file.write_bytes(b"base")
        async with unmounted(replace(real.box, root=directory), real.state) as drive:
            handle = await drive.open("f", os.O_WRONLY | os.O_TRUNC)
            await drive.write(handle, 0, b"ours")
            file.write_bytes(b"theirs, longer")
            with raises_errno(errno.ESTALE):
                await drive.close(handle)
        assert file.read_bytes() == b"theirs, longer"
