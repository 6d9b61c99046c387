"""Staging a large write in parts."""

import errno
import random
from itertools import pairwise
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from sandboxmount.remote import ConnectionState, NoAnswer, stager

pytestmark = pytest.mark.remotes("coreutils-daytona")

UPLOAD = "POST /files/upload"
PART = 16 << 10
DATA = random.Random(3).randbytes(7 * PART + 5)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(stager, "PART_SIZE", PART)


async def staged(site, count):
    with trio.fail_after(10):
        while [part.stat().st_size for part in site.staging.glob("*.*")] != [PART] * count:  # noqa: ASYNC110
            await trio.sleep(0.01)


async def test_what_was_sent_ahead_is_not_sent_again(site):
    step = site.writing("file", DATA, create=True)
    site.remote.send_ahead(step[1], PART - 1)
    site.remote.send_ahead(step[1], 3 * PART + 9)
    await staged(site, 3)
    site.box.requests(reset=True)
    await site.apply(step)
    assert (site.contents("file"), site.box.requests()[UPLOAD]) == (DATA, 5)


@pytest.mark.parametrize("how", ["abandoned", "shortened"])
async def test_parts_that_no_longer_fit_are_neither_used_nor_left(site, how):
    change, spool = site.writing("file", DATA[: 2 * PART], create=True)
    spool.write_bytes(bytes(3 * PART))
    site.remote.send_ahead(spool, 3 * PART)
    await staged(site, 3)
    spool.write_bytes(DATA)
    if how == "abandoned":
        site.remote.abandon(spool)
    else:
        site.remote.send_ahead(spool, PART)
    await site.apply((change, spool))
    assert (site.contents("file"), list(site.staging.glob("*.*"))) == (DATA[: 2 * PART], [])


async def test_parts_that_vanish_are_staged_again(site):
    step = site.writing("file", DATA, create=True)
    site.remote.send_ahead(step[1], 2 * PART)
    await staged(site, 2)
    next(site.staging.glob("*.0")).unlink()
    assert (await site.apply(step)).error == 0
    assert site.contents("file") == DATA


@pytest.mark.parametrize("rewritten", [False, True])
async def test_an_upload_goes_on_after_an_outage_unless_its_bytes_have_changed(site, rewritten):
    step = site.writing("file", DATA, create=True)
    site.remote.send_ahead(step[1], 6 * PART)
    await staged(site, 6)
    site.box.control(fail={"route": UPLOAD, "status": 403, "code": "FORBIDDEN", "count": 9})
    with pytest.raises(NoAnswer):
        await site.apply(step)
    await site.remote.connection.wait_up()
    site.box.control(heal=True, reset=True)
    data = DATA[::-1] if rewritten else DATA
    if rewritten:
        step[1].write_bytes(data)
    await site.apply(step)
    assert (site.contents("file"), site.box.requests()[UPLOAD]) == (data, 8 if rewritten else 2)


async def test_a_part_that_the_sandbox_refuses_is_the_writes_outcome(site):
    site.put("file", b"kept")
    refusal = {"status": 403, "code": "FILE_ACCESS_DENIED", "source": "DAYTONA_DAEMON"}
    site.box.control(fail={"route": UPLOAD, **refusal})
    assert (await site.write("file", DATA)).error == errno.EACCES
    assert site.contents("file") == b"kept"
    assert site.remote.connection.state is ConnectionState.UP


def test_parts_that_began_together_are_spread_out_without_lowering_the_rate(tmp_path):
    (spool := tmp_path / "spool").write_bytes(bytes(20 * PART))
    starts = []

    async def take_half_a_second(*_, **__):
        starts.append(trio.current_time())
        await trio.sleep(0.5)

    async def upload():
        async with trio.open_nursery() as nursery:
            connection = SimpleNamespace(call=take_half_a_second)
            stager.Stager(b"/staging", None, connection, nursery).send_ahead(spool, 20 * PART)

    trio.run(upload, clock=trio.testing.MockClock(autojump_threshold=0))
    assert len(starts) == 20 and starts[4] == starts[0]
    assert all(later - earlier > 0.05 for earlier, later in pairwise(starts[5:]))
    assert starts[15] - starts[0] == pytest.approx(1.5)
