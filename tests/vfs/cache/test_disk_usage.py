"""How often the sandbox is asked how full its disk is."""

import trio

from tests.harness.driver import unmounted


async def test_a_walk_does_not_wait_for_the_disks_figures(box, tmp_path, autojump_clock):
    async with unmounted(box, tmp_path) as drive:
        for _ in range(2):
            await drive.fs.statfs()
            await trio.sleep(20)
        assert len(box.network.made("usage")) == 2
        await drive.listdir()
        assert (await drive.fs.statfs()).blocks
        assert len(box.network.made("usage")) == 2
