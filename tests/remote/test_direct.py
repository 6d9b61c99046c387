"""What is particular to the Direct remote: its limits, its recovery, and its cost."""

import errno
import os
import shutil
import stat
import subprocess
import sys
import zipfile

import pytest

from tests.harness.errnos import raises_errno
from tests.harness.servers import REPOSITORY

WITH_SHELL = pytest.mark.remotes("coreutils", "busybox")
BARE = pytest.mark.remotes("bare-daytona", "bare-modal")


@pytest.mark.remotes("coreutils-modal", "busybox-daytona", "bare-daytona")
async def test_a_name_that_is_not_utf8_is_eilseq(site):
    name = os.fsdecode(b"caf\xe9")
    site.put(name, b"theirs")
    with raises_errno(errno.EILSEQ):
        await site.stat(name)
    assert (await site.write(name + "2", b"x", create=True)).error == errno.EILSEQ
    [(shown, found)] = (await site.listing()).items()
    assert shown.decode() == "caf\N{REPLACEMENT CHARACTER}"
    with raises_errno(errno.EILSEQ):
        await site.remote.read(site.path(shown), 0, 100, found)
    assert (await site.write(shown, b"ours")).error == errno.EILSEQ
    assert (await site.do("unlink", shown, base=found.version, base_is_required=True)).error == errno.EILSEQ
    assert (site.names(), site.contents(name)) == ([name], b"theirs")
    assert any("EILSEQ" in limit for limit in site.remote.profile.limits)


@pytest.mark.remotes("python")
async def test_the_batched_remote_takes_any_name(site):
    assert (await site.write(b"caf\xe9", b"x", create=True)).error == 0
    assert list(await site.listing()) == os.listdir(os.fsencode(site.files)) == [b"caf\xe9"]


@pytest.mark.remotes("coreutils-daytona")
async def test_daytona_cannot_list_over_ten_thousand_entries(site):
    first = site.put("0")
    for number in range(1, 10_001):
        os.link(first, f"{site.files}/{number}")
    with raises_errno(errno.EOVERFLOW):
        await site.listing()
    assert (await site.stat("10000")).is_file


@pytest.mark.remotes("busybox")
async def test_a_sandbox_without_python_gets_the_direct_remote_unasked(place):
    async with place.visit(force_direct=False) as site:
        assert site.remote.profile.name == "direct"
        for kind in (stat.S_IFSOCK, stat.S_IFIFO):
            assert (await site.do("mknod", "special", mode=kind | 0o600)).error == errno.ENOTSUP


@BARE
async def test_without_a_shell_the_extras_are_refused(place):
    async with place.visit(force_direct=False) as site:
        site.put("file", b"x")
        assert (await site.do("rename", "file", "moved")).error == errno.EXDEV
        for step in (
            site.change("link", "file", "twin"),
            site.change("symlink", "link", target=b"file"),
            site.change("mknod", "fifo", mode=stat.S_IFIFO | 0o644),
            site.change("setattr", "file", mode=0o600),
        ):
            assert (await site.apply(step)).error == errno.ENOTSUP
        with raises_errno(errno.ENOTSUP):
            await site.remote.usage(site.path())
        assert await site.remote.count_directories(site.path(), 50) == 50
        assert (site.names(), site.mode("file")) == (["file"], 0o644)
        assert (await site.do("mkdir", "directory", mode=0o755)).stat.is_directory
        assert (await site.do("rmdir", "directory")).error == (errno.ENOTSUP if site.box.provider == "daytona" else 0)
        assert any("EXDEV" in limit for limit in site.remote.profile.limits)


@BARE
async def test_without_a_shell_a_huge_file_is_efbig(site):
    os.truncate(site.put("huge"), (1 << 30) + 1)
    with raises_errno(errno.EFBIG):
        await site.read("huge")
    assert (await site.write("huge", b"x", append=True)).error == errno.EFBIG


@WITH_SHELL
async def test_a_receipt_that_does_not_describe_the_file_is_understood(site):
    """Earlier releases wrote these shorter marks."""

    async def resume(step, mark):
        (site.staging / step[0].id).write_text(f"claim 999999\nbegun {mark}\n")
        outcome = await site.apply(step)
        assert outcome.error == 0
        return outcome

    for landed in (b"", b"tw", b"two"):
        site.put("log", b"one " + landed)
        await resume(site.writing("log", b"two", append=True), "append 4 1")
        assert site.contents("log") == b"one two"

    site.put("file", b"whole")
    against = {"base": await site.version("file"), "base_is_required": True, "conflict_name": b"copy"}
    site.put("file", b"ne")
    assert not (await resume(site.writing("file", b"newer", **against), "replace 1")).conflict
    site.put("copy", b"ou")
    assert (await resume(site.writing("file", b"ours", **against), "conflict")).conflict
    assert (site.contents("file"), site.contents("copy")) == (b"newer", b"ours")

    site.put("file", b"Friday")
    assert (await resume(site.writing("file", b"ours", **against | {"conflict_name": b"other"}), "replace 1")).conflict
    assert (site.contents("file"), site.contents("other")) == (b"Friday", b"ours")

    await resume(site.change("rename", "log", "file"), f"{(site.files / 'file').stat().st_ino} 1")
    await resume(site.change("unlink", "removed"), "remove")
    assert (site.names(), site.contents("file")) == (["copy", "file", "log", "other"], b"Friday")


@pytest.mark.remotes("direct-local")
async def test_where_rename_is_refused_a_file_is_copied(site, tmp_path, monkeypatch):
    (tmp_path / "mv").write_text("#!/bin/sh\necho 'mv: cannot move: Operation not supported' >&2; exit 1\n")
    (tmp_path / "mv").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    site.put("directory/new", b"new", 0o600)
    inode = site.put("file", b"older").stat().st_ino
    assert (await site.do("rename", "directory/new", "file")).error == 0
    assert (await site.do("rename", "directory", "moved")).error == errno.EXDEV
    assert (site.contents("file"), site.mode("file"), (site.files / "file").stat().st_ino) == (b"new", 0o600, inode)
    assert os.listdir(site.files / "directory") == []


@pytest.mark.remotes("direct-local")
@pytest.mark.parametrize(("left", "error"), [(b"ne", 0), (b"Friday", errno.ESTALE)])
async def test_a_killed_move_by_copying_is_finished_unless_written_to(site, tmp_path, monkeypatch, left, error):
    (tmp_path / "mv").write_text("#!/bin/sh\necho 'mv: cannot move: Operation not supported' >&2; exit 1\n")
    (tmp_path / "mv").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    os.link(site.put("source", b"newer"), site.files / "aside")
    site.put("file", b"older")
    versions = {"base": await site.version("source"), "replaces": await site.version("file")}
    step = site.change("rename", "source", "file", base_is_required=True, **versions)
    await site.apply(step)
    receipt = site.staging / step[0].id
    receipt.write_text(receipt.read_text().partition("done ")[0])
    (site.files / "aside").rename(site.files / "source")
    site.put("file", left)
    assert (await site.apply(step)).error == error
    assert (site.contents("file"), "source" in site.names()) == ((left, True) if error else (b"newer", False))


@pytest.mark.remotes("direct-local")
async def test_expiry_is_on_the_sandboxs_clock(place, tmp_path, monkeypatch):
    (tmp_path / "date").write_text(f'#!/bin/sh\nexec {shutil.which("date")} -d "+1 hour" "$@"\n')
    (tmp_path / "date").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    async with place.visit() as site:
        assert (await site.do("mkdir", "directory")).error == 0


@pytest.mark.remotes("coreutils-modal")
async def test_a_small_change_is_one_command_and_reading_needs_none(site):
    site.box.control(reset=True)
    outcome = await site.write("file", b"x" * 12_000, create=True, mode=0o600)
    assert site.box.control(reset=True)["verbs"]["Run"] == 1
    await site.listing()
    await site.remote.read(site.path("file"), 0, 1 << 20, outcome.stat)
    assert site.box.control()["verbs"] == {"ListFiles": 1, "ReadFile": 1}


def test_the_snippets_ship_in_the_wheel(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True, timeout=60)
    snippets = {str(path.relative_to(REPOSITORY)) for path in REPOSITORY.glob("sandboxmount/**/*.sh")}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert snippets
        assert snippets <= set(wheel.namelist())
