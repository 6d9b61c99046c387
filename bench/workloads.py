"""What a developer does on a mount. Each workload checks its result against the directory behind the mount."""

import os
import random
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.stopwatch import Run
from tests.harness.trees import NEEDLE, OLD_MTIME, write_sources

MIB = 1024 * 1024
BIG_BYTES = 128 * MIB
BIG = "big.bin"
REPO = "repo"
BRANCH = "other"
SOURCE = "repo/src"
GIT = ("git", "-c", "safe.directory=*", "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid")


class Mismatch(Exception):
    """The mount disagrees with the backing directory."""


def sh(*command: str | Path, cwd: Path | None = None) -> str:
    env = {**os.environ, "LC_ALL": "C", "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OSError(f"{command[0]} exited {done.returncode}: {done.stderr[:200].strip()}")
    return done.stdout


def expect(condition: bool, what: str) -> None:
    if not condition:
        raise Mismatch(what)


def contents(root: Path) -> dict[Path, bytes]:
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def make_repository(backing: Path, files: int, directories: int) -> None:
    write_sources(backing / SOURCE, files, directories, seed=1)
    for step in ("init -q -b main", "add .", "-c gc.auto=0 commit -q -m initial", "gc -q"):
        sh(*GIT, *step.split(), cwd=backing / REPO)


def make_tree(backing: Path) -> None:
    """Build `repo` (1,000 files, 120 directories, one commit) and a 128 MiB `big.bin`."""
    make_repository(backing, files=1000, directories=120)
    (backing / BIG).write_bytes(random.Random(2).randbytes(BIG_BYTES))
    os.utime(backing / BIG, (OLD_MTIME, OLD_MTIME))


def backing_for(name: str, template: Path, scratch: Path) -> Path:
    """The tree from `make_tree` itself, or a copy in `scratch` if the workload changes it."""
    if not WORKLOADS[name].mutates:
        return template
    shutil.copytree(template / REPO, scratch / REPO)
    sh(*GIT, "update-index", "--refresh", cwd=scratch / REPO)
    if name == "git_checkout":
        _add_branch(scratch / REPO)
    if WORKLOADS[name].alone:
        shutil.copy2(template / BIG, scratch / BIG)
    return scratch


def _add_branch(repository: Path) -> None:
    """One in which 40 files differ. Only git's own files are touched, so the index stays fresh."""
    blob = sh(*GIT, "hash-object", "-w", "src/mod0.py", cwd=repository).strip()
    for path in sh(*GIT, "ls-files", cwd=repository).splitlines()[1::25]:
        sh(*GIT, "update-index", "--cacheinfo", f"100644,{blob},{path}", cwd=repository)
    tree = sh(*GIT, "write-tree", cwd=repository).strip()
    commit = sh(*GIT, "commit-tree", "-p", "HEAD", "-m", "other", tree, cwd=repository).strip()
    sh(*GIT, "branch", BRANCH, commit, cwd=repository)
    sh(*GIT, "reset", "-q", cwd=repository)


@dataclass(frozen=True)
class Workload:
    act: Callable[[Run], None]
    mutates: bool  # Changes the backing directory.
    alone: bool  # Too brief or too heavy to share the machine.


WORKLOADS: dict[str, Workload] = {}


def workload(*, mutates=False, alone=False):
    def register(act):
        WORKLOADS[act.__name__] = Workload(act, mutates, alone)
        return act

    return register


@workload()
def grep_r(run: Run) -> None:
    with run.timed():
        found = sh("grep", "-rn", NEEDLE, ".", cwd=run.mount / SOURCE)
    wanted = sh("grep", "-rn", NEEDLE, ".", cwd=run.backing / SOURCE)
    expect(sorted(found.splitlines()) == sorted(wanted.splitlines()), "matches differ")


@workload()
def cp_out(run: Run) -> None:
    with run.timed():
        sh("cp", "-r", run.mount / SOURCE, run.scratch / "out")
    expect(contents(run.scratch / "out") == contents(run.backing / SOURCE), "the copy differs")


@workload(mutates=True)
def git_status(run: Run) -> None:
    """The index was written on the far side, as after a clone in the sandbox."""
    with run.timed():
        status = sh(*GIT, "status", "--porcelain", cwd=run.mount / REPO)
    wanted = sh(*GIT, "--no-optional-locks", "status", "--porcelain", cwd=run.backing / REPO)
    expect(status == wanted, f"status differs: {status[:100]}")


@workload()
def ls_lr(run: Run) -> None:
    def sizes_and_names(listing: str) -> list[tuple[str, str]]:
        rows = [line.split() for line in listing.splitlines() if line.startswith(("-", "d"))]
        return [(row[4] if row[0].startswith("-") else "directory", row[-1]) for row in rows]

    with run.timed():
        listing = sh("ls", "-lR", cwd=run.mount / SOURCE)
    wanted = sh("ls", "-lR", cwd=run.backing / SOURCE)
    expect(sizes_and_names(listing) == sizes_and_names(wanted), "listings differ")


def small_files(run: Run) -> dict[Path, bytes]:
    write_sources(run.scratch / "incoming", files=200, directories=24, seed=3)
    return contents(run.scratch)


@workload(mutates=True)
def cp_in(run: Run) -> None:
    files = small_files(run)
    with run.timed():
        sh("cp", "-r", run.scratch / "incoming", run.mount)
    run.await_landed(files)


@workload(mutates=True)
def tar_x(run: Run) -> None:
    files = small_files(run)
    sh("tar", "cf", "incoming.tar", "incoming", cwd=run.scratch)
    with run.timed():
        # --no-same-owner is what tar does for any user but root.
        sh("tar", "xf", run.scratch / "incoming.tar", "--no-same-owner", "--no-same-permissions", cwd=run.mount)
    run.await_landed(files)


@workload(mutates=True)
def rm_r(run: Run) -> None:
    with run.timed():
        sh("rm", "-r", run.mount / SOURCE)
    run.wait_until(lambda: not (run.backing / SOURCE).exists())
    run.result["landed"] = time.monotonic() - run.started


@workload(mutates=True)
def read_back(run: Run) -> None:
    """Load modules that were just installed through the mount, trying another name first as loaders do."""
    files = small_files(run)
    sh("cp", "-r", run.scratch / "incoming", run.mount)
    sh("sync", run.mount)
    time.sleep(3)
    with run.timed():
        names = (name for name in files if not (run.mount / name.with_suffix(".so")).exists())
        loaded = {name: (run.mount / name).read_bytes() for name in names}
    expect(loaded == files, "bytes differ")


@workload(mutates=True, alone=True)
def read_growing(run: Run) -> None:
    """The log gains ten lines a second on the far side."""
    is_done = threading.Event()

    def keep_appending() -> None:
        with open(run.backing / BIG, "ab", buffering=0) as log:
            while not is_done.wait(0.1):
                log.write(b"line\n")

    threading.Thread(target=keep_appending, daemon=True).start()
    with run.timed(), open(run.mount / BIG, "rb") as file:
        blocks = [file.read(MIB) for _ in range(32)]
    is_done.set()
    expect(b"".join(blocks) == (run.backing / BIG).read_bytes()[: 32 * MIB], "bytes differ")


@workload(alone=True)
def big_read(run: Run) -> None:
    blocks = []
    with run.timed(), open(run.mount / BIG, "rb", buffering=0) as file:
        while block := file.read(MIB):
            blocks.append(block)
    expect(b"".join(blocks) == (run.backing / BIG).read_bytes(), "bytes differ")


@workload(mutates=True, alone=True)
def big_write(run: Run) -> None:
    data = random.Random(4).randbytes(BIG_BYTES)
    with run.timed(), open(run.mount / "new.bin", "wb") as file:
        for offset in range(0, len(data), MIB):
            file.write(memoryview(data)[offset : offset + MIB])
    run.await_landed({Path("new.bin"): data})


@workload(alone=True)
def read_4k(run: Run) -> None:
    def middle(root: Path) -> bytes:
        with open(root / BIG, "rb", buffering=0) as file:
            return os.pread(file.fileno(), 4096, BIG_BYTES // 2)

    with run.timed():
        block = middle(run.mount)
    expect(block == middle(run.backing), "bytes differ")


@workload(mutates=True, alone=True)
def append(run: Run) -> None:
    line = b"one more line\n"
    wanted = (run.backing / BIG).read_bytes() + line
    with run.timed(), open(run.mount / BIG, "ab") as file:
        file.write(line)
    run.await_landed({Path(BIG): wanted})


@workload(mutates=True, alone=True)
def editor_save(run: Run) -> None:
    name = Path(SOURCE, "mod0.py")
    data = f"# saved at {time.time_ns()}\n".encode() * 200
    temporary = run.mount / name.with_suffix(".tmp")
    with run.timed():
        with open(temporary, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.rename(run.mount / name)
    run.await_landed({name: data})


@workload(mutates=True)
def see_changed(run: Run) -> None:
    """Read a file, rewrite it on the far side, and reread it until the new bytes show."""
    name = Path(SOURCE, "mod0.py")
    os.listdir(run.mount / SOURCE)
    data = b"# changed on the far side\n" + (run.mount / name).read_bytes()
    (run.backing / name).write_bytes(data)
    with run.timed():
        run.wait_until(lambda: (run.mount / name).read_bytes() == data, interval_s=0.05)


@workload(mutates=True)
def see_created(run: Run) -> None:
    """List a directory, add a file on the far side, and list again until it shows."""
    os.listdir(run.mount / SOURCE)
    (run.backing / SOURCE / "created.py").write_bytes(b"new\n")
    with run.timed():
        run.wait_until(lambda: "created.py" in os.listdir(run.mount / SOURCE), interval_s=0.05)
    expect((run.mount / SOURCE / "created.py").read_bytes() == b"new\n", "bytes differ")


def _git_job(run: Run, *commands: str) -> None:
    """It follows a `git status`, as it does in daily work, and lasts until the sandbox has every change."""
    sh(*GIT, "status", cwd=run.mount / REPO)
    time.sleep(2)
    with run.timed():
        for command in commands:
            sh(*GIT, *command.split(), cwd=run.mount / REPO)
        sh("sync", run.mount)
    expect(sh(*GIT, "--no-optional-locks", "status", "--porcelain", cwd=run.backing / REPO) == "", "it is not clean")
    sh(*GIT, "fsck", "--connectivity-only", cwd=run.backing / REPO)


@workload(mutates=True)
def git_commit(run: Run) -> None:
    for number in range(9):
        (run.mount / SOURCE / f"new{number}.py").write_text(f"{number}\n")
    _git_job(run, "add .", "commit -q -m new")


@workload(mutates=True)
def git_checkout(run: Run) -> None:
    _git_job(run, f"checkout -q {BRANCH}")
    expect(sh(*GIT, "branch", "--show-current", cwd=run.backing / REPO).strip() == BRANCH, "it is on the old branch")


@workload(mutates=True)
def rsync_in(run: Run) -> None:
    write_sources(run.scratch / "incoming", files=79, directories=10, seed=5)
    with run.timed():
        sh("rsync", "-a", run.scratch / "incoming", run.mount)
        sh("sync", run.mount)
    expect(contents(run.backing / "incoming") == contents(run.scratch / "incoming"), "the copy differs")
