"""Every kind of change, each made in a directory of its own that starts out as BEFORE."""

import random
from collections.abc import Callable
from typing import NamedTuple

import trio

OLD = b"0123456789" * 500
NEW = b"new bytes " * 2000
LARGE = random.Random(1).randbytes(600_000)  # Both remotes stage this much.
BEFORE = {"f": (0o644, OLD), "g": (0o644, b"other"), "empty": "directory"}


class Kind(NamedTuple):
    name: str
    make: Callable
    differences: dict
    has_bytes: bool = False

    @property
    def after(self):
        return {name: entry for name, entry in (BEFORE | self.differences).items() if entry is not None}

    def set_up(self, workspace):
        for name in "fg":
            workspace.put(f"{self.name}/{name}", BEFORE[name][1])
        (workspace.files / self.name / "empty").mkdir()

    async def warm_up(self, drive):
        """After this the change needs nothing from the sandbox but its own delivery."""
        await drive.listdir(f"{self.name}/empty")
        await drive.read_file(f"{self.name}/f")

    def act(self, drive):
        return self.make(drive, f"{self.name}/")

    def found(self, workspace):
        return {path.name: _describe(path) for path in (workspace.files / self.name).iterdir()}


def _describe(path):
    if path.is_symlink():
        return f"-> {path.readlink()}"
    return "directory" if path.is_dir() else (path.stat().st_mode & 0o7777, path.read_bytes())


def _write(name, make, file, data):
    return Kind(name, make, {file: (0o644, data)}, has_bytes=True)


KINDS = [
    _write("create", lambda drive, at: drive.write_file(at + "new", NEW), "new", NEW),
    _write("overwrite", lambda drive, at: drive.write_file(at + "f", NEW), "f", NEW),
    _write("patch", lambda drive, at: drive.write_file(at + "f", NEW, 0, 10), "f", OLD[:10] + NEW),
    _write("append", lambda drive, at: drive.append(at + "f", NEW), "f", OLD + NEW),
    _write("truncate", lambda drive, at: drive.truncate(at + "f", 7), "f", OLD[:7]),
    _write("large", lambda drive, at: drive.write_file(at + "f", LARGE), "f", LARGE),
    _write("large-append", lambda drive, at: drive.append(at + "f", LARGE), "f", OLD + LARGE),
    Kind("mkdir", lambda drive, at: drive.mkdir(at + "new"), {"new": "directory"}),
    Kind("symlink", lambda drive, at: drive.symlink("f", at + "new"), {"new": "-> f"}),
    Kind("link", lambda drive, at: drive.link(at + "f", at + "new"), {"new": BEFORE["f"]}),
    Kind("rename", lambda drive, at: drive.rename(at + "f", at + "new"), {"f": None, "new": BEFORE["f"]}),
    Kind("rename-over", lambda drive, at: drive.rename(at + "f", at + "g"), {"f": None, "g": BEFORE["f"]}),
    Kind("unlink", lambda drive, at: drive.unlink(at + "f"), {"f": None}),
    Kind("rmdir", lambda drive, at: drive.rmdir(at + "empty"), {"empty": None}),
    Kind("setattr", lambda drive, at: drive.set(at + "f", mode=0o600), {"f": (0o600, OLD)}),
]
ALL_DONE = {kind.name: "after" for kind in KINDS}


def set_up_all(workspace):
    for kind in KINDS:
        kind.set_up(workspace)


def states(workspace):
    """For each kind, "before", "after" or else what was found."""
    found = {kind.name: (kind.found(workspace), kind.after) for kind in KINDS}
    return {
        name: "before" if seen == BEFORE else "after" if seen == after else str(seen)[:300]
        for name, (seen, after) in found.items()
    }


def expected(has_happened):
    return {kind.name: "after" if has_happened(kind) else "before" for kind in KINDS}


def is_deferred(kind, workspace):
    """Whether its caller is told of success before the sandbox has it."""
    return workspace.write_back and kind.name != "link"


async def crash_during(kind, workspace, applied):
    """Crash just before or after the sandbox applies the change. Then mount again, and deliver what is left."""

    async def crash(call, send):
        if applied:
            await send()
        await workspace.crash()

    async with workspace.crashing_mount() as drive:
        with workspace.network.meddling(crash, "apply"):
            await kind.act(drive)
            await trio.sleep_forever()
    assert kind.found(workspace) == (kind.after if applied else BEFORE), kind.name
    async with workspace.mount() as drive:
        await drive.fs.sync()
        workspace.assert_nothing_left(drive)
