"""The contract: writes."""

import errno
import hashlib
import os
import random

import pytest

from sandboxmount.remote import Outcome
from sandboxmount.remote.stager import PART_SIZE
from tests.remote.site import LONG_AGO_NS, MADE_UP

pytestmark = pytest.mark.contract

EVERY_KIND = pytest.mark.remotes("python", "coreutils", "busybox", "bare")


async def test_a_new_file_has_the_attributes_asked_for(site):
    outcome = await site.write("new", b"\0\xff\n", create=True, base=MADE_UP, mode=0o777, mtime_ns=LONG_AGO_NS)
    assert (site.contents("new"), site.mode("new")) == (b"\0\xff\n", 0o777)
    assert (outcome.error, outcome.applied_on_base, outcome.conflict) == (0, True, False)
    assert outcome.stat == await site.stat("new")
    assert outcome.stat.mtime_ns == LONG_AGO_NS
    assert outcome.directories == ((site.path(), await site.stat("")),)
    assert (await site.write("empty", b"", create=True, mode=0o400)).stat.size == 0
    assert site.mode("empty") == 0o400


@EVERY_KIND
async def test_a_write_is_in_place_and_never_conflicts_with_the_one_before(site):
    file = site.put("file", b"a long first version", 0o751)
    (site.files / "twin").hardlink_to(file)
    base = await site.version("file")
    for data in (b"second", b"SECOND", b""):
        outcome = await site.write("file", data, base=base, base_is_required=True, conflict_name=b"copy")
        assert (outcome.error, outcome.applied_on_base, outcome.conflict) == (0, True, False)
        assert site.contents("twin") == data
        base = outcome.stat.version
    assert base == await site.version("file")
    assert (site.mode("file"), site.names()) == (0o751, ["file", "twin"])


@EVERY_KIND
async def test_a_patch_cuts_places_and_sets_the_size(site):
    site.put("file", b"0123456789")
    for patch, fields, expected in (
        ({1: b"a", 4: b"bc"}, {"size": 10}, b"0a23bc6789"),
        ({6: b"x"}, {"keep": 3, "size": 9}, b"0a2\0\0\0x\0\0"),
        ({}, {"keep": 2, "size": 2}, b"0a"),
        ({3: b"y"}, {"keep": 0, "size": 5}, b"\0\0\0y\0"),
    ):
        outcome = await site.write("file", patch, base=await site.version("file"), base_is_required=True, **fields)
        assert (outcome.error, outcome.applied_on_base, site.contents("file")) == (0, True, expected)


@EVERY_KIND
async def test_large_writes_and_patches_arrive_and_leave_no_parts(site):
    draw = random.Random(2)
    data = bytearray(draw.randbytes(PART_SIZE + 12345))
    created = await site.write("file", bytes(data), create=True)
    assert site.contents("file") == data
    patch = {5: draw.randbytes((1 << 20) + 7), 3 << 20: draw.randbytes(1 << 20), len(data) - 1: b"!"}
    for offset, piece in patch.items():
        data[offset : offset + len(piece)] = piece
    assert (
        await site.write("file", patch, size=len(data), base=created.stat.version, base_is_required=True)
    ).applied_on_base
    assert (await site.write("file", b"more" * 200_000, append=True)).error == 0
    assert site.contents("file") == data + b"more" * 200_000
    assert not site.staged_parts()


@pytest.mark.remotes("python", "busybox-modal")
async def test_a_patch_may_have_more_pieces_than_fit_in_a_command(site):
    site.put("file", bytes(7_000_000))
    patch = dict.fromkeys(range(0, 7000000, 11000), b"x" * 10)
    assert (await site.write("file", patch, size=7_000_000)).error == 0
    assert site.contents("file") == ((b"x" * 10 + bytes(10_990)) * len(patch))[:7_000_000]
    assert not site.staged_parts()


@EVERY_KIND
async def test_creating_a_file_that_exists(site):
    site.put("file", b"theirs")
    assert (await site.write("file", b"ours", create=True, exclusive=True)).error == errno.EEXIST
    assert (await site.write("file", b"ours", create=True)).error == errno.EEXIST
    untouched = await site.write("file", b"", create=True, conflict_name=b"copy")
    assert (untouched.error, untouched.applied_on_base, untouched.stat.size, site.names()) == (0, False, 6, ["file"])
    assert (await site.write("file", b"ours", create=True, exclusive=True, conflict_name=b"copy")).conflict
    assert (await site.write("file", b"+", create=True, append=True, conflict_name=b"other")).error == 0
    assert (site.contents("file"), site.contents("copy"), site.names()) == (b"theirs+", b"ours", ["copy", "file"])


@EVERY_KIND
async def test_an_append_goes_to_the_sandboxs_own_end(site):
    site.put("log", b"one ")
    base = await site.version("log")
    first = await site.write("log", {4: b"two "}, append=True, size=8, base=base, base_is_required=True)
    (site.files / "log").write_bytes(site.contents("log") + b"theirs ")
    second = await site.write(
        "log", {8: b"three"}, append=True, size=13, base=first.stat.version, base_is_required=True
    )
    assert site.contents("log") == b"one two theirs three"
    assert (first.applied_on_base, second.applied_on_base, second.conflict, second.stat.size) == (
        True,
        False,
        False,
        20,
    )
    assert (await site.write("missing", {9: b"end"}, append=True, size=12, base=base, base_is_required=True)).error == 0
    assert site.contents("missing") == b"end"


@EVERY_KIND
async def test_a_missing_file_is_made_by_a_whole_write_only(site):
    file = site.put("file", b"old")
    against = {"base": await site.version("file"), "base_is_required": True, "conflict_name": b"copy"}
    file.unlink()
    assert (await site.write("file", {1: b"x"}, size=3, **against)).error == errno.ESTALE
    assert (await site.write("nowhere/file", b"x", create=True)).error == errno.ENOENT
    assert site.names() == []
    assert (await site.write("file", b"new", **against)).applied_on_base
    assert site.contents("file") == b"new"


@EVERY_KIND
async def test_a_write_against_an_old_version_goes_beside_the_file(site):
    file = site.put("file", b"base")
    against = {"base": await site.version("file"), "base_is_required": True}
    file.write_bytes(b"THEM")
    whole = await site.write("file", b"ours!", conflict_name=b"whole", **against)
    assert whole.conflict
    assert whole.stat == await site.stat("whole")
    patched = await site.write("file", {0: b"u"}, size=4, conflict_name=b"patched", **against)
    assert (patched.conflict, patched.applied_on_base) == (True, False)
    assert (await site.write("file", b"lost", **against)).error == errno.ESTALE
    assert (await site.write("file", b"lost", conflict_name=b"whole", **against)).error == errno.EEXIST
    assert [site.contents(name) for name in ("file", "whole", "patched")] == [b"THEM", b"ours!", b"uHEM"]


@EVERY_KIND
async def test_a_made_up_base_matches_no_file(site):
    site.put("file")
    base = (await site.version("file"))._replace(inode=-1)
    assert (await site.write("file", b"ours", base=base, base_is_required=True, conflict_name=b"copy")).conflict
    assert site.contents("file") == b""


async def test_a_ctime_alone_is_no_conflict_when_unknown_or_the_file_has_other_links(site):
    file = site.put("file", b"base")
    base = await site.version("file")
    file.chmod(0o600)
    outcome = await site.write("file", b"first", base=base._replace(ctime_ns=0), base_is_required=True)
    assert (outcome.error, outcome.applied_on_base) == (0, True)
    (site.files / "twin").hardlink_to(file)
    outcome = await site.write("file", b"second", base=outcome.stat.version, base_is_required=True)
    assert (outcome.error, outcome.applied_on_base) == (0, True)


@EVERY_KIND
async def test_a_write_never_follows_a_final_symlink(site):
    site.put("target", b"safe")
    (site.files / "link").symlink_to("target")
    (site.files / "dangling").symlink_to("nowhere")
    for name, fields in (("link", {}), ("link", {"append": True}), ("dangling", {})):
        assert (await site.write(name, b"x", **fields)).error == errno.ELOOP
    assert (await site.write("dangling", b"x", create=True, conflict_name=b"copy")).conflict
    assert (site.contents("target"), site.names()) == (b"safe", ["copy", "dangling", "link", "target"])


@EVERY_KIND
async def test_a_local_copy_that_is_cut_short_changes_nothing(site, remote_kind):
    site.put("file", b"kept")
    for length in (10, 1 << 20):
        change, spool = site.writing("file", b"x" * length)
        os.truncate(spool, length - 1)
        # A bare image keeps no receipts, so it does not tell our own errors from the sandbox's.
        assert await site.apply((change, spool)) == Outcome(errno.EIO, reached_sandbox=remote_kind.startswith("bare"))
    assert site.contents("file") == b"kept"


@pytest.mark.remotes("python", "coreutils", "busybox")
@pytest.mark.parametrize("op", ["write", "append", "setattr"])
async def test_a_change_can_be_dated_by_the_sandbox(site, op):
    site.put("file", b"old")
    before = (await site.write("before", b"x", create=True)).stat.mtime_ns
    dating = {"mtime_ns": 1, "is_dated_on_arrival": True}
    change = (
        site.do(op, "file", **dating)
        if op == "setattr"
        else site.write("file", b"new", append=op == "append", **dating)
    )
    assert (await change).stat.mtime_ns >= before - 10**9


@pytest.mark.parametrize("op", ["write", "unlink", "rename"])
async def test_a_digest_tells_a_restored_file_from_a_rewritten_one(site, op):
    async def destroy_after(change_it):
        site.put("file", b"base")
        site.put("new", b"ours")
        version = await site.version("file")
        change_it()
        checked = {"base_is_required": True, "digest": hashlib.md5(b"base").hexdigest()}
        if op == "rename":
            return await site.do(op, "new", "file", replaces=version, **checked)
        if op == "unlink":
            return await site.do(op, "file", base=version, **checked)
        return await site.write("file", b"ours", base=version, **checked)

    assert (await destroy_after(lambda: site.put("restored", b"base").rename(site.files / "file"))).error == 0
    assert (await destroy_after(lambda: site.put("file", b"THEM"))).error == errno.ESTALE
    assert site.contents("file") == b"THEM"


@pytest.mark.remotes("bare")
async def test_with_no_shell_a_digest_tells_a_rewrite_that_kept_size_and_mtime(site):
    checked = {"base_is_required": True, "digest": hashlib.md5(b"base").hexdigest()}
    for found, error in ((b"THEM", errno.ESTALE), (b"base", 0)):
        site.put("file", found)
        assert (await site.write("file", b"ours", base=await site.version("file"), **checked)).error == error
