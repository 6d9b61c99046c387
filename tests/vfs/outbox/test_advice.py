"""When `--write-back` is suggested."""

import logging

import pytest
import trio

from tests.harness import memory
from tests.harness.driver import unmounted


@pytest.mark.parametrize(
    ("count", "pause", "write_back", "suggestions"),
    [(300, 0, False, 1), (30, 0, False, 0), (150, 0.5, False, 0), (300, 0, True, 0)],
)
async def test_it_is_suggested_once_after_a_long_run_of_waiting(
    count, pause, write_back, suggestions, tmp_path, caplog, autojump_clock
):
    caplog.set_level(logging.INFO)
    async with unmounted(memory.Box(rtt=0.04), tmp_path, write_back=write_back) as drive:
        for number in range(count):
            await drive.write_file(f"f{number}", b"x")
            await trio.sleep(pause)
        assert len(drive.fs.status().advice) == suggestions
    assert caplog.text.count("--write-back") == suggestions
