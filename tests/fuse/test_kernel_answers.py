"""What a real kernel answers by itself, and how it is told to stop."""

import collections
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import sandboxmount
from sandboxmount import bundle
from sandboxmount.fuse.notifier import script
from sandboxmount.wrappers.forwarding import REQUESTS, Forwarding
from tests.fuse.programs import mount_of
from tests.fuse.test_open_flags import CAN_SKIP_FLUSH, version
from tests.harness.mounts import mounted
from tests.harness.scene import GIT, scene_of
from tests.harness.trees import make_files
from tests.harness.waiting import until, wait_for
from tests.harness.watching import NEVER

DIRECTORIES, FILES = 10, 100
with_leases = pytest.mark.skipif(version(platform.release()) < (6, 2), reason="this kernel gets no leases")


class Counting(Forwarding):
    def __init__(self, inner):
        super().__init__(inner)
        self.counts = collections.Counter()
        for name in set(REQUESTS) - {"subscribe", "forget", "path_of", "paths_of"}:
            setattr(self, name, self._counted(name))

    def _counted(self, name):
        def count(*arguments, **keywords):
            self.counts[name] += 1
            return getattr(self._inner, name)(*arguments, **keywords)

        return count


def notifiers(pid):
    children = " ".join((task / "children").read_text() for task in Path(f"/proc/{pid}/task").iterdir()).split()
    return [int(each) for each in children if "notifier/script.py" in Path(f"/proc/{each}/cmdline").read_text()]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    top = tmp_path_factory.mktemp("repository")
    make_files(top, *(f"src/{number % DIRECTORIES}/{number}" for number in range(FILES)))
    steps = "find src -type f -exec touch -d @1700000000 {} +; git init -q --template=; git add .; git commit -qm all"
    subprocess.run(["sh", "-ec", f"{steps}; git gc -q"], cwd=top, env=os.environ | GIT, check=True)
    return top


@with_leases
async def test_the_requests_of_warm_work(repository, tmp_path):
    """No file costs a lookup or a stat. Those that remain are for git's own directory, or end an open."""

    async def requests_of(*command, runs=4):
        for _ in range(runs):  # A `read` outdates the atime, and the next stat then asks.
            mount.fs.counts.clear()
            # With `cwd`, the fork would wait for this very process to answer.
            await trio.run_process(["env", "-C", mount.path / "r", *command], env=os.environ | GIT, capture_stdout=True)
        return mount.fs.counts

    async with mount_of(Counting, tmp_path) as mount:
        for path in filter(Path.is_file, repository.rglob("*")):
            (mount.files / "r" / str(path.relative_to(repository))).put(path.read_bytes())
            (mount.files / "r" / str(path.relative_to(repository))).utime(path.stat().st_mtime_ns)
        (mount.files / "r/.git/refs/heads").mkdir(parents=True, exist_ok=True)
        (mount.files / "r/.git/config").append(b"[core]\ncheckStat=minimal\ntrustctime=false\n")
        await mount.wait_until_live()
        await until(lambda: mount.drive.fs._parts.tree.kernel.expires_names)

        await requests_of("ls", "-lR", "src")
        await trio.sleep(1.5)  # A name that was taken back gets no lease for a second.
        counts = await requests_of("ls", "-lR", "src")
        assert (counts["opendir"], counts["readdir"]) == (DIRECTORIES + 1, 0)
        assert counts["lookup"] + counts["getattr"] <= 2

        for reads in FILES, 0:  # The first are our own, which fill the pages at each open.
            counts = await requests_of("grep", "-r", "src", "src", runs=1)
            assert (counts["open"], counts["read"], counts["flush"]) == (FILES, reads, 0 if CAN_SKIP_FLUSH else FILES)
            assert counts["lookup"] + counts["getattr"] <= 2

        counts = await requests_of("git", "--no-optional-locks", "status", "--porcelain")
        assert counts["lookup"] + counts["getattr"] + counts["readdir"] + counts["open"] <= 60, counts


@with_leases
async def test_a_new_notifier_is_told_what_a_killed_one_was_not(tmp_path):
    async def is_answered_by_kernel():
        mount.fs.counts.clear()
        await program("os.path.exists('f')")
        return not mount.fs.counts["lookup"]

    async def is_leased():
        await is_answered_by_kernel()
        await trio.sleep(1.1)
        return await is_answered_by_kernel()

    async def after_a_refresh(change):
        await until(is_leased)
        change()
        mount.drive.fs.refresh(mount.drive.fs.root)
        await mount.drive.fs.wait_until_shown()
        return not await is_answered_by_kernel()

    async with mount_of(Counting, tmp_path) as mount:
        await mount.wait_until_live()
        program = await mount.program()
        assert await after_a_refresh(lambda: None)
        [child] = notifiers(os.getpid())
        assert await after_a_refresh(lambda: os.kill(child, signal.SIGKILL))
        assert notifiers(os.getpid()) not in ([], [child])
    assert notifiers(os.getpid()) == []


async def test_a_notifier_that_cannot_start_hangs_nobody(tmp_path, monkeypatch):
    async with mount_of(Counting, tmp_path) as mount:
        await mount.wait_until_live()
        program = await mount.program()
        await trio.sleep(0.5)
        assert await program("os.stat('d/h').st_nlink") == 1
        monkeypatch.setitem(bundle.scripts(), Path(script.__file__), "raise SystemExit(1)")
        for child in notifiers(os.getpid()):
            os.kill(child, signal.SIGKILL)
        (mount.files / "d/h").unlink()
        mount.drive.fs.refresh(mount.drive.fs.root)
        await mount.drive.fs.wait_until_shown()
        assert await program("os.stat('d/h').st_nlink") == "ENOENT"


@with_leases
def test_a_killed_daemon_hangs_nobody_while_a_notice_waits_for_a_directory(make_box, tmp_path):
    """The daemon never reads the mkdir that holds the directory's lock."""
    box = make_box("local")
    make_files(box.backing, "d/f")
    with mounted(box, tmp_path, [f"--ttl={NEVER}"]) as mount:
        subprocess.run(["sh", "-c", "sleep 1.5; ls -l d"], cwd=mount.path, check=True, timeout=30)
        mount.cli("refresh", mount.path)
        [child] = notifiers(mount.daemon.pid)
        directory = os.open(mount.path / "d", os.O_PATH)
        os.kill(child, signal.SIGSTOP)
        os.stat("f", dir_fd=directory)
        (box.backing / "d/f").unlink()
        wait_for(lambda: "f" not in os.listdir(mount.path / "d"))
        mount.daemon.send_signal(signal.SIGSTOP)
        command = ["mkdir", f"/proc/self/fd/{directory}/new"]
        with subprocess.Popen(command, pass_fds=[directory], stderr=subprocess.DEVNULL) as making:
            os.close(directory)
            try:
                wait_for(lambda: Path(f"/proc/{making.pid}/stat").read_text().split()[2] in "SD")
                os.kill(child, signal.SIGCONT)
                mount.crash()
                assert making.wait(20) == 1
            finally:
                making.kill()
        wait_for(lambda: not os.path.exists(f"/proc/{child}/fd/0"))


@with_leases
@pytest.mark.parametrize("epoch_notice", [8, 99], ids=["this kernel", "one before 6.16"])
def test_a_killed_daemons_mount_answers_nothing_from_the_kernels_cache(epoch_notice, make_box, tmp_path, monkeypatch):
    package = shutil.copytree(Path(sandboxmount.__file__).parent, tmp_path / "copy/sandboxmount")
    copy = package / "fuse/notifier/script.py"
    copy.write_text(copy.read_text().replace("_INC_EPOCH = 2, 3, 8", f"_INC_EPOCH = 2, 3, {epoch_notice}"))
    box = make_box("local")
    make_files(box.backing, "f", "d/e/f")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    with mounted(box, tmp_path, [f"--ttl={NEVER}"]) as mount:
        subprocess.run(["sh", "-c", "sleep 1.5; ls -lR"], cwd=mount.path, check=True, timeout=30)
        mount.cli("sync", mount.path)
        [child] = notifiers(mount.daemon.pid)
        assert os.fsencode(copy) in Path(f"/proc/{child}/cmdline").read_bytes()
        assert os.readlink(f"/proc/{child}/fd/2") == os.devnull, "`$(sandboxmount … 2>&1)` could wait for it"
        directory = os.open(mount.path / "d/e", os.O_PATH)
        try:
            mount.crash()
            wait_for(lambda: not os.path.exists(f"/proc/{child}/fd/0"))
            for path in ("f", mount.path / "f", mount.path / "d/e/f"):
                with pytest.raises(OSError, match="not connected"):
                    os.stat(path, dir_fd=directory)
        finally:
            os.close(directory)


@pytest.mark.parametrize("options", [[], ["--write-back"]])
def test_changes_show_at_once_in_a_warm_tree_and_no_working_directory_is_lost(options, make_box):
    box = make_box("local")
    make_files(box.backing, "top/d/f", "top/d/gone", "top/e/g")
    with scene_of(box, f"--ttl={NEVER}", *options) as scene:
        scene.wait_until_live()
        scene.sh("""
            fresh; cd top/d; warm() { ls -lR ..; test ! -e "$1"; ls -lR ..; }
            warm made; test ! -e .ignore; exec 3<f
            sandboxmount exec -- sh -c 'touch made .ignore; rm gone; echo replaced >t; mv t f'
            test -e made -a -e .ignore -a ! -e gone; holds f replaced; test "$(ls | xargs)" = 'f made'
            warm moved; mv ../e moved; test -e moved/g -a ! -e ../e; test "$(ls .. | xargs)" = d; settle
            warm late; touch "$R/top/d/late"; soon test -e late; ls | grep -x late
            test "$(env pwd -P)" = "$M/top/d"
        """)


@with_leases
def test_a_rewound_directory_is_current_though_the_kernel_answered_its_first_pass(make_box, tmp_path):
    box = make_box("local")
    make_files(box.backing, "d/f")
    program = """
import os, pathlib, sys, time
shown, backing = map(pathlib.Path, sys.argv[1:])
for _ in range(4):
    os.listdir(shown), os.stat(shown / "f"), time.sleep(0.7)
os.listdir(held := os.open(shown, os.O_RDONLY))
(backing / "new").touch()
while "new" not in os.listdir(shown):
    time.sleep(0.05)
print(*sorted(os.listdir(held)))
"""
    with mounted(box, tmp_path / "state") as mount:
        command = [sys.executable, "-c", program, mount.path / "d", box.backing / "d"]
        assert subprocess.run(command, capture_output=True, timeout=30, check=True).stdout == b"f new\n"
