"""The contract: each change happens once, and the staging directory that makes it so."""

import errno
import os
import time

import pytest
import trio

from sandboxmount.remote import batched, direct, new_change_id
from sandboxmount.remote.changes import Payload
from sandboxmount.remote.concurrency import background
from sandboxmount.remote.errors import BadReply, StagingLost
from sandboxmount.remote.patience import Patience
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.transport import Part, Step
from tests.harness.memory import MemoryTransport
from tests.remote.site import MemorySite

pytestmark = pytest.mark.contract

ABOUT_STAGING = pytest.mark.real_only("the sandbox in memory has no staging directory")
EVERY_KIND = pytest.mark.remotes("python", "coreutils", "busybox", "bare")
DAY = 24 * 3600
# Every request by which a change can set out, and a failure that neither SDK retries by itself.
CARRIERS = {
    "daytona": (("POST /processes", "POST /processes/{pid}/stdin", "POST /files/upload"), 0),
    "modal": (("TaskExecStart", "TaskExecStdinWrite"), "NOT_FOUND"),
}


@pytest.fixture
async def transport(place, site):
    """One attempt at a time, on a staging directory of its own."""
    if isinstance(site, MemorySite):
        yield MemoryTransport(site.box, site.path(), place.force_direct)
        return
    pool, owner = Pool(place.sandbox), new_change_id()
    async with background() as nursery:
        if place.force_direct:
            yield await direct.connect(pool, site.path(), owner)
        else:
            yield await batched.connect(pool, site.path(), owner, Patience(30), nursery)


def as_step(change, spool, parts=()):
    return Step(change, spool and Payload(spool, change.extents), parts)


def aged(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


@pytest.mark.remotes("python-daytona", "python-modal", "coreutils", "busybox", "bare-daytona")
@pytest.mark.real_only("the reply is lost by a provider")
async def test_a_lost_reply_does_not_repeat_the_change(site):
    site.put("log", b"one ")
    routes, status = CARRIERS[site.box.provider]
    steps = (site.writing("log", b"two", append=True), site.writing("new", b"x", create=True, exclusive=True))
    for step in steps:
        for route in routes:
            site.box.control(fail={"route": route, "status": status, "after": True})
        assert (await site.apply(step)).error == 0
        assert site.box.control()["faults_pending"] < len(routes)
        site.box.control(heal=True)
    assert (site.contents("log"), site.names()) == (b"one two", ["log", "new"])


@EVERY_KIND
async def test_a_repeated_change_gets_the_outcome_it_had_even_if_that_was_failure(site):
    site.put("file")
    steps = (site.change("unlink", "file"), site.change("unlink", "later"), site.writing("log", b"x", append=True))
    first = [await site.apply(step) for step in steps]
    assert [outcome.error for outcome in first] == [0, errno.ENOENT, 0]
    site.put("file")
    site.put("later")
    assert [await site.apply(step) for step in steps] == first
    assert (site.names(), site.contents("log")) == (["file", "later", "log"], b"x")


async def test_simultaneous_deliveries_append_once(site, transport):
    step = as_step(*site.writing("log", b"once", append=True))
    outcomes = []

    async def deliver():
        outcomes.extend(await transport.apply([step], trio.current_time() + 20, ()))

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(deliver)
    assert site.contents("log") == b"once"
    assert [(outcome.error, outcome.stat.size) for outcome in outcomes] == [(0, 4)] * 3


@EVERY_KIND
async def test_a_late_change_does_nothing(site, transport):
    step = as_step(*site.change("mkdir", "directory", mode=0o755))
    with pytest.raises(BadReply):
        await transport.apply([step], trio.current_time() - 5, ())
    assert site.names() == []
    assert (await transport.apply([step], trio.current_time() + 20, ()))[0].applied_on_base


@ABOUT_STAGING
async def test_missing_or_short_parts_change_nothing(site, transport):
    site.put("file", b"kept")
    step = as_step(*site.writing("file", b"12345"), parts=(Part("part.0", 5),))
    part = os.fsdecode(transport.profile.staging) + "/part.0"
    for staged in (b"1234", b"12345"):
        with pytest.raises(StagingLost):
            await transport.apply([step], trio.current_time() + 20, ())
        assert site.contents("file") == b"kept"
        await site.sandbox.filesystem.write_file(part, staged)
    await transport.apply([step], trio.current_time() + 20, ())
    assert site.contents("file") == b"12345"


@ABOUT_STAGING
async def test_a_forgotten_receipt_is_removed(site, transport):
    first, second = (as_step(*site.change("mkdir", name, mode=0o755)) for name in "ab")
    await transport.apply([first], trio.current_time() + 20, ())
    await transport.apply([second], trio.current_time() + 20, [first.change.id])
    assert os.listdir(site.staging.with_name(os.path.basename(transport.profile.staging).decode())) == [
        second.change.id
    ]


@ABOUT_STAGING
async def test_an_owner_that_returns_finds_its_receipts(place):
    owner = new_change_id()
    with trio.CancelScope() as crash:
        async with place.visit(owner=owner) as site:
            step = site.change("mkdir", "directory", mode=0o755)
            first = await site.apply(step)
            crash.cancel()
            await trio.sleep_forever()
    (site.staging / "left.0").touch()
    async with place.visit(owner=owner) as site:
        assert os.listdir(site.staging) == [step[0].id]
        assert await site.apply(step) == first
    assert not site.staging.exists()


@pytest.mark.remotes("python")
@pytest.mark.parametrize("direct_first", [False, True])
@ABOUT_STAGING
async def test_what_one_remote_did_the_other_does_not_repeat(place, direct_first):
    owner = new_change_id()
    async with (
        place.visit(owner=owner, force_direct=direct_first) as first,
        place.visit(owner=owner, force_direct=not direct_first) as second,
    ):
        for step, conflict in (
            (first.writing("log", b"once", append=True), False),
            (first.writing("log", b"ours", create=True, conflict_name=b"copy"), True),
        ):
            outcomes = [await site.apply(step) for site in (first, second)]
            assert [(outcome.error, outcome.conflict) for outcome in outcomes] == [(0, conflict)] * 2
        assert (first.contents("log"), first.contents("copy")) == (b"once", b"ours")


@ABOUT_STAGING
async def test_staging_is_private_and_gone_afterwards(place):
    async with place.visit(owner="someone") as site:
        assert site.remote.profile.staging == b"/tmp/sandboxmount-%d/someone" % os.getuid()
        assert {level.stat().st_mode & 0o7777 for level in (site.staging, site.staging.parent)} == {0o700}
    assert not site.staging.exists()


@ABOUT_STAGING
async def test_staging_that_vanishes_is_made_again(site):
    site.staging.rmdir()
    assert (await site.write("file", b"x" * 600_000, create=True)).error == 0
    assert site.staging.stat().st_mode & 0o7777 == 0o700
    assert site.contents("file") == b"x" * 600_000


@ABOUT_STAGING
async def test_other_owners_leftovers_are_swept_by_age(place, site):
    other, abandoned = (site.staging.with_name(new_change_id()) for _ in range(2))
    other.mkdir()
    abandoned.mkdir()
    aged(abandoned, 2)
    for name, days in {"new.0": 0.9, "old.0": 1.1, "a" * 20: 29, "b" * 20: 31}.items():
        (other / name).touch()
        aged(other / name, days)
    async with place.visit():
        assert sorted(os.listdir(other)) == ["a" * 20, "new.0"]
        assert not abandoned.exists()


@pytest.mark.remotes("python-local", "direct-local")
@ABOUT_STAGING
async def test_staging_prefers_tmpdir(site):
    assert site.staging.parent.parent == site.box.tmp


@pytest.mark.parametrize("are_independent", [False, True])
async def test_a_batch_goes_on_after_an_error_only_if_its_changes_are_independent(site, are_independent):
    changes = [site.change("mkdir", "missing/d"), site.change("mkdir", "d")]
    outcomes = await site.remote.apply(changes, are_independent=are_independent)
    goes_on = are_independent and site.remote.profile.batch_size > 1
    assert [outcome.error for outcome in outcomes] == [errno.ENOENT, 0][: 1 + goes_on]


@pytest.mark.remotes("bare")
@pytest.mark.real_only("the sandbox in memory has a shell")
@pytest.mark.parametrize(
    ("found", "error", "result"),
    [(b"old mitheirs ", errno.ESTALE, b"old mitheirs "), (b"old theirs ", 0, b"old theirs mine ")],
    ids=["cut short", "never landed"],
)
async def test_with_no_shell_an_append_that_may_have_partly_landed_is_not_repeated(
    found, error, result, site, monkeypatch
):
    upload = direct.files.Files.upload

    async def lose_the_reply(*_):
        monkeypatch.setattr(direct.files.Files, "upload", upload)
        (site.files / "log").write_bytes(found)
        raise BadReply("the link was cut")

    site.put("log", b"old ")
    monkeypatch.setattr(direct.files.Files, "upload", lose_the_reply)
    outcome = await site.write("log", {4: b"mine "}, append=True, size=9)
    assert (outcome.error, site.contents("log")) == (error, result)
