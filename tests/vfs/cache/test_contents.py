"""Which bytes are fetched and kept."""

import random

from tests.harness.driver import unmounted
from tests.harness.marks import both_remotes

MIB = 1 << 20


@both_remotes
async def test_unchanged_contents_are_not_fetched_again(direct, box, tmp_path, autojump_clock):
    box.watches.mode = "off"
    (box.files / "f").put(b"f").utime(1_234_567_891)
    async with unmounted(box, tmp_path, ttl=0, direct=direct) as drive, drive.inode("f"):
        assert [await drive.read_file("f") for _ in range(3)] == [b"f"] * 3
    assert len(box.network.made("read", "pack")) == 1


async def test_a_rewrite_of_the_same_size_and_time_is_noticed(box, tmp_path, autojump_clock):
    box.watches.mode = "off"
    async with unmounted(box, tmp_path, ttl=0) as drive:
        for contents in (b"old", b"new"):
            (box.files / "f").put(contents).utime(10**9)
            assert await drive.read_file("f") == contents


@both_remotes
async def test_a_few_bytes_of_a_large_file_cost_little(direct, box, tmp_path, autojump_clock):
    (box.files / "large").write_bytes(bytes(32 * MIB) + b"end")
    async with unmounted(box, tmp_path, direct=direct) as drive, drive.opened("large") as file:
        assert await drive.read(file, 0, 1) == b"\0"
        assert await drive.read(file, 32 * MIB, 4096) == b"end"
    assert 0 < sum(length for _, _, length in (call.arguments for call in box.network.made("read"))) <= 2 * MIB


@both_remotes
async def test_an_offset_past_32_bits_is_read(direct, make_box, tmp_path):
    """Only a real disk has holes."""
    box = make_box("local")
    with (box.backing / "huge").open("wb") as file:
        file.seek(10 << 30)
        file.write(b"end")
    async with unmounted(box, tmp_path, direct=direct) as drive, drive.opened("huge") as file:
        assert await drive.read(file, 10 << 30, 4096) == b"end"
        assert drive.fs.status().cache_bytes <= 2 * MIB


async def test_the_cache_keeps_to_its_size(box, tmp_path, autojump_clock):
    files = {f"f{number}": random.Random(number).randbytes(700_000) for number in range(12)}
    for name, data in files.items():
        (box.files / name).write_bytes(data)
    async with unmounted(box, tmp_path, cache_size=2 * MIB) as drive:
        for name in [*files, *files]:
            is_right = await drive.read_file(name) == files[name]  # Apart, since pytest is slow to compare long bytes.
            assert is_right
            assert 0 < drive.fs.status().cache_bytes <= 2 * MIB
