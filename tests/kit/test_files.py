"""The file calls that stay inside the sandbox."""

import errno
import os
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, FileType
from tests.kit.support import exists, fails, shell


async def test_a_write_creates_parents_and_replaces(files, scratch):
    path = f"{scratch}/a/b/file"
    for content in (os.urandom(1 << 20), bytes(range(256)), b""):
        await files.write_file(path, content)
        assert await files.read_file(path) == content


async def test_awkward_names_stay_data(files, scratch):
    names = sorted([" lead", "-rf", "$(touch x)", "a%20b+c", 'it\'s "x"', "line\nbreak", "é😀", "data.json"])
    for name in names:
        await files.write_file(f"{scratch}/{name}", name.encode())
    entries = await files.list_directory(scratch)
    assert [(entry.name, entry.path) for entry in entries] == [(name, f"{scratch}/{name}") for name in names]
    assert [await files.read_file(entry.path) for entry in entries] == [name.encode() for name in names]


async def test_a_read_is_bounded_by_its_limit(files, scratch):
    path = f"{scratch}/file"
    for size in (1, 200_000):
        await files.write_file(path, bytes(size))
        assert await files.read_file(path, limit=size) == bytes(size)
        with fails(ErrorKind.TOO_LARGE, field="limit"):
            await files.read_file(path, limit=size - 1)
    with fails(ErrorKind.NOT_FOUND):
        await files.read_file(f"{scratch}/missing", limit=0)


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_limit_ends_the_transfer_early(box, sandbox, files, scratch, tmp_path):
    await shell(sandbox, scratch, "truncate -s 100M huge")
    before = box.link.bytes_moved()
    with fails(ErrorKind.TOO_LARGE):
        await files.read_file(f"{scratch}/huge", limit=1000, timeout=10)
    with fails(ErrorKind.TOO_LARGE):
        await files.copy_to_local(f"{scratch}/huge", tmp_path / "huge", limit=1000, timeout=10)
    assert box.link.bytes_moved() - before < 100 << 20
    assert not list(tmp_path.iterdir())


async def test_stat_reports_what_the_provider_knows(platform, sandbox, files, scratch):
    script = "printf 12345 >file; chmod 640 file; "
    script += "touch -d @1700000000.25 file || touch -d @1700000000 file; stat -c '%u %g %U %G' file"
    uid, gid, user, group = (await shell(sandbox, scratch, script)).decode().split()
    info = await files.stat(f"{scratch}/file")
    assert (info.name, info.path, info.type, info.size) == ("file", f"{scratch}/file", FileType.FILE, 5)
    assert (info.permissions, info.link_target) == (0o640, None)
    assert (info.owner, info.group) == ((user, group) if platform == "modal" else (uid, gid))
    assert info.modified_at.replace(microsecond=0) == datetime.fromtimestamp(1700000000, UTC)
    assert info.modified_at.microsecond in ((0, 250_000) if platform in ("daytona", "podman") else (250_000,))
    assert await files.list_directory(scratch) == [info]
    assert (await files.stat("/")).name == "/"


@pytest.mark.on("daytona")
async def test_a_fraction_of_a_second_is_kept_when_daytona_reports_it(own_box, provider):
    box = own_box(extra=["--mtime-digits=9"])
    (box.backing / "file").touch()
    os.utime(box.backing / "file", (0, 1700000000.25))
    async with kit.Client(provider) as client:
        info = await (await client.get(box.id)).filesystem.stat(f"{box.root}/file")
    assert info.modified_at.timestamp() == 1700000000.25


async def test_symlinks_describe_themselves(platform, sandbox, files, scratch):
    await shell(sandbox, scratch, "mkdir dir; touch dir/kept; ln -s dir link; ln -s nowhere dangling")
    entries = {entry.name: entry for entry in await files.list_directory(scratch)}
    assert entries["dir"].type is FileType.DIRECTORY
    for name, target in (("link", "dir"), ("dangling", "nowhere")):
        described = await files.stat(f"{scratch}/{name}")
        assert described.type is FileType.SYMLINK
        assert described.link_target == (None if platform == "daytona" else target)
        assert entries[name] == (described if platform in ("modal", "local") else replace(described, link_target=None))
    await files.remove(f"{scratch}/link", recursive=True)
    await shell(sandbox, scratch, "ln -s dir link")
    await files.remove(f"{scratch}/link/", recursive=True)
    assert await shell(sandbox, scratch, "ls . dir") == b".:\ndangling\ndir\n\ndir:\nkept\n"


@pytest.mark.on("modal", "local", "ssh", "podman", "daytona0", "e2b")
async def test_special_types_and_mode_bits(sandbox, files, scratch):
    await shell(sandbox, scratch, "mkfifo fifo; mkdir sticky; chmod 1777 sticky; touch setid; chmod 6755 setid")
    fifo, setid, sticky = await files.list_directory(scratch)
    assert (fifo.type, setid.permissions, sticky.permissions) == (FileType.FIFO, 0o6755, 0o1777)
    assert (await files.stat("/dev/null")).type is FileType.CHARACTER_DEVICE


@pytest.mark.on("daytona", "local", "ssh", "podman", "daytona0", "e2b")
async def test_a_fifo_is_refused_rather_than_waited_on(sandbox, files, scratch):
    await shell(sandbox, scratch, "mkfifo fifo")
    with fails(ErrorKind.INVALID_ARGUMENT, field="path"):
        await files.read_file(f"{scratch}/fifo")


async def test_make_directory_creates_parents_and_accepts_an_existing_one(files, scratch):
    await files.make_directory(f"{scratch}/a/b")
    await files.make_directory(f"{scratch}/a/b")
    assert await files.list_directory(f"{scratch}/a/b") == []
    await files.write_file(f"{scratch}/file", b"")
    with fails(ErrorKind.ALREADY_EXISTS):
        await files.make_directory(f"{scratch}/file")


@pytest.mark.on("modal", "local", "ssh", "podman", "daytona0", "e2b")
async def test_make_directory_without_parents_is_strict(files, scratch):
    with fails(ErrorKind.NOT_FOUND):
        await files.make_directory(f"{scratch}/a/b", parents=False)
    await files.make_directory(f"{scratch}/a", parents=False)
    with fails(ErrorKind.ALREADY_EXISTS, errno=errno.EEXIST):
        await files.make_directory(f"{scratch}/a", parents=False)


async def test_remove_takes_a_tree_only_when_told_to(sandbox, files, scratch):
    await shell(sandbox, scratch, "mkdir -p full/inner 'empty $x'; touch file full/inner/kept")
    await files.remove(f"{scratch}/file")
    await files.remove(f"{scratch}/empty $x")
    with fails(ErrorKind.NOT_EMPTY, errno=errno.ENOTEMPTY):
        await files.remove(f"{scratch}/full")
    assert await exists(sandbox, f"{scratch}/full/inner/kept")
    await files.remove(f"{scratch}/full", recursive=True)
    assert await files.list_directory(scratch) == []


@pytest.mark.on("daytona")
async def test_daytona_removes_an_empty_directory_without_listing_it(box, files, scratch):
    box.requests(reset=True)
    await files.remove(scratch)
    assert box.requests() == {"DELETE /files": 1, "POST /processes": 1, "GET /processes/{pid}/logs": 1}


async def test_a_missing_path_is_not_found(provider, files, scratch):
    for call in (files.read_file, files.stat, files.list_directory, files.remove):
        with fails(ErrorKind.NOT_FOUND, provider=provider, operation=call.__name__, field="path", errno=errno.ENOENT):
            await call(f"{scratch}/missing")


async def test_the_wrong_type_of_file_gives_its_errno(sandbox, files, scratch):
    await shell(sandbox, scratch, "touch file; ln -s loop loop")
    with fails(ErrorKind.IS_A_DIRECTORY, errno=errno.EISDIR):
        await files.read_file(scratch)
    with fails(ErrorKind.IS_A_DIRECTORY):
        await files.write_file(scratch, b"x")
    with fails(ErrorKind.NOT_A_DIRECTORY, errno=errno.ENOTDIR):
        await files.list_directory(f"{scratch}/file")
    with fails(ErrorKind.NOT_A_DIRECTORY):
        await files.stat(f"{scratch}/file/below")
    with fails(ErrorKind.NOT_A_DIRECTORY, operation="write_file", field="path"):
        await files.write_file(f"{scratch}/file/below", b"x")
    with fails(ErrorKind.FAILED, errno=errno.ELOOP):
        await files.read_file(f"{scratch}/loop")


@pytest.mark.on("daytona")
async def test_daytonas_listing_cap_is_too_large(box, files):
    (box.backing / "crowd").mkdir()
    for number in range(10_001):
        (box.backing / "crowd" / str(number)).touch()
    with fails(ErrorKind.TOO_LARGE):
        await files.list_directory(f"{box.root}/crowd")
