"""The staging directory is private, and what a crash leaves in it goes."""

import os
import stat
import time

import pytest

from sandboxmount.remote import MAX_READ
from sandboxmount.remote.batched.script import channel, frames, staging
from tests.harness.marks import as_root

DAY = 24 * 3600
RECEIPT = "0123456789abcdef0123"


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """The user's directory, not yet made. There is one other place to fall back on."""
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "first"))
    monkeypatch.setattr(staging, "_PLACES", (bytes(tmp_path / "second"),))
    return tmp_path / "first" / f"sandboxmount-{os.geteuid()}"


def leave(path, days):
    path.parent.mkdir(0o700, exist_ok=True)
    path.touch()
    os.utime(path, (time.time() - days * DAY,) * 2)


def test_it_is_private(shared):
    shared.mkdir(0o755)
    assert staging.set_up(b"me") == bytes(shared / "me")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (shared, shared / "me")] == [0o700, 0o700]


@pytest.mark.parametrize("trap", ["symlink", "open to all", pytest.param("another's", marks=as_root)])
def test_one_that_others_could_reach_is_not_used(shared, tmp_path, trap):
    if trap == "symlink":
        (tmp_path / "elsewhere").mkdir(0o700)
        shared.symlink_to(tmp_path / "elsewhere")
    elif trap == "open to all":
        shared.mkdir()
        shared.chmod(0o777)
    else:
        shared.mkdir(0o700)
        os.chown(shared, 65534, 65534)
    assert staging.set_up(b"me") == bytes(tmp_path / "second" / shared.name / "me")
    assert not os.listdir(shared)


@pytest.mark.parametrize(("mode", "expected"), [(0o700, ({"call": "stat"}, b"")), (0o777, None)])
def test_a_request_is_taken_only_from_a_private_one(shared, mode, expected):
    staging.set_up(b"me")
    (shared / "me" / "request").write_bytes(frames.encode({"call": "stat"}))
    (shared / "me").chmod(mode)
    assert channel.staged_request({"staging": str(shared / "me"), "name": "request"}) == expected


def test_what_others_left_goes_by_age(shared):
    shared.mkdir(0o700)
    for name, days in (("new.0", 0.9), ("old.0", 1.1), (RECEIPT, 29), (RECEIPT[::-1], 31)):
        leave(shared / "other" / name, days)
    leave(shared / "gone" / "old.0", 2)
    os.utime(shared / "gone", (0, 0))
    staging.set_up(b"me")
    assert sorted(os.listdir(shared)) == ["me", "other"]
    assert sorted(os.listdir(shared / "other")) == [RECEIPT, "new.0"]


@pytest.mark.remotes("python-daytona")
async def test_a_mount_that_returns_after_a_crash_sweeps_up(place):
    with pytest.raises(InterruptedError):
        async with place.visit(owner="crashes") as site:
            append = site.writing("log", b"once", append=True)
            await site.apply(append)
            site.put("large", os.urandom(MAX_READ))
            await site.read("large", length=MAX_READ)
            [reply] = site.staging.glob("reply.*")
            assert stat.S_IMODE(reply.stat().st_mode) == 0o600
            (site.staging / "part.0").touch()
            raise InterruptedError
    async with place.visit(owner="crashes") as site:
        assert os.listdir(site.staging) == [append[0].id]
        await site.apply((append[0], site.writing("log", b"once")[1]))
        assert site.contents("log") == b"once"
    assert os.listdir(site.staging) == [append[0].id]  # The crashed mount's request might still arrive.
