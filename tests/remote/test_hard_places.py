"""The contract where things are in the way: permissions, full disks, and a sandbox that talks nonsense."""

import errno
import json
import os
import pwd
import time

import pytest

from tests.harness.errnos import raises_errno
from tests.harness.marks import as_root

AS_NOBODY = pytest.mark.remotes("python-daytona", "coreutils-modal", "busybox-daytona", options=["--user=nobody"])
NOBODY = pwd.getpwnam("nobody")


@as_root
@AS_NOBODY
async def test_an_ordinary_user_meets_the_sandboxs_permissions(site):
    site.put("closed/secret", b"secret", 0o600)
    site.put("shared", b"", 0o666)
    assert (site.remote.profile.user.uid, site.remote.profile.user.gid) == (NOBODY.pw_uid, NOBODY.pw_gid)
    for offset in (0, 1):
        with raises_errno(errno.EACCES):
            await site.read("closed/secret", offset)
    for step, code in (
        (site.writing("closed/secret", b"x"), errno.EACCES),
        (site.writing("closed/secret", b"x", append=True), errno.EACCES),
        (site.writing("closed/new", b"x", create=True), errno.EACCES),
        (site.change("unlink", "closed/secret"), errno.EACCES),
        (site.change("rename", "closed/secret", "taken"), errno.EACCES),
        (site.change("setattr", "shared", mode=0o600), errno.EPERM),
        (site.change("setattr", "shared", atime_ns=1, mtime_ns=1), errno.EPERM),
    ):
        assert (await site.apply(step)).error == code, step[0]
    assert (site.contents("closed/secret"), site.names()) == (b"secret", ["closed", "shared"])

    now = time.time_ns()
    assert (await site.do("setattr", "shared", mtime_ns=1, is_dated_on_arrival=True)).stat.mtime_ns > now - 5 * 10**9
    assert (await site.write("shared", b"saved", mode=0o600, mtime_ns=1)).error == 0
    assert (site.contents("shared"), site.mode("shared")) == (b"saved", 0o666)


@as_root
@AS_NOBODY
async def test_ones_own_read_only_file_is_written_and_stays_read_only(site):
    assert (await site.write("file", b"one", create=True, mode=0o444)).stat.uid == NOBODY.pw_uid
    assert (await site.write("file", {0: b"O"}, size=3)).error == 0
    assert (await site.write("file", b"!", append=True)).stat.mode & 0o777 == 0o444
    assert (site.contents("file"), site.mode("file")) == (b"One!", 0o444)


@as_root
async def test_staging_avoids_what_is_not_ours_and_most_changes_do_without(place, site):
    top, in_memory = site.staging.parent, f"/dev/shm/{site.staging.parent.name}"
    os.chown(top, NOBODY.pw_uid, -1)
    try:
        async with place.visit(owner="second") as second:
            assert second.remote.profile.staging == f"{in_memory}/second".encode()
        await site.shell(f"rmdir {in_memory}; ln -s . {in_memory}")
        async with place.visit() as third:
            assert third.remote.profile.staging is None
            assert any("temporary directory" in limit for limit in third.remote.profile.limits)
            assert (await third.write("small", b"x", create=True)).error == 0
            assert (await third.write("large", b"x" * 600_000, create=True, mode=0o600)).error == 0
            assert (await third.write("small", b"y", append=True)).error == errno.EROFS
    finally:
        os.chown(top, 0, -1)
        await site.shell(f"rm -rf {in_memory}")
    assert (site.contents("small"), site.contents("large"), site.mode("large")) == (b"x", b"x" * 600_000, 0o600)


@as_root
async def test_a_full_disk_refuses_a_write_before_touching_the_file(site):
    async with site.small_disk(site.path("disk"), 64):
        assert (await site.write("disk/file", b"kept", create=True)).error == 0
        for name, fields in (("file", {}), ("file", {"append": True}), ("new", {"create": True})):
            assert (await site.write(f"disk/{name}", bytes(100_000), **fields)).error == errno.ENOSPC
        assert await site.shell("ls disk; cat disk/file") == b"file\nkept"


@as_root
async def test_without_room_for_a_receipt_all_but_appends_go_ahead(site):
    async with site.small_disk(site.remote.profile.staging, 4):
        await site.sandbox.filesystem.write_file(os.fsdecode(site.remote.profile.staging) + "/filler", bytes(4096))
        assert (await site.write("file", b"x", create=True)).error == 0
        assert (await site.write("file", b"y", append=True)).error == errno.ENOSPC
        assert (await site.do("rename", "file", "moved")).error == 0
    assert site.contents("moved") == b"x"


@pytest.mark.remotes("coreutils-daytona", "busybox-modal")
async def test_a_hostile_listing_is_skipped_or_an_errno(site):
    route, fields = {
        "daytona": ("GET /files", {"isDir": False, "mode": "-rw-r--r--", "modifiedAt": "2024-01-01T00:00:00Z"}),
        "modal": ("ListFiles", {"type": "file"}),
    }[site.box.provider]
    good = {"name": "good", "path": "/x", "size": 1, "permissions": "0644", "owner": "0", "group": "0", "modTime": ""}

    def forge(change):
        text = json.dumps([good | fields, good | fields | {"name": "bad"} | change])
        site.box.control(heal=True, forge={"route": route, "text": text, "count": 3})

    forge({"name": "n" * 256})
    assert list(await site.listing()) == [b"good"]
    forge({"owner": "9" * 30})
    assert (await site.listing())[b"bad"].is_plausible
    for change in ({"name": "../up"}, {"name": "nul\0"}, {"size": 2**70}):
        forge(change)
        with raises_errno(errno.EIO):
            await site.listing()
    assert await site.listing() == {}


@pytest.mark.remotes("coreutils-modal")
async def test_a_forged_verdict_is_an_errno(site):
    site.put("file", b"data")
    known = await site.stat("file")
    absurd = f"81a4 {'9' * 19} 0 0 0 000000000"
    for text, call in (
        (f"more than asked\nok {'81a4 4 0 0 0 000000000,' * 2}"[:-1], lambda: site.remote.read(b"/f", 1, 2, known)),
        ("\nok 0 1 1 1 1 1", lambda: site.remote.usage(b"/")),
        ("\nfailed Transport endpoint is not connected", lambda: site.remote.usage(b"/")),
    ):
        site.box.control(heal=True, forge={"route": "Run", "text": f"{text}\n", "count": 3})
        with raises_errno(errno.EIO):
            await call()
    # A change is retried for longer, since it may have got through.
    site.box.control(heal=True, forge={"route": "Run", "text": f"1.\n\nok 1 0 {absurd},,\n", "count": 3})
    assert (await site.do("mkdir", "directory")).stat == await site.stat("directory")
