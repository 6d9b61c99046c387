"""A lock's grant and `refresh` show the sandbox's names, whatever a real kernel has kept of them."""

import contextlib

import pytest
import trio

from tests.fuse.programs import mount_of
from tests.fuse.test_kernel_answers import Counting, with_leases
from tests.harness.waiting import until

SIZE = "os.stat({!r}).st_size"
TIMEOUTS = [pytest.param("lease", marks=with_leases), "second"]


@contextlib.asynccontextmanager
async def keeping(path, timeout, box, tmp_path):
    """A program has the file open, if there is one. The kernel has its name, and no event will come."""

    async def is_leased():
        await program(SIZE.format(path))
        await trio.sleep(1.1)
        mount.fs.counts.clear()
        await program(SIZE.format(path))
        return not mount.fs.counts["lookup"]

    async with mount_of(Counting, tmp_path, box=box) as mount:
        program = await mount.program()
        if timeout == "lease":
            await mount.wait_until_live()
            await until(is_leased, seconds=30)
        else:
            mount.drive.fs._parts.leases._begin = lambda *_: None
        mount.drive.fs._parts.staleness.on_event = lambda *_, **__: None
        await program(f"(held := os.open({path!r}, os.O_RDONLY))")
        yield mount, program


def replace(files, path):
    (files / "new").write_bytes(b"the sandbox's")
    (files / "new").rename(files / path)
    return len(b"the sandbox's")


def remove(files, path):
    (files / path).unlink()
    return "ENOENT"


async def make_lock_file(mount, program, path):
    """It may be refused until the kernel has been told, and then leaves no lock behind."""

    async def is_made():
        if (result := await program(f"os.open('{path}.lock', os.O_CREAT | os.O_EXCL | os.O_WRONLY)")) == "ESTALE":
            await mount.drive.fs.sync()
            assert not (mount.files / f"{path}.lock").exists()
            return False
        assert isinstance(result, int)
        return True

    assert await is_made() or await is_made()
    assert (mount.files / f"{path}.lock").exists()


async def take_flock(mount, program, path):
    assert await program("flock(os.open('g', os.O_RDONLY), LOCK_EX)") is None


async def refresh(mount, program, path):
    mount.drive.fs.refresh(mount.drive.fs.root)
    await mount.drive.fs.wait_until_shown()


@pytest.mark.parametrize("timeout", TIMEOUTS)
@pytest.mark.parametrize(("path", "change"), [("f", replace), ("d/h", remove)])
@pytest.mark.parametrize("show", [make_lock_file, take_flock, refresh])
async def test_an_open_files_name_leads_to_what_the_sandbox_has(show, path, change, timeout, make_box, tmp_path):
    async with keeping(path, timeout, make_box("local"), tmp_path) as (mount, program):
        before, expected = await program(SIZE.format(path)), change(mount.files, path)
        await show(mount, program, path)
        assert await program(SIZE.format(path)) == expected
        assert await program("os.fstat(held).st_size") == before


@with_leases
@pytest.mark.parametrize("path", [".gitignore", "d/.gitignore"])
async def test_a_kept_miss_does_not_hide_the_file_that_a_lock_file_guards(path, make_box, tmp_path):
    async with keeping(path, "lease", make_box("local"), tmp_path) as (mount, program):
        expected = replace(mount.files, path)
        await make_lock_file(mount, program, path)
        assert await program(SIZE.format(path)) == expected


@pytest.mark.parametrize("links", [1, 70])
@pytest.mark.parametrize("show", [make_lock_file, take_flock, refresh])
async def test_a_replaced_name_does_not_lead_to_the_file_s_other_links(show, links, make_box, tmp_path):
    async with keeping("g", "second", make_box("local"), tmp_path) as (mount, program):
        for number in range(links):
            (mount.files / f"link{number}").hardlink_to(mount.files / "f")
        await refresh(mount, program, "f")
        assert await program("{os.stat(each).st_size for each in os.listdir() if each not in 'dg'}") == {1}
        expected = replace(mount.files, "f")
        await show(mount, program, "f")
        assert await program(SIZE.format("f")) == expected
