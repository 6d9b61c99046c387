"""The contract: what a remote says about files."""

import errno
import hashlib
import os
import random
import stat
from pathlib import Path

import pytest
import trio

from sandboxmount.remote import MAX_READ
from tests.harness.errnos import raises_errno
from tests.remote.site import LONG_AGO_NS

pytestmark = pytest.mark.contract

EVERY_KIND = pytest.mark.remotes("python", "coreutils", "busybox", "bare")


@EVERY_KIND
async def test_stats_and_listings_agree_with_the_sandbox(site):
    site.put("directory/file", b"12345", 0o640)
    (site.files / "directory/dangling").symlink_to("nowhere")
    (site.files / "directory/.hidden").mkdir(0o700)
    listing = await site.listing("directory")
    assert {name: found.mode for name, found in listing.items()} == {
        b"file": stat.S_IFREG | 0o640,
        b"dangling": stat.S_IFLNK | 0o777,
        b".hidden": stat.S_IFDIR | 0o700,
    }
    found = await site.stat("directory/file")
    assert found == listing[b"file"]
    assert (found.size, found.mtime_ns, found.uid, found.gid) == (5, LONG_AGO_NS, os.getuid(), os.getgid())
    assert site.remote.profile.user.uid == os.getuid()


@EVERY_KIND
async def test_errors_are_the_filesystems(site):
    site.put("file", b"x")
    known = await site.stat("file")
    for call, code in (
        (lambda: site.stat("missing"), errno.ENOENT),
        (lambda: site.stat("file/below"), errno.ENOTDIR),
        (lambda: site.listing("missing"), errno.ENOENT),
        (lambda: site.listing("file"), errno.ENOTDIR),
        (lambda: site.remote.read(site.path("missing"), 0, 10, known), errno.ENOENT),
        (lambda: site.remote.read(site.path("missing"), 1, 10, known), errno.ENOENT),
        (lambda: site.remote.read(site.path(), 0, 10, known), errno.EISDIR),
    ):
        with raises_errno(code):
            await call()


@pytest.mark.remotes("python", "coreutils-daytona", "busybox-daytona", "busybox-modal")
async def test_a_symlink_comes_with_its_exact_target(site):
    for number, target in enumerate((b"-n", b"ends in newlines\n\n", b"\xff\xfe")):
        (site.files / str(number)).symlink_to(target)
        assert (await site.stat(str(number))).target == target


@EVERY_KIND
async def test_any_range_can_be_read(site):
    data = random.Random(1).randbytes(MAX_READ + 1000)
    site.put("large", data)
    site.put("small", b"\0\xff\nok\n")
    site.put("empty")
    found = await site.stat("large")
    for offset, length in ((7, MAX_READ), (0, 1), (MAX_READ + 900, 4096), (len(data) + 1, 10)):
        chunk = await site.remote.read(site.path("large"), offset, length, found)
        assert chunk.data == data[offset : offset + length]
        assert chunk.stat.version == found.version
    assert (await site.read("small")).data == b"\0\xff\nok\n"
    assert (await site.read("small", 1)).data == b"\xff\nok\n"
    assert (await site.read("empty")).data == b""


@EVERY_KIND
async def test_a_read_tells_of_a_file_that_has_changed(site):
    site.put("file", b"before")
    known = await site.stat("file")
    for data in (b"much longer than before", b"cut"):
        site.put("file", data)
        chunk = await site.remote.read(site.path("file"), 0, 100, known)
        assert (chunk.data, chunk.stat.size) == (data, len(data))


async def test_only_regular_files_are_read(site):
    site.mkfifo("fifo")
    (site.files / "link").symlink_to(site.put("file", b"four").name)
    for name, code in (("fifo", errno.EINVAL), ("link", errno.ELOOP)):
        with raises_errno(code):
            await site.read(name)


async def test_the_end_of_a_file_is_read_only_if_its_start_has_the_hash(site):
    start = b"0123456789" * 30_000
    (site.files / "log").write_bytes(start + b"end")
    path, digest = site.path("log"), hashlib.sha256(start).hexdigest()
    chunk = await site.remote.read_after(path, len(start), digest)
    assert (chunk and (chunk.stat.size, chunk.data)) == ((300_003, b"end") if site.is_batched else None)
    for other in (start[:-1], start[:1000] + b"x" + start[1001:] + b"end"):
        (site.files / "log").write_bytes(other)
        assert await site.remote.read_after(path, len(start), digest) is None


async def test_a_pseudo_file_is_read_whatever_its_size_says(site):
    found = await site.remote.stat(b"/proc/version")
    chunk = await site.remote.read(b"/proc/version", 0, 4096, found)
    assert found.size == 0
    assert chunk.data == Path("/proc/version").read_bytes()


@EVERY_KIND
async def test_a_scan_gives_whole_listings_with_parents_first(site):
    for name in ("a/deep/file", "b/one", "b/two"):
        site.put(name)
    found = {}
    wanted = [site.path(), site.path("missing"), site.path("b"), b"/proc"]
    await site.remote.scan(wanted, 100, True, found.__setitem__)
    assert next(iter(found)) == site.path()
    assert site.path("b") in found
    for path, entries in found.items():
        assert sorted(map(os.fsdecode, entries)) == site.names(os.path.relpath(path, site.path()).decode())
    found.clear()
    await site.remote.scan(wanted, 0, True, found.__setitem__)
    assert list(found) == [site.path()]


@pytest.mark.remotes("python")
async def test_directories_that_do_not_fit_use_up_a_scans_budget(site):
    for number in range(10 * 6):
        site.put(f"large{number % 10}/{number}")
    site.put("small/file")
    large = [site.path(f"large{number}") for number in range(10)]
    for skipped, is_reached in ((large[:1], True), (large, False)):
        found = {}
        await site.remote.scan([site.path(), *skipped, site.path("small")], 11 + 5, False, found.__setitem__)
        assert (site.path("small") in found) == is_reached


@EVERY_KIND
async def test_a_scan_lists_a_skipped_name_but_does_not_descend_into_it(site):
    for name in ("a/modulés/deep/file", "a/src/file"):
        site.put(name)
    found, skipped = {}, "modulés".encode()
    await site.remote.scan([site.path("a")], 100, True, found.__setitem__, {skipped})
    assert found[site.path("a")][skipped].is_directory
    assert found.keys() == {site.path("a"), *[site.path("a/src")] * site.remote.profile.abilities.packs_reads}


@EVERY_KIND
async def test_a_pack_keeps_order_and_leaves_out_what_it_cannot_bring(site):
    for name in "cabde":
        site.put(name, name.encode() * 3)
    listing = await site.listing()
    (site.files / "b").unlink()
    site.put("d", bytes(1 << 20))
    packed = []
    wanted = [(site.path(name), listing[name.encode()]) for name in "cabde"]
    await site.remote.pack(wanted, lambda path, chunk: packed.append((path, chunk.data, chunk.stat.version)))
    assert packed == [(site.path(name), name.encode() * 3, listing[name.encode()].version) for name in "cae"]


async def test_usage_and_the_count_of_directories(site):
    usage = await site.remote.usage(site.path())
    assert usage.block_size * usage.blocks == site.disk_size()
    site.put("a/new\nline/file")
    (site.files / "link").symlink_to("a")
    assert await site.remote.count_directories(site.path(), 100) == 3
    assert await site.remote.count_directories(site.path(), 2) == 2


@pytest.mark.remotes("python", "coreutils", "busybox", "bare-modal", "direct-local")
async def test_the_root_is_resolved_or_refused(place):
    (place.files / "real").mkdir()
    (place.files / "link").symlink_to("real")
    (place.files / "file").touch()
    async with place.visit(place.files / "link") as site:
        assert site.path().endswith(b"/real")
    for name, code in (("missing", errno.ENOENT), ("file", errno.ENOTDIR)):
        with raises_errno(code):
            async with place.visit(place.files / name):
                pass


@pytest.mark.remotes("python")
@pytest.mark.real_only("it is about the sandbox's kernel")
async def test_bytes_are_settled_only_while_no_program_can_write_them(site):
    async def verdicts():
        await trio.sleep(0.05)  # Past the tick of the last change.
        packed = []
        await site.remote.pack([(site.path("file"), await site.stat("file"))], lambda _, chunk: packed.append(chunk))
        return {chunk.is_settled for chunk in (await site.read("file"), *packed)}

    site.put("file", b"bytes")
    assert await verdicts() == {True}
    with (site.files / "file").open("r+b"):
        assert await verdicts() == {False}
    assert await verdicts() == {True}


async def test_a_files_identity_outlasts_a_rewrite_and_not_a_replacement(site):
    site.put("file", b"one")
    identity = await site.remote.identify(site.path("file"))
    site.put("file", b"two")
    assert await site.remote.identify(site.path("file")) == identity
    site.put("next", b"two").rename(site.files / "file")
    assert await site.remote.identify(site.path("file")) != identity
