"""Copies between this machine and the sandbox."""

import os
import tracemalloc

import pytest

from sandboxmount.kit import ErrorKind
from tests.kit.support import fails


async def test_a_copy_in_and_out_creates_parents_on_both_sides(files, scratch, tmp_path):
    source, destination = tmp_path / os.fsdecode(b"not utf-8 \xff"), tmp_path / "new" / "dir" / "copy"
    for content in (os.urandom(3 << 20), b""):
        source.write_bytes(content)
        await files.copy_from_local(source, f"{scratch}/a/file")
        await files.copy_to_local(f"{scratch}/a/file", str(destination), limit=len(content))
        assert destination.read_bytes() == content
    assert list(destination.parent.iterdir()) == [destination]


async def test_a_download_follows_the_umask_or_keeps_the_old_mode(files, scratch, tmp_path):
    await files.write_file(f"{scratch}/file", b"new")
    (tmp_path / "reference").touch()
    (tmp_path / "old").touch()
    (tmp_path / "old").chmod(0o750)
    for name in ("old", "new"):
        await files.copy_to_local(f"{scratch}/file", tmp_path / name)
    assert (tmp_path / "old").stat().st_mode & 0o777 == 0o750
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "reference").stat().st_mode


async def test_a_download_never_touches_the_umask(files, scratch, tmp_path, monkeypatch):
    await files.write_file(f"{scratch}/file", b"x")
    masks, umask = [], os.umask
    monkeypatch.setattr(os, "umask", lambda mask: masks.append(mask) or umask(mask))
    await files.copy_to_local(f"{scratch}/file", tmp_path / "new")
    assert masks == []


async def test_a_failed_download_leaves_the_destination_alone(files, scratch, tmp_path):
    destination = tmp_path / "kept"
    destination.write_bytes(b"old")
    await files.write_file(f"{scratch}/file", b"four")
    with fails(ErrorKind.NOT_FOUND, field="path"):
        await files.copy_to_local(f"{scratch}/missing", destination)
    with fails(ErrorKind.TOO_LARGE):
        await files.copy_to_local(f"{scratch}/file", destination, limit=3)
    assert list(tmp_path.iterdir()) == [destination]
    assert destination.read_bytes() == b"old"


async def test_copies_stream(files, scratch, tmp_path):
    size = 24 << 20
    with (tmp_path / "in").open("wb") as source:
        source.truncate(size)
    tracemalloc.start()
    try:
        await files.copy_from_local(tmp_path / "in", f"{scratch}/file")
        await files.copy_to_local(f"{scratch}/file", tmp_path / "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out").stat().st_size == size
    assert peak < size / 2


@pytest.mark.on("local")
async def test_copying_a_file_onto_itself_keeps_it(files, tmp_path):
    (tmp_path / "file").write_bytes(b"kept")
    await files.copy_from_local(tmp_path / "file", str(tmp_path / "file"))
    assert (tmp_path / "file").read_bytes() == b"kept"
