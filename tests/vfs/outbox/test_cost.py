"""How the work of delivery grows with the queue. Work is counted in function calls, not in seconds."""

import random

import pytest

from tests.harness.counting import count_calls
from tests.harness.workspaces import with_write_back


async def cost_of_delivering_appends(workspace, name, count, size):
    pieces = [random.Random(number).randbytes(size) for number in range(count)]
    workspace.put(name, b"")
    async with workspace.mount() as drive:
        for piece in pieces:  # No time passes, so none of them leaves.
            await drive.append(name, piece)
        assert drive.fs.status().unsent_bytes == count * size
        cost = await count_calls(drive.fs.sync())
    assert (workspace.files / name).read_bytes() == b"".join(pieces)
    return cost


@with_write_back
@pytest.mark.parametrize("size", [2000, 33_000])
async def test_delivering_queued_appends_to_one_file_takes_linear_work(workspace, size, autojump_clock):
    workspace.box.watches.mode = "off"
    few = await cost_of_delivering_appends(workspace, "few", 30, size)
    many = await cost_of_delivering_appends(workspace, "many", 120, size)
    assert many < 5 * few
