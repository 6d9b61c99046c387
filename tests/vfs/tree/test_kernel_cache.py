"""When the kernel may keep the pages that it has cached."""

import os

import pytest

from tests.harness.driver import CALLER, unmounted


@pytest.mark.parametrize("proof", ["read", "release"])
async def test_openers_drop_old_pages_until_one_is_known_to_have(proof, box, file, tmp_path, autojump_clock):
    async def open_file():
        return await drive.fs.open(CALLER, ino, os.O_RDONLY)

    async def use(opened):
        await (drive.fs.read(opened.handle, 0, 1) if proof == "read" else drive.fs.release(opened.handle))

    async with unmounted(box, tmp_path, ttl=0) as drive, drive.inode("f") as ino:
        await drive.read_file("f")
        of_old_version = await open_file()
        assert of_old_version.keeps_pages

        file.write_bytes(b"second")
        first, second = await open_file(), await open_file()
        assert (first.keeps_pages, second.keeps_pages) == (False, False)
        await use(of_old_version)
        assert not (await open_file()).keeps_pages
        await use(first)
        assert (await open_file()).keeps_pages
