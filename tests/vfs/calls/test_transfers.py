"""The kernel locks a directory during a rename or removal in it, so neither waits for a long transfer."""

import errno

import pytest
import trio

from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes
from tests.harness.waiting import until

DATA = bytes(range(256)) * (3 << 12)


@pytest.fixture(autouse=True)
def staging(box):
    (box.files / box.staging).mkdir(parents=True)
    return box.files / box.staging


@both_remotes
@pytest.mark.parametrize("write_back", [False, True])
@pytest.mark.parametrize("way", ["unlink", "rename over"])
async def test_removing_an_open_file_fetches_none_of_it(
    way, write_back, direct, box, staging, tmp_path, autojump_clock
):
    (box.files / "f").put(DATA)
    (box.files / "g").put(b"other")
    async with unmounted(box, tmp_path, direct=direct, write_back=write_back) as drive:
        async with drive.opened("f") as reader:
            box.network.calls.clear()
            await (drive.unlink("f") if way == "unlink" else drive.rename("g", "f"))
            await drive.fs.sync()
            assert not box.network.made("read")
            assert list(box.files.contents().values()) == [b"other"]
            assert await drive.read(reader, 0, len(DATA) + 1) == DATA
            assert len(staging.names()) == 1
        await until(lambda: not staging.names())


async def test_with_write_back_the_copy_is_not_waited_for(box, tmp_path, autojump_clock):
    (box.files / "f").put(DATA)
    async with unmounted(box, tmp_path, write_back=True) as drive, drive.opened("f") as reader:
        with box.network.holding("apply"), trio.fail_after(1):
            await drive.unlink("f")
        assert await drive.read(reader, 0, len(DATA)) == DATA


async def test_with_no_room_in_the_sandbox_it_is_fetched(box, tmp_path, autojump_clock):
    (box.files / "f").put(DATA)
    async with unmounted(box, tmp_path) as drive, drive.opened("f") as reader:
        with box.refusing(errno.ENOSPC, "copy"):
            await drive.unlink("f")
        assert await drive.read(reader, 0, len(DATA)) == DATA


@both_remotes
@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (lambda drive: drive.rename("d/f", "d/g"), {"d/g": DATA, "small": b"small"}),
        (lambda drive: drive.rename("d", "e"), {"e/f": DATA, "small": b"small"}),
        (lambda drive: drive.rename("small", "d/f"), {"d/f": b"small"}),
        (lambda drive: drive.unlink("d/f"), {"small": b"small"}),
    ],
    ids=["mv", "mv of its directory", "mv over it", "rm"],
)
async def test_a_file_that_is_being_uploaded(act, expected, direct, box, tmp_path, autojump_clock):
    (box.files / "d").mkdir()
    (box.files / "small").put(b"small")
    async with unmounted(box, tmp_path, direct=direct) as drive:
        async with trio.open_nursery() as nursery:
            with box.network.holding("apply") as upload:
                nursery.start_soon(drive.write_file, "d/f", DATA)
                await upload.reached()
                with trio.fail_after(1):
                    await act(drive)
                    await drive.listdir()
        await drive.fs.sync()
    assert box.files.contents() == expected


async def test_any_other_rename_still_waits(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path) as drive:
        await drive.write_file("f", DATA)
        await drive.rename("f", "g")
        assert box.files.names() == ["g"]
