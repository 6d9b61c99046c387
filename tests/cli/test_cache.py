"""`sandboxmount cache`, and what a real mount leaves on this machine."""

import json
import os
import subprocess
import sys

import pytest

from sandboxmount import vfs
from sandboxmount.cli.program import main
from sandboxmount.common import directories
from sandboxmount.remote import SandboxFacts, Stat, User
from tests.daemon.support import park, refused, shell, succeeds
from tests.harness.marks import as_root
from tests.harness.small_disks import small_disk
from tests.harness.terminals import on_terminal
from tests.harness.trees import make_files

USAGE = 2


def cache_of(mount):
    return mount.state / "cache/sandboxmount"


@pytest.fixture
def cache(tmp_path, monkeypatch, capfd):
    """Runs `sandboxmount cache` in this process, which saves its imports. It sees the cache of a mount from `place`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "state/cache"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sandboxmount", "cache", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return subprocess.CompletedProcess(arguments, ended.value.code, *capfd.readouterr())

    return run


def listed(cache):
    return json.loads(succeeds(cache("list", "--json")))


def test_pinning_and_unpinning(place, cache):
    mount = place("local", "--cache-size=1M", "--local=.venv")
    root = mount.box.root
    make_files(mount.box.backing, "top/a", "top/deep/b", os.fsdecode(b"odd\xff\x1b/f"))
    (mount.box.backing / "large").write_bytes(bytes(1 << 20))
    (mount.box.backing / "link").symlink_to("top")
    mount.start()
    shell(mount, "mkdir .venv")

    def typed(*arguments, cwd=mount.path):
        return mount.cli("cache", *arguments, cwd=cwd)

    assert succeeds(typed("pin", "top/")) == f"Pinned {root}/top: 2 files, 15 bytes.\n"
    assert succeeds(typed("pin", "link")) == f"Pinned {root}/top: 2 files, 15 bytes.\n"
    assert "\x1b" not in succeeds(typed("pin", os.fsdecode(b"../odd\xff\x1b"), cwd=mount.path / "top"))
    refused(typed("pin", "."), USAGE, "768 KiB", "--cache-size")
    refused(typed("pin", "missing"), USAGE, "No such file")
    refused(typed("pin", ".venv"), USAGE, "--local")
    refused(cache("pin", "/"), USAGE, "not in a mounted sandbox")
    refused(typed("unpin", "top/deep"), USAGE, f"part of {root}/top")
    (entry,) = listed(cache)
    assert entry.keys() == {"source", "bytes", "used_at", "pins", "pinned_bytes"}
    assert (entry["source"], entry["pins"][0], entry["pinned_bytes"]) == (f"local:{root}", f"{root}/top", 22)
    assert f"22 bytes in {root}/top, " in succeeds(cache("list"))
    assert succeeds(typed("unpin", ".")).count("Unpinned") == 2
    refused(typed("unpin", "top"), USAGE, "is not pinned")
    assert cache_of(mount).stat().st_mode & 0o777 == 0o700


def test_a_terminal_shows_progress(place):
    mount = place("daytona", rtt_ms=300)
    make_files(mount.box.backing, "top/a")
    mount.start()
    with on_terminal(mount, "cache", "pin", "top") as console:
        console.expect("Fetching 0 bytes of 5 bytes")
        console.expect("1 file, 5 bytes.")
        assert console.wait() == 0


def test_clearing_leaves_unsent_changes_and_local_directories(place, cache):
    mount = place("local", "--local=.venv")
    make_files(mount.box.backing, "f")
    park(mount, {"parked": b"precious"})
    mount.start()
    shell(mount, "mkdir .venv; echo mine > .venv/f; cat f")
    assert succeeds(cache("clear", "--all")).startswith("Cleared ")
    assert shell(mount, "cat f .venv/f") == "fmine\n"
    mount.stop()
    succeeds(cache("clear", f"local:{mount.box.root}/"))
    assert os.listdir(cache_of(mount)) == ["CACHEDIR.TAG"]
    assert "parked" in succeeds(mount.cli("unsent", "list"))
    assert [path.read_text() for path in (mount.state / "data").rglob("f")] == ["mine\n"]


def test_choosing_what_to_clear(cache):
    assert succeeds(cache("list")) == "Nothing is cached.\n"
    on_disk, facts = vfs.CacheDirectory(directories.cache()), SandboxFacts("batched", b"/", User(0, 0), True)
    for source, name in (("ssh:a:/x", None), ("ssh:a:/y", None), ("docker:1:/z", "docker:web:/z"), ("new:b:/", None)):
        with vfs.Store(on_disk, source, 1 << 20, name) as store:
            store.remember(facts, Stat(0o40755, 0, 0))
    (on_disk.path / "source-9-future/inner").mkdir(parents=True)
    (on_disk.path / "source-1-emptied").mkdir()

    refused(cache("clear"), USAGE, "--all")
    refused(cache("clear", "ssh:a:/z"), USAGE, "nothing is cached for ssh:a:/z")
    assert cache("pin").returncode == USAGE
    for source in ("ssh:a", "docker:web:/z/"):
        succeeds(cache("clear", source))
    assert sorted(str(entry["source"]) for entry in listed(cache)) == ["None", "new:b:/"]
    succeeds(cache("clear", "--all"))
    assert os.listdir(on_disk.path) == ["CACHEDIR.TAG"]


def test_a_temporary_cache_leaves_nothing_even_after_a_kill(place):
    mount = place("local", "--temporary-cache")
    make_files(mount.box.backing, "f")
    mount.start()
    shell(mount, "cat f")
    mount.crash()
    (abandoned,) = cache_of(mount).iterdir()
    assert list(abandoned.rglob("index"))
    mount.start()
    shell(mount, "cat f")
    assert not abandoned.exists()
    assert mount.stop() == 0
    assert os.listdir(cache_of(mount)) == []


@as_root
@pytest.mark.parametrize("trouble", ["fill", "make_read_only"])
@pytest.mark.parametrize("exists", [False, True], ids=["first mount", "later mount"])
def test_a_cache_disk_that_cannot_be_written_is_no_reason_to_refuse(tmp_path, monkeypatch, trouble, exists):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with small_disk(tmp_path) as disk:
        if exists:
            directories.lasting_cache()
        getattr(disk, trouble)()
        assert directories.lasting_cache() == tmp_path / "sandboxmount"


@as_root
def test_a_mount_with_a_read_only_cache_disk(local):
    make_files(local.box.backing, "f")
    with small_disk(local.state / "cache") as disk:
        disk.make_read_only()
        local.start()
        assert shell(local, "echo new > g; cat f g") == "fnew\n"
        assert local.stop() == 0
