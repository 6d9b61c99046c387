"""The contract: every change but a write."""

import errno
import os
import stat
import struct
from dataclasses import replace

import pytest

from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE, Save
from tests.remote.site import LONG_AGO_NS, MADE_UP

pytestmark = pytest.mark.contract

EVERY_KIND = pytest.mark.remotes("python", "coreutils", "busybox", "bare")
ODD_NAMES = ("-rf", "new\nline\n", "'\"\\ $(touch x) `touch x`;", "*?[a-z]", " é=%2F+#: File exists", "n" * 255)


async def test_new_names_have_their_mode_with_no_umask(site):
    for op, mode, kind in (("mkdir", 0o1777, stat.S_IFDIR), ("mknod", stat.S_IFIFO | 0o666, stat.S_IFIFO)):
        if op == "mknod" and not site.is_batched:
            continue
        outcome = await site.do(op, op, mode=mode)
        assert (site.files / op).lstat().st_mode == outcome.stat.mode == kind | mode
        assert outcome.applied_on_base
        assert outcome.directories == ((site.path(), await site.stat("")),)
        assert (await site.do(op, op, mode=mode)).error == errno.EEXIST
    assert (await site.do("symlink", "link", target=b"mkdir")).stat.target == b"mkdir"
    assert (await site.do("symlink", "link", target=b"other")).error == errno.EEXIST
    assert site.names("link") == []


@pytest.mark.remotes("python", "coreutils", "busybox", "bare-modal")
async def test_making_and_removing_are_strict(site):
    site.put("full/file")
    (site.files / "link").symlink_to("full")
    for op, name, code in (
        ("mkdir", "full", errno.EEXIST),
        ("mkdir", "no/parent", errno.ENOENT),
        ("rmdir", "full", errno.ENOTEMPTY),
        ("rmdir", "link", errno.ENOTDIR),
        ("unlink", "full", errno.EISDIR),
        ("unlink", "missing", errno.ENOENT),
    ):
        assert (await site.do(op, name)).error == code, (op, name)
    for op, name in (("unlink", "link"), ("unlink", "full/file"), ("rmdir", "full")):
        outcome = await site.do(op, name)
        assert (outcome.error, outcome.stat) == (0, None)
    assert site.names() == []


async def test_rename_replaces_as_the_system_call_does(site):
    inode = site.put("from/file", b"moved").stat().st_ino
    site.put("to/file", b"replaced")
    (site.files / "empty").mkdir()
    (site.files / "link").symlink_to("from")
    (site.files / "dangling").symlink_to("nowhere")
    outcome = await site.do("rename", "from/file", "to/file")
    assert outcome.stat == await site.stat("to/file")
    assert dict(outcome.directories) == {site.path(name): await site.stat(name) for name in ("from", "to")}
    assert (await site.do("rename", "to", "empty")).stat.is_directory
    assert (await site.do("rename", "empty/file", "link")).stat.is_file
    assert (await site.do("rename", "dangling", "moved")).stat.target == b"nowhere"
    assert (site.names(), (site.files / "link").lstat().st_ino) == (["empty", "from", "link", "moved"], inode)


async def test_rename_refuses_as_the_system_call_does(site):
    for name in ("file", "one/file", "two/file"):
        site.put(name, name.encode())
    for source, destination, code in (
        ("missing", "new", errno.ENOENT),
        ("file", "no/parent", errno.ENOENT),
        ("file", "one", errno.EISDIR),
        ("one", "file", errno.ENOTDIR),
        ("one", "two", errno.ENOTEMPTY),
        ("one", "one/below", errno.EINVAL),
    ):
        assert (await site.do("rename", source, destination)).error == code, (source, destination)
    change, _ = site.change("rename", "file", "elsewhere")
    assert (await site.apply((replace(change, destination=b"/dev/shm/file"), None))).error == errno.EXDEV
    assert [site.contents(name) for name in ("file", "one/file", "two/file")] == [b"file", b"one/file", b"two/file"]


async def test_renames_flags(site):
    site.put("a", b"a")
    site.put("b", b"b")
    assert (await site.do("rename", "a", "b", flags=RENAME_NOREPLACE)).error == errno.EEXIST
    assert (await site.do("rename", "a", "c", flags=RENAME_NOREPLACE)).error == 0
    exchanged = await site.do("rename", "b", "c", flags=RENAME_EXCHANGE)
    expected = (0, b"a", b"b") if site.is_batched else (errno.EINVAL, b"b", b"a")
    assert (exchanged.error, site.contents("b"), site.contents("c")) == expected


async def test_a_hard_link_is_to_the_name_itself(site):
    file = site.put("file", b"x")
    (site.files / "link").symlink_to("file")
    assert (await site.do("link", "file", "twin")).stat == await site.stat("twin")
    assert (await site.do("link", "link", "link twin")).stat.target == b"file"
    assert (await site.do("link", "file", "link")).error == errno.EEXIST
    assert (await site.do("rename", "file", "twin")).error == 0
    assert file.stat().st_nlink == 2


async def test_setattr_sets_only_what_is_given_and_follows_no_symlink(site):
    file = site.put("file", b"x")
    (site.files / "link").symlink_to("file")
    outcome = await site.do("setattr", "file", mode=0o4711, mtime_ns=7 * 10**9, base=await site.version("file"))
    assert (outcome.applied_on_base, outcome.stat.version) == (True, await site.version("file"))
    assert (await site.do("setattr", "link", mode=0o600)).error == errno.ENOTSUP
    assert (await site.do("setattr", "link", mtime_ns=9 * 10**9, gid=os.getgid())).stat.mtime_ns == 9 * 10**9
    assert (site.mode("file"), file.stat().st_atime_ns, file.stat().st_mtime) == (0o4711, LONG_AGO_NS, 7)
    assert (await site.do("setattr", "missing", mtime_ns=0)).error == errno.ENOENT
    site.files.chmod(0o2755)
    assert (await site.do("setattr", "", mode=0o755)).stat.mode == stat.S_IFDIR | 0o755


@EVERY_KIND
async def test_a_checked_removal_spares_a_newer_file(site):
    file = site.put("file", b"old")
    base = await site.version("file")
    file.write_bytes(b"new")
    assert (await site.do("unlink", "file", base=base, base_is_required=True)).error == errno.ESTALE
    assert (await site.do("unlink", "file", base=await site.version("file"), base_is_required=True)).applied_on_base
    assert (await site.do("unlink", "file", base=base, base_is_required=True)).error == 0
    (site.files / "directory").mkdir()
    existing = await site.do("mkdir", "directory", mode=0o755, base=MADE_UP, base_is_required=True)
    assert (existing.error, existing.applied_on_base, site.names()) == (0, False, ["directory"])


async def test_a_checked_rename_needs_both_files_as_they_were(site):
    site.put("source", b"source")
    site.put("destination", b"destination")
    base, replaces = await site.version("source"), await site.version("destination")
    for versions in (
        {"base": base._replace(size=1), "replaces": replaces},
        {"base": base, "replaces": replaces._replace(mtime_ns=0)},
        {"base": base},
    ):
        assert (
            await site.do("rename", "source", "destination", base_is_required=True, **versions)
        ).error == errno.ESTALE
    assert (
        await site.do("link", "source", "twin", base_is_required=True, base=base._replace(size=1))
    ).error == errno.ESTALE
    versions = {"base": base._replace(ctime_ns=0), "replaces": replaces._replace(ctime_ns=0)}
    moved = await site.do("rename", "source", "destination", base_is_required=True, **versions)
    assert moved.applied_on_base
    assert (
        await site.do("rename", "destination", "free", base_is_required=True, base=moved.stat.version, replaces=base)
    ).applied_on_base
    assert (site.names(), site.contents("free")) == (["free"], b"source")


async def test_contents_are_no_precondition_for_a_directory_or_a_setattr(site):
    file = site.put("directory/file")
    directory, base = await site.version("directory"), await site.version("directory/file")
    file.write_bytes(b"grown")
    changed = await site.do("setattr", "directory/file", mode=0o600, base=base, base_is_required=True)
    assert (changed.error, changed.applied_on_base) == (0, False)
    file.unlink()
    site.utime("directory", 10**9)
    assert (
        await site.do("setattr", "directory/file", mode=0o600, base=base, base_is_required=True)
    ).error == errno.ESTALE
    assert (await site.do("rename", "directory", "moved", base=directory, base_is_required=True)).error == 0


@pytest.mark.remotes("python")
async def test_a_replaced_directory_or_file_is_told_by_its_inode(site):
    site.put("directory/file")
    directory, base = await site.version("directory"), await site.version("directory/file")
    (site.files / "directory").rename(site.files / "aside")
    site.put("directory/file", b"another")
    site.utime("directory", LONG_AGO_NS)
    assert (await site.do("setattr", "directory/file", mode=0, base=base, base_is_required=True)).error == errno.ESTALE
    assert (await site.do("rename", "directory", "moved", base=directory, base_is_required=True)).error == errno.ESTALE


@pytest.mark.remotes("python")
async def test_a_batch_carries_each_base_forward(site):
    against = {"base": MADE_UP, "base_is_required": True}
    outcomes = await site.remote.apply(
        [
            site.writing("file", b"one", create=True, **against),
            site.writing("file", {0: b"O"}, size=3, **against),
            site.change("rename", "file", "moved", **against),
        ]
    )
    assert [(outcome.error, outcome.applied_on_base) for outcome in outcomes] == [(0, True)] * 3
    assert site.contents("moved") == b"One"


async def test_a_batch_stops_at_an_error_or_a_conflict(site):
    site.put("file", b"theirs")
    for first in (site.change("rmdir", "missing"), site.writing("file", b"ours", create=True, conflict_name=b"copy")):
        [outcome] = await site.remote.apply([first, site.change("mkdir", "after", mode=0o755)])
        assert outcome.error or outcome.conflict
    assert site.names() == ["copy", "file"]


async def test_names_are_only_ever_data(site):
    site.put("bystander", b"safe")
    for name in ODD_NAMES:
        inner = f"{name}/{name}"
        assert (await site.do("mkdir", name, mode=0o755)).error == 0
        assert (await site.write(inner, b"data", create=True, mode=0o600)).error == 0
        assert list(await site.listing(name)) == [name.encode()]
        assert (await site.read(inner, 1)).data == b"ata"
        assert (await site.do("rename", inner, f"{name}/-")).error == 0
        assert (await site.do("symlink", inner, target=name.encode())).error == 0
        assert str((site.files / inner).readlink()) == name
        assert (await site.do("rmdir", name)).error == errno.ENOTEMPTY
        assert (await site.do("unlink", inner)).error == 0
        assert site.names(name) == ["-"]
    assert site.names() == sorted(["bystander", *ODD_NAMES])
    assert (await site.do("mkdir", "n" * 256, mode=0o755)).error == errno.ENAMETOOLONG


async def test_a_redating_leaves_a_later_edit_alone(site):
    site.put("file", b"ours")
    base = await site.version("file")
    redating = {"base": base, "base_is_required": True, "is_optional": True}
    site.put("file", b"theirs")
    assert (await site.do("setattr", "file", mtime_ns=10**9, **redating)).error == errno.ESTALE
    redating["base"] = await site.version("file")
    assert (await site.do("setattr", "file", mtime_ns=10**9, **redating)).stat.mtime_ns in (10**9, 2 * 10**9)


@pytest.mark.remotes("python", "coreutils")
@pytest.mark.real_only("the sandbox in memory has no ACLs")
async def test_a_save_by_rename_keeps_the_acl_and_another_rename_does_not(site):
    # The owner, our own user by name, the group, the mask and others.
    entries = ((1, 6, -1), (2, 6, os.getuid()), (4, 4, -1), (16, 6, -1), (32, 0, -1))
    acl, key = (
        struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries),
        "system.posix_acl_access",
    )
    file = site.put("file")
    os.setxattr(file, key, acl)
    site.put("new", b"saved", 0o660)
    outcome = await site.do("rename", "new", "file", replaces=await site.version("file"), save=Save(0, b"kept"))
    assert (os.getxattr(file, key), site.contents("file"), outcome.stat) == (acl, b"saved", await site.stat("file"))
    await site.write("file", b"again", base=outcome.stat.version, save=Save(0, b"kept", is_unseen=True))
    assert site.mode("kept") == 0o600, "the ACL's mask was taken for the group's rights"
    (site.files / "kept").unlink()
    site.put("new", b"private", 0o600)
    await site.do("rename", "new", "file", replaces=await site.version("file"), save=Save(0, b"kept"))
    assert (key in os.listxattr(file), site.mode("file")) == (True, 0o600)
    site.put("new")
    await site.do("rename", "new", "file")
    assert (key in os.listxattr(file), site.names()) == (False, ["file"])


@pytest.mark.remotes("python", "coreutils")
@pytest.mark.real_only("the sandbox in memory has no ACLs")
@pytest.mark.parametrize("by_rename", [False, True])
async def test_a_save_takes_the_acl_of_the_file_that_it_moved_aside(by_rename, site):
    entries = ((1, 6, -1), (2, 6, os.getuid()), (4, 0, -1), (16, 6, -1), (32, 0, -1))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    os.setxattr(site.put("file~"), "system.posix_acl_access", acl)
    save = Save(0, b"kept", moved_to=site.path("file~"))
    if by_rename:
        site.put("new", b"saved", 0o660)
        outcome = await site.do("rename", "new", "file", save=save)
    else:
        outcome = await site.write("file", b"saved", create=True, mode=0o660, save=save)
    assert os.getxattr(site.files / "file", "system.posix_acl_access") == acl
    assert (site.contents("file"), outcome.stat) == (b"saved", await site.stat("file"))
