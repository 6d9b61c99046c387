"""What work may cost, in requests, bytes and memory. Unlike times, these hold on a busy machine."""

import random

import pytest

from tests.harness.trees import NEEDLE, write_sources

MIB = 1024 * 1024
pytestmark = [pytest.mark.unmounted, pytest.mark.needs("standin")]


def calls(box):
    """Requests since the last count.

    Modal's SDK spends several RPCs on one exec, most of them side by side to collect its output and
    status. There, what counts is each exec and each further write to a running one.
    """
    requests = box.requests(reset=True)
    return requests["TaskExecStart"] + requests["TaskExecStdinWrite"] if box.provider == "modal" else requests.total()


@pytest.mark.needs("batched")
@pytest.mark.also_on("daytona", "modal")
@pytest.mark.link(rtt_ms=40)
def test_a_cold_grep_of_1000_files_makes_at_most_25_requests(scene):
    write_sources(scene.box.backing / "src", files=1000, directories=120, seed=1)
    scene.mount.start()
    calls(scene.box)
    found = scene.sh(f"grep -rn {NEEDLE} src | sort")
    assert 0 < calls(scene.box) <= 25
    assert found
    assert found == scene.sh(f'cd "$R"; grep -rn {NEEDLE} src | sort')


@pytest.mark.every_mode
@pytest.mark.needs("waiting")
def test_reading_one_small_file_does_not_download_the_tree(scene):
    write_sources(scene.box.backing / "src", files=1000, directories=120, seed=1)
    deepest = max(sorted(scene.box.backing.rglob("*.py")), key=lambda path: len(path.parts))
    scene.mount.start()
    before = scene.box.link.bytes_moved()
    # The pause lets any prefetch that the read set off show in the count.
    assert scene.sh(f"cat {deepest.relative_to(scene.box.backing)}; sleep 2") == deepest.read_text()
    assert 0 < scene.box.link.bytes_moved() - before < 256 * 1024


@pytest.mark.needs("direct")
@pytest.mark.mount("--ttl=60")
def test_a_long_listing_of_1000_entries_costs_one_listing_and_a_repeat_none(scene):
    def listings_and_stats():
        state = scene.box.control(reset=True)
        if scene.box.provider == "modal":
            return [state["verbs"].get(verb, 0) for verb in ("ListFiles", "Stat")]
        return [state["requests"].get(route, 0) for route in ("GET /files", "GET /files/info")]

    scene.sh('cd "$R"; mkdir d; cd d; seq 1000 | xargs touch')
    scene.mount.start()
    scene.wait_until_live()  # A watch that begins has what it covers listed again.
    scene.sh("stat d; fresh; stat d")
    listings_and_stats()
    scene.sh('test "$(ls -l d | wc -l)" = 1001')
    assert listings_and_stats() == [1, 0]
    scene.sh('test "$(ls -l d | wc -l)" = 1001')
    assert listings_and_stats() == [0, 0]


@pytest.mark.link(rtt_ms=0, mbit=float("inf"))
def test_copying_320_mib_in_and_out_keeps_the_daemon_under_250_mb(scene):
    block = random.Random(1).randbytes(MIB - 8)
    with (scene.scratch / "big").open("wb") as big:
        for number in range(320):
            big.write(number.to_bytes(8) + block)
    scene.mount.start()
    # Renaming it on the far side keeps the second half from being served by the cache.
    scene.sh('cp "$T/big" up; settle; mv "$R/up" "$R/down"; fresh; cat down | cmp - "$T/big"', timeout=200)
    assert scene.box.link.bytes_moved() > 640 * MIB
    assert scene.mount.peak_memory() < 250_000_000
