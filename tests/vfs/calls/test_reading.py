"""The size that is shown belongs with the bytes that are read, even if the file changes on the way."""

import pytest
import trio

from sandboxmount.remote.direct.shell import Shell
from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes
from tests.harness.trees import make_files
from tests.harness.watching import NEVER

SIZES = [2, 100, 1_000_000]


async def assert_holds(drive, name, size):
    async with drive.opened(name) as file:
        assert (await drive.fstat(file)).size == size
        is_right = await drive.read(file, 0, size + 1) == b"x" * size
        assert is_right


async def test_a_listing_made_during_a_download_does_not_bring_the_old_version_back(box, tmp_path, autojump_clock):
    box.watches.mode = "off"
    file = (box.files / "f").put(b"first")
    async with unmounted(box, tmp_path, ttl=NEVER) as drive, drive.inode("f"):
        async with trio.open_nursery() as nursery:
            with box.network.holding("read") as download:
                nursery.start_soon(drive.read_file, "f")
                await download.reached()
                await trio.sleep(0.1)
                drive.fs.refresh(drive.fs.root)
                assert (await drive.stat("f")).size == 5
                file.write_bytes(b"much longer")
        assert (await drive.stat("f")).size == 11


@both_remotes
@pytest.mark.parametrize("size", SIZES)
async def test_a_file_that_was_rewritten_since_its_listing_is_read_whole(size, direct, box, tmp_path, autojump_clock):
    box.watches.mode = "off"
    file = (box.files / "f").put(b"first")
    async with unmounted(box, tmp_path, ttl=NEVER, direct=direct) as drive:
        await drive.listdir()
        file.write_bytes(b"x" * size)
        await assert_holds(drive, "f", size)


async def test_direct_reads_a_file_that_is_replaced_between_its_stat_and_its_bytes(make_box, tmp_path, monkeypatch):
    """Only the real Direct remote takes the two in separate steps."""
    real = Shell.ask

    async def ask(self, snippet, **arguments):
        """The first description is always of a file of six bytes, as if the other came just after it."""
        reply = await real(self, snippet, **arguments)
        if snippet != "read" or arguments["offset"]:
            return reply
        mode, _, rest = reply.details.split(b" ", 2)
        return reply._replace(details=b" ".join([mode, b"6", rest]))

    monkeypatch.setattr(Shell, "ask", ask)
    box = make_box("daytona", "--max-watches=0")
    make_files(box.backing, *(f"{size}/f" for size in SIZES))
    for size in SIZES:
        async with unmounted(box, tmp_path, str(size), ttl=NEVER, direct=True) as drive:
            await drive.listdir()
            (box.backing / f"{size}/f").write_bytes(b"x" * size)
            await assert_holds(drive, "f", size)
