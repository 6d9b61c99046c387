"""More work may cost more round trips in proportion, and no worse. Each test counts them at two sizes."""

import errno

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted


async def scans_while_removing(state, count):
    """The program is slow, so that the events for its removals come while it works."""
    box = memory.Box(rtt=0.04)
    for number in range(count):
        (box.files / f"d/{number}").put(b"")
    async with unmounted(box, state, write_back=True) as drive:
        await trio.sleep(2)
        for name in await drive.listdir("d"):
            await drive.unlink(f"d/{name}")
            await trio.sleep(0.003)
        await drive.fs.sync()
    assert box.files.contents() == {}
    return len(box.network.made("scan"))


async def test_emptying_a_directory_does_not_list_it_again_and_again(tmp_path, autojump_clock):
    few = await scans_while_removing(tmp_path / "few", 600)
    assert await scans_while_removing(tmp_path / "many", 1800) <= few + 1


async def scans_of_a_second_pass(state, modules):
    box = memory.Box(rtt=0.04, watches="off")
    names = [f"m{module}/{inner}/f" for module in range(modules) for inner in "ab"]
    for name in names:
        (box.files / name).put(b"x")
    async with unmounted(box, state) as drive:
        for module in await drive.listdir():
            for inner in await drive.listdir(module):
                await drive.listdir(f"{module}/{inner}")
        await trio.sleep(1.2)
        box.network.calls.clear()
        for name in sorted(names):
            await drive.stat(name)
    return len(box.network.made("scan", "stat"))


async def test_going_through_a_tree_that_was_just_listed_fetches_it_in_bulk(tmp_path, autojump_clock):
    few = await scans_of_a_second_pass(tmp_path / "few", 20)
    assert await scans_of_a_second_pass(tmp_path / "many", 200) <= few + 5


async def requests_to_park(state, count, is_renamed):
    box = memory.Box(rtt=0.04)
    async with unmounted(box, state, write_back=True) as drive:
        with box.refusing(errno.ENOSPC):
            for number in range(count):
                await drive.write_file(f"f{number}", b"x")
                if is_renamed:
                    await drive.rename(f"f{number}", f"g{number}")
            await drive.fs.sync()
        assert drive.fs.status().parked == count * (1 + is_renamed)
    return len(box.network.made("apply"))


@pytest.mark.parametrize("is_renamed", [False, True])
async def test_changes_that_the_sandbox_refuses_are_parked_in_bulk(is_renamed, tmp_path, autojump_clock):
    few = await requests_to_park(tmp_path / "few", 20, is_renamed)
    assert await requests_to_park(tmp_path / "many", 120, is_renamed) <= few + 1
