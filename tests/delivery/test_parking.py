"""Changes that the sandbox refuses: the errno, what is kept, and retry and discard."""

import errno
import os
import subprocess
from dataclasses import replace

import pytest

from tests.delivery.support import MIB, on, retry_all, small_disk
from tests.harness.errnos import errno_of, raises_errno
from tests.harness.marks import as_root
from tests.harness.waiting import until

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


async def park_a_tree(spot, wire, drive):
    """A file gets in the way of `mkdir d`."""
    with wire.holding():
        await drive.mkdir("d")
        await drive.write_file("d/f", b"ours")
        await drive.rename("d/f", "moved")
        await drive.append("moved", b"+")
        await drive.write_file("unrelated", b"x")
        spot.put("d", b"theirs")
    with raises_errno(errno.EIO):
        await drive.fsync_directory()
    assert spot.parked() == [("mkdir", "d"), ("write", "f"), ("rename", "f"), ("write", "moved")]


@on("modal-writeback", "daytona-direct-writeback")
async def test_dependents_are_parked_not_shown_and_sent_only_on_request(spot, wire, caplog):
    async with spot.mount() as drive:
        await park_a_tree(spot, wire, drive)
        assert (sorted(await drive.listdir()), await drive.read_file("d")) == (["d", "unrelated"], b"theirs")
    assert [each.parked for each in spot.unsent()] == ["File exists"] + ["it follows change 1"] * 3
    assert caplog.text.count("parked change") == 4
    (spot.files / "d").unlink()
    async with spot.mount() as drive:
        await drive.fs.sync()
        assert (drive.fs.status().parked, await drive.listdir()) == (4, ["unrelated"])
        await retry_all(drive)
        assert await drive.read_file("moved") == b"ours+"
    assert (spot.contents(), spot.unsent()) == ({"moved": b"ours+", "unrelated": b"x"}, [])


@on("local-writeback")
async def test_discard_is_for_good(spot, wire):
    async with spot.doomed() as drive:
        await park_a_tree(spot, wire, drive)
        drive.fs.discard_parked([2, 3, 4, 99])
    assert (spot.parked(), spot.spooled()) == ([("mkdir", "d")], [])


@as_root
@on("daytona-nobody", "daytona-nobody-direct")
async def test_rights_lost_since_open_are_eacces(spot):
    async with spot.mount() as drive:
        handle = await drive.open("f", os.O_WRONLY | os.O_CREAT)
        await drive.write(handle, 0, b"ours")
        spot.files.chmod(0o755)
        with raises_errno(errno.EACCES):
            await drive.close(handle)
        assert [each.parked for each in spot.unsent()] == ["Permission denied"]
        spot.files.chmod(0o777)
        await retry_all(drive)
    assert spot.contents() == {"f": b"ours"}


@as_root
@on("local", "local-direct")
async def test_a_read_only_disk_is_erofs(spot):
    with small_disk(spot.files) as disk:
        spot.put("f", b"old")
        disk.remount("ro")
        async with spot.mount() as drive:
            calls = (drive.write_file("f", b"new"), drive.mkdir("d"), drive.rename("f", "g"), drive.unlink("f"))
            assert [await errno_of(call) for call in calls] == [errno.EROFS] * 4
            assert (await drive.read_file("f"), spot.parked()) == (b"old", [("write", "f")])


@as_root
@on("local", "local-direct", "local-writeback")
@pytest.mark.parametrize("meanwhile", ["nothing", "write", "chmod", "rename"])
async def test_a_file_that_stays_open_after_a_failed_write(spot, meanwhile):
    name, data = "g" if meanwhile == "rename" else "f", b"ours"
    with small_disk(spot.files) as disk:
        spot.put("f", b"0123456789")
        async with spot.mount() as drive, drive.opened("f", os.O_RDWR) as handle:
            await drive.write(handle, 0, data)
            disk.remount("ro")
            for _ in range(2):
                with raises_errno(errno.EROFS):
                    await drive.fsync(handle)
            assert await drive.read(handle, 0, 100) == b"ours456789"
            disk.remount("rw")
            if meanwhile == "write":
                data += b"!"
                await drive.write(handle, 4, b"!")
            elif meanwhile == "chmod":
                await drive.set("f", mode=0o600)
            elif meanwhile == "rename":
                await drive.rename("f", "g")
            await drive.fsync(handle)
        assert spot.contents() == {name: data + b"0123456789"[len(data) :]}


@pytest.mark.parametrize("applied", [False, True])
async def test_an_open_file_is_written_again_after_an_unanswered_write(spot, wire, applied):
    async with spot.mount() as drive, drive.opened("f", os.O_RDWR | os.O_CREAT) as handle:
        await drive.write(handle, 0, b"one")
        with wire.unanswered(applied=applied), raises_errno(errno.ETIMEDOUT):
            await drive.fsync(handle)
        await drive.write(handle, 3, b" two")
    assert (spot.contents(), spot.unsent()) == ({"f": b"one two"}, [])


@on("daytona-writeback")
async def test_the_staged_bytes_of_a_cancelled_file_are_removed(spot, wire):
    async with spot.mount() as drive:
        with wire.holding():
            await drive.mkdir("d")
            async with drive.opened("d/f", os.O_WRONLY | os.O_CREAT) as handle:
                await drive.write(handle, 0, bytes(4 * MIB))
                await until(lambda: spot.staged_bytes() == 4 * MIB)
            await drive.unlink("d/f")
        await drive.fs.sync()
        await drive.rmdir("d")
        await drive.fs.sync()
        assert spot.staged_bytes() == 0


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


@on("local", "local-direct", "local-writeback", "local-direct-writeback")
async def test_saves_work_where_rename_and_chmod_are_refused(spot, volume_library):
    spot.box = replace(spot.box, env=spot.box.env | {"LD_PRELOAD": str(volume_library)})
    spot.put("f", b"old")
    inode = (spot.files / "f").stat().st_ino
    async with spot.mount() as drive:
        for data in (b"one", b"two"):
            await drive.write_file("tmp", data)
            await drive.fs.sync()
            assert await errno_of(drive.set("tmp", mode=0o600)) == (0 if spot.write_back else errno.EPERM)
            await drive.rename("tmp", "f")
        await drive.append("f", b"+")
        await drive.fs.sync()
    assert spot.contents() == {"f": b"two+"}
    assert (spot.files / "f").stat().st_ino == inode, "the rename was not refused"
    assert spot.parked() == [("setattr", "tmp")] * 2 * spot.write_back
