"""When a small file's neighbours are fetched."""

import trio

from tests.harness.driver import unmounted
from tests.vfs.store.support import KIB, MIB, fetched, put_old_files

# A pack takes a quarter of the cache at most, which is 64 of these.
FILES = {f"top/{number // 20:02}/{number:03}": bytes([number % 256]) * 4 * KIB for number in range(400)}


async def list_all(box, drive):
    await put_old_files(box, FILES)
    for name in await drive.listdir("top"):
        await drive.listdir(f"top/{name}")


async def test_a_program_that_works_through_a_tree_waits_only_for_the_first_packs(box, tmp_path, autojump_clock):
    box.network.rtt = 0.04
    async with unmounted(box, tmp_path, cache_size=MIB) as drive:
        await list_all(box, drive)
        waited_at = []
        for number, (name, data) in enumerate(FILES.items()):
            began = trio.current_time()
            assert await drive.read_file(name) == data
            waited_at += [number] * (trio.current_time() > began)
            await trio.sleep(0.002)
    assert waited_at == [0, 1]
    assert sum(len(call.paths) for call in box.network.made("read", "pack")) == len(FILES)


async def test_a_few_opens_fetch_one_pack_and_no_more(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path, cache_size=MIB) as drive:
        await list_all(box, drive)
        for name in list(FILES)[:10] * 5:
            await drive.read_file(name)
        await trio.sleep(1)
    assert 10 < len(fetched(box)) <= 66
