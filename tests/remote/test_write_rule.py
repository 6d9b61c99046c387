"""The rule for where a change goes, as one table that all three executors of its plans must meet.

They are the batch script, the shell snippets (on coreutils and on BusyBox), and Kit's file calls with no shell.

An interruption is made from a real delivery: the change runs, its outcome is forgotten while its marks are kept, and
the files are put back to how a kill at that point leaves them. Then the same change is delivered again.
"""

import errno
import os
import shutil
import subprocess
import time
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import pytest
import trio

from sandboxmount import kit
from sandboxmount.remote import Change, Op, Save, background, batched, direct
from sandboxmount.remote.batched.script import stats
from sandboxmount.remote.changes import HeldLock, Payload
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.stats import StatFormat
from sandboxmount.remote.direct.without_shell import FileCallChanges
from sandboxmount.remote.errors import BadReply
from sandboxmount.remote.patience import Patience
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.transport import Step

SCRIPT, COREUTILS, BUSYBOX, NO_SHELL = IMPLEMENTATIONS = ("script", "coreutils", "busybox", "no shell")
LONG_AGO = 1_600_000_000
DAY = 24 * 3600

# What a name can hold, besides bytes. A str is a symlink's target.
MISSING, DIRECTORY = None, ()
OLD, OURS, THEIRS = b"0123456789", b"our text", b"Friday"
SAME_SIZE = b"abcdefghij"
UNTOUCHED = object()  # The very file that was there before the change, with its mtime.


class Successor(bytes):
    """The bytes of another file, which has taken the name from one that lives on."""


@dataclass(frozen=True)
class Result:
    files: dict  # The whole directory.
    error: int = 0
    conflict: bool = False
    on_base: bool | None = False  # None if either answer is true.


@dataclass(frozen=True)
class Case:
    """The change is made to "f", against the version that `start` gives it. Each dict maps names to what they hold."""

    change: dict
    result: Result
    start: dict = field(default_factory=lambda: {"f": OLD})
    meanwhile: dict = field(default_factory=dict)  # Written by someone else before the first delivery.
    killed: dict | None = None  # What an interrupted delivery left, where that differs from a finished one.
    then: dict = field(default_factory=dict)  # Written by someone else after the interruption.
    then_after: float = DAY
    differs: dict = field(default_factory=dict)  # By implementation: the result where it cannot meet the rule.


def write(pieces, **fields):
    extents = tuple((offset, offset + len(piece)) for offset, piece in pieces.items())
    return {"op": Op.WRITE, "pieces": pieces, "extents": extents, "conflict_name": b"copy", **fields}


def done(on_base=True, **files):
    return Result(files, on_base=on_base)


def conflict(on_base=True, **files):
    return Result(files, conflict=True, on_base=on_base)


def refused(error, **files):
    return Result(files, error=error)


BLIND = {"base_is_required": False}
REWRITE = write({0: OURS}, keep=0, size=8)
SPARSE = write({8: b"xy"}, keep=0, size=12)
SPARSE_BYTES = bytes(8) + b"xy" + bytes(2)
CREATE = write({0: OURS}, create=True, size=8)
TOUCH = write({}, create=True)
LOCK = CREATE | {"exclusive": True, "conflict_name": None}
PATCH = write({1: b"X", 8: b"Y"}, size=10)
PATCHED = b"0X234567Y9"
TRUNCATE = write({}, keep=3, size=3)
APPEND = write({10: b"+end"}, append=True, size=14)
UNLINK, RMDIR, MKDIR = {"op": Op.UNLINK}, {"op": Op.RMDIR}, {"op": Op.MKDIR} | BLIND
RENAME, LINK = {"op": Op.RENAME, "to": "g"}, {"op": Op.LINK, "to": "g"}
SYMLINK = {"op": Op.SYMLINK, "target": b"ours"}

# Someone else's `meanwhile` comes before the call of SAVE, and after that of EARLY_SAVE.
SAVE = {"save": Save((LONG_AGO + 2 * DAY) * 10**9, b"kept")}
EARLY_SAVE = {"save": Save((LONG_AGO + 1) * 10**9, b"kept")}
UNSEEN = {"save": SAVE["save"]._replace(is_unseen=True)}
MOVE = {"save": SAVE["save"]._replace(replaced_name=None)}
BOTH = {"f": OLD, "g": SAME_SIZE}

SAVES = {
    "rewrite": Case(REWRITE | SAVE, done(f=OURS)),
    "rewrite of an unseen base": Case(REWRITE | UNSEEN, done(f=OURS, kept=OLD)),
    "rewrite of a file changed before": Case(REWRITE | SAVE, done(f=OURS, kept=THEIRS), meanwhile={"f": THEIRS}),
    "rewrite of a file changed after": Case(
        REWRITE | EARLY_SAVE, conflict(f=THEIRS, copy=OURS), meanwhile={"f": THEIRS}
    ),
    "rewrite of a removed file": Case(REWRITE | UNSEEN, done(f=OURS), meanwhile={"f": MISSING}),
    "rewrite of what is now a symlink": Case(REWRITE | SAVE, conflict(f="g", copy=OURS), meanwhile={"f": "g"}),
    "truncate of an unseen base": Case(TRUNCATE | UNSEEN, done(f=b"012", kept=OLD)),
    "truncate of a changed file": Case(
        TRUNCATE | SAVE, conflict(False, f=THEIRS, copy=b"Fri"), meanwhile={"f": THEIRS}
    ),
    "rewrite, killed halfway": Case(
        REWRITE | UNSEEN,
        done(f=OURS, kept=OLD),
        killed={"f": OURS[:4]},
        # Its interruption comes at the copy, before it has written anything that it could recognise.
        differs={NO_SHELL: conflict(f=OURS[:4], kept=OLD, copy=OURS)},
    ),
    "rewrite, killed and then written": Case(
        REWRITE | UNSEEN, conflict(f=THEIRS, copy=OURS, kept=OLD), killed={}, then={"f": THEIRS}
    ),
    "rewrite whose copy was begun": Case(REWRITE | UNSEEN, done(f=OURS, kept=OLD), meanwhile={"kept": OLD[:4]}),
    "rename": Case(RENAME | SAVE, done(g=OLD), start=BOTH),
    "rename over an unseen file": Case(RENAME | UNSEEN, done(g=OLD, kept=SAME_SIZE), start=BOTH),
    "rename over a file changed before": Case(RENAME | SAVE, done(g=OLD, kept=THEIRS), BOTH, meanwhile={"g": THEIRS}),
    "rename over a file made before": Case(RENAME | SAVE, done(g=OLD, kept=THEIRS), meanwhile={"g": THEIRS}),
    "rename over a file changed after": Case(
        RENAME | EARLY_SAVE, refused(errno.ESTALE, f=OLD, g=THEIRS), BOTH, meanwhile={"g": THEIRS}
    ),
    "blind rename over a file changed after": Case(
        RENAME | EARLY_SAVE | BLIND, done(g=OLD, kept=THEIRS), BOTH, meanwhile={"g": THEIRS}
    ),
    "rename, killed when finished": Case(RENAME | UNSEEN, done(g=OLD, kept=SAME_SIZE), BOTH, killed={}),
    "move of a file changed before": Case(RENAME | MOVE, done(False, g=THEIRS), meanwhile={"f": THEIRS}),
    "move of a file changed after": Case(RENAME | EARLY_SAVE, refused(errno.ESTALE, f=THEIRS), meanwhile={"f": THEIRS}),
    "unlink": Case(UNLINK | SAVE, done()),
    "unlink of an unseen base": Case(UNLINK | UNSEEN, done(kept=OLD)),
    "unlink of a file changed before": Case(UNLINK | SAVE, done(False, kept=THEIRS), meanwhile={"f": THEIRS}),
    "unlink of a file changed after": Case(
        UNLINK | EARLY_SAVE, refused(errno.ESTALE, f=THEIRS), meanwhile={"f": THEIRS}
    ),
}

UNINTERRUPTED = {
    "copy": Case({"op": Op.COPY, "to": "g"}, done(False, f=OLD, g=OLD)),
    "copy of a file that has grown": Case(
        {"op": Op.COPY, "to": "g"}, done(False, f=OLD + THEIRS, g=OLD + THEIRS), meanwhile={"f": OLD + THEIRS}
    ),
    "rewrite": Case(REWRITE, done(f=OURS)),
    "rewrite of a changed file": Case(REWRITE, conflict(f=THEIRS, copy=OURS), meanwhile={"f": THEIRS}),
    "rewrite of a removed file": Case(REWRITE, done(f=OURS), meanwhile={"f": MISSING}),
    "rewrite of what is now a directory": Case(REWRITE, conflict(f=DIRECTORY, copy=OURS), meanwhile={"f": DIRECTORY}),
    "rewrite with no conflict name": Case(
        REWRITE | {"conflict_name": None}, refused(errno.ESTALE, f=THEIRS), meanwhile={"f": THEIRS}
    ),
    "rewrite whose conflict name is taken": Case(
        REWRITE, refused(errno.EEXIST, f=THEIRS, copy=OLD), meanwhile={"f": THEIRS, "copy": OLD}
    ),
    "blind rewrite of a changed file": Case(REWRITE | BLIND, done(f=OURS), meanwhile={"f": THEIRS}),
    "blind rewrite of a directory": Case(REWRITE | BLIND, refused(errno.EISDIR, f=DIRECTORY), start={"f": DIRECTORY}),
    "blind rewrite of a symlink": Case(REWRITE | BLIND, refused(errno.ELOOP, f="g"), start={"f": "g"}),
    "sparse rewrite": Case(SPARSE, done(f=SPARSE_BYTES)),
    "create": Case(CREATE, done(f=OURS), start={}),
    "create over a file": Case(CREATE, conflict(f=OLD, copy=OURS)),
    "empty create over a file": Case(TOUCH, done(False, f=OLD)),
    "exclusive create over a file": Case(LOCK, refused(errno.EEXIST, f=OLD)),
    "patch": Case(PATCH, done(f=PATCHED)),
    "patch of a changed file": Case(
        PATCH, conflict(False, f=SAME_SIZE, copy=b"aXcdefghYj"), meanwhile={"f": SAME_SIZE}
    ),
    "patch of a removed file": Case(PATCH, refused(errno.ESTALE), meanwhile={"f": MISSING}),
    "patch of what is now a symlink": Case(PATCH, refused(errno.ESTALE, f="g"), meanwhile={"f": "g"}),
    "blind patch of a changed file": Case(PATCH | BLIND, done(False, f=b"aXcdefghYj"), meanwhile={"f": SAME_SIZE}),
    "blind patch of a removed file": Case(PATCH | BLIND, refused(errno.ENOENT), meanwhile={"f": MISSING}),
    "truncate": Case(TRUNCATE, done(f=b"012")),
    "append": Case(APPEND, done(f=OLD + b"+end")),
    "append to a changed file": Case(APPEND, done(False, f=THEIRS + b"+end"), meanwhile={"f": THEIRS}),
    "append to a removed file": Case(APPEND, done(False, f=b"+end"), meanwhile={"f": MISSING}),
    "append that creates": Case(APPEND | {"create": True}, done(f=b"+end"), start={}),
    "append that creates, to a file": Case(APPEND | {"create": True}, done(False, f=OLD + b"+end")),
    "unlink of a changed file": Case(UNLINK, refused(errno.ESTALE, f=THEIRS), meanwhile={"f": THEIRS}),
    "blind unlink of a changed file": Case(UNLINK | BLIND, done(False), meanwhile={"f": THEIRS}),
}

# Killed at the end of the file's first page, before a byte that the next writer happens to begin with.
LONG = bytes(range(256)) * 24
LONG_APPEND = write({10: LONG}, append=True, size=10 + len(LONG))
LANDED, BETWEEN, REST = LONG[:4086], LONG[4086:4088] + THEIRS, LONG[4086:]

INTERRUPTED = {
    "rewrite, not begun": Case(REWRITE, done(f=OURS), killed={"f": UNTOUCHED}),
    "rewrite, emptied": Case(REWRITE, done(f=OURS), killed={"f": b""}),
    "rewrite, halfway": Case(REWRITE, done(f=OURS), killed={"f": OURS[:4]}),
    "rewrite, finished": Case(REWRITE, done(f=OURS), killed={}),
    "sparse rewrite, finished": Case(SPARSE, done(f=SPARSE_BYTES), killed={}),
    "create, halfway": Case(CREATE, done(f=OURS), start={}, killed={"f": OURS[:4]}),
    "exclusive create, not begun": Case(LOCK, done(f=OURS), start={}, killed={"f": MISSING}),
    "exclusive create, finished": Case(LOCK, done(f=OURS), start={}, killed={}),
    "patch, not begun": Case(PATCH, done(f=PATCHED), killed={"f": UNTOUCHED}),
    "patch, halfway": Case(
        PATCH,
        done(f=PATCHED),
        killed={"f": b"0X23456789"},
        # It uploads the patched file whole, so it cannot have left this.
        differs={NO_SHELL: conflict(False, f=b"0X23456789", copy=PATCHED)},
    ),
    "patch, finished": Case(PATCH, done(f=PATCHED), killed={}),
    "truncate, finished": Case(TRUNCATE, done(f=b"012"), killed={}),
    "conflict copy, halfway": Case(
        REWRITE, conflict(f=THEIRS, copy=OURS), meanwhile={"f": THEIRS}, killed={"copy": OURS[:4]}
    ),
    "conflict copy of a patch, halfway": Case(
        PATCH, conflict(False, f=SAME_SIZE, copy=b"aXcdefghYj"), meanwhile={"f": SAME_SIZE}, killed={"copy": b"a"}
    ),
    "append, not begun": Case(APPEND, done(None, f=OLD + b"+end"), killed={"f": UNTOUCHED}),
    "append, halfway": Case(APPEND, done(None, f=OLD + b"+end"), killed={"f": OLD + b"+e"}),
    "append, finished": Case(APPEND, done(None, f=OLD + b"+end"), killed={}),
    "blind unlink, not begun": Case(UNLINK | BLIND, done(), killed={"f": UNTOUCHED}),
    "blind unlink, finished": Case(UNLINK | BLIND, done(None), killed={}),
    "mkdir, finished": Case(MKDIR, done(f=DIRECTORY), start={}, killed={}),
    "symlink, finished": Case(SYMLINK, done(f="ours"), start={}, killed={}),
    "link, finished": Case(LINK, done(f=OLD, g=OLD), killed={}),
    "rename, not begun": Case(RENAME, done(g=OLD), killed={"f": UNTOUCHED, "g": MISSING}),
    "rename, finished": Case(RENAME, done(g=OLD), killed={}),
}

INTERRUPTED_AND_THEN_WRITTEN = {
    "rewrite": Case(REWRITE, conflict(f=THEIRS, copy=OURS), killed={}, then={"f": THEIRS}),
    "rewrite, at once": Case(REWRITE, conflict(f=THEIRS, copy=OURS), killed={}, then={"f": THEIRS}, then_after=0),
    "rewrite, to the old size": Case(REWRITE, conflict(f=SAME_SIZE, copy=OURS), killed={}, then={"f": SAME_SIZE}),
    "rewrite, added to": Case(REWRITE, conflict(f=OURS + THEIRS, copy=OURS), killed={}, then={"f": OURS + THEIRS}),
    "blind rewrite": Case(REWRITE | BLIND, conflict(f=THEIRS, copy=OURS), killed={}, then={"f": THEIRS}),
    "sparse rewrite": Case(SPARSE, conflict(f=THEIRS, copy=SPARSE_BYTES), killed={}, then={"f": THEIRS}),
    "create": Case(CREATE, conflict(f=THEIRS, copy=OURS), start={}, killed={}, then={"f": THEIRS}),
    "empty create": Case(TOUCH, done(False, f=THEIRS), start={}, killed={}, then={"f": THEIRS}),
    "exclusive create": Case(LOCK, refused(errno.EEXIST, f=THEIRS), start={}, killed={}, then={"f": THEIRS}),
    "patch": Case(PATCH, conflict(False, f=THEIRS, copy=b"FXiday\0\0Y\0"), killed={}, then={"f": THEIRS}),
    "patch, to the same size": Case(
        PATCH, conflict(False, f=SAME_SIZE, copy=b"aXcdefghYj"), killed={}, then={"f": SAME_SIZE}
    ),
    "patch, to the same size and at once": Case(
        PATCH,
        conflict(False, f=SAME_SIZE, copy=b"aXcdefghYj"),
        killed={},
        then={"f": SAME_SIZE},
        then_after=0,
        # These patch in place and keep no copy of the old bytes, so they go by the file's length and time.
        differs=dict.fromkeys((SCRIPT, COREUTILS, BUSYBOX), done(f=b"aXcdefghYj")),
    ),
    "truncate": Case(TRUNCATE, conflict(False, f=b"new", copy=b"new"), killed={}, then={"f": b"new"}),
    "conflict copy": Case(
        REWRITE, refused(errno.EEXIST, f=b"x", copy=THEIRS), meanwhile={"f": b"x"}, killed={}, then={"copy": THEIRS}
    ),
    "conflict copy of a patch": Case(
        PATCH, refused(errno.EEXIST, f=b"x", copy=THEIRS), meanwhile={"f": b"x"}, killed={}, then={"copy": THEIRS}
    ),
    "append, not begun": Case(APPEND, done(False, f=OLD + THEIRS + b"+end"), killed={}, then={"f": OLD + THEIRS}),
    "append, finished": Case(
        APPEND, done(False, f=OLD + b"+end" + THEIRS), killed={}, then={"f": OLD + b"+end" + THEIRS}
    ),
    "append, cut short": Case(
        LONG_APPEND,
        done(False, f=OLD + LANDED + BETWEEN + REST),
        killed={},
        then={"f": OLD + LANDED + BETWEEN},
        # It keeps no receipt, so it cannot tell how much is its own, and must not write any of that twice.
        differs={NO_SHELL: refused(errno.ESTALE, f=OLD + LANDED + BETWEEN)},
    ),
    "append, cut short within a page": Case(
        LONG_APPEND,
        done(False, f=OLD + LONG[:1000] + THEIRS + LONG[1000:]),
        killed={},
        then={"f": OLD + LONG[:1000] + THEIRS},
        differs={NO_SHELL: refused(errno.ESTALE, f=OLD + LONG[:1000] + THEIRS)},
    ),
    "append, not begun, of what begins alike": Case(
        APPEND,
        done(False, f=OLD + b"+else+end"),
        killed={},
        then={"f": OLD + b"+else"},
        differs={NO_SHELL: refused(errno.ESTALE, f=OLD + b"+else")},
    ),
    "unlink": Case(UNLINK, done(None, f=THEIRS), killed={}, then={"f": THEIRS}),
    "blind unlink": Case(UNLINK | BLIND, done(None, f=THEIRS), killed={}, then={"f": THEIRS}),
    "blind rmdir": Case(RMDIR | BLIND, done(None, f=THEIRS), start={"f": DIRECTORY}, killed={}, then={"f": THEIRS}),
    "symlink": Case(SYMLINK, refused(errno.EEXIST, f="theirs"), start={}, killed={}, then={"f": "theirs"}),
    "link": Case(LINK, done(False, f=THEIRS, g=THEIRS), killed={}, then={"g": THEIRS}),
    "rename": Case(RENAME, done(False, g=THEIRS), killed={}, then={"g": THEIRS}),
    "blind rename, at both names": Case(
        RENAME | BLIND, done(False, f=THEIRS, g=SAME_SIZE), killed={"g": MISSING}, then={"f": THEIRS, "g": SAME_SIZE}
    ),
}

SAME = {"linked_inode": True}  # It stands for the number of "f".
GONE, OTHER = {"f": MISSING}, {"f": Successor(THEIRS)}
BY_ANOTHER_LINK = {
    "append": Case(APPEND | SAME, done(f=OLD + b"+end")),
    "append to a changed file": Case(APPEND | SAME, done(False, f=THEIRS + b"+end"), meanwhile={"f": THEIRS}),
    "append to a removed file": Case(APPEND | SAME, refused(errno.ESTALE), meanwhile=GONE),
    "append to another file": Case(APPEND | SAME, refused(errno.ESTALE, f=THEIRS), meanwhile=OTHER),
    "append, killed halfway": Case(APPEND | SAME, done(None, f=OLD + b"+end"), killed={"f": OLD + b"+e"}),
    "rewrite": Case(REWRITE | SAME, done(f=OURS)),
    "rewrite of a removed file": Case(REWRITE | SAME, conflict(copy=OURS), meanwhile=GONE),
    "rewrite, killed halfway": Case(REWRITE | SAME, done(None, f=OURS), killed={"f": OURS[:4]}),
    "blind rewrite of another file": Case(REWRITE | SAME | BLIND, conflict(f=THEIRS, copy=OURS), meanwhile=OTHER),
    "save over another file": Case(REWRITE | SAME | SAVE, conflict(f=THEIRS, copy=OURS), meanwhile=OTHER),
    "patch of another file": Case(PATCH | SAME, refused(errno.ESTALE, f=THEIRS), meanwhile=OTHER),
    "link": Case(LINK | SAME | BLIND, done(f=OLD, g=OLD)),
    "link to another file": Case(LINK | SAME | BLIND, refused(errno.ESTALE, f=THEIRS), meanwhile=OTHER),
}

# A lock adds clauses to the plan, and must alter no result while nobody else writes.
LOCKED = {"lock": HeldLock(b"/nobody/has/this", is_flock=True, fence="", may_take_again=True)}
UNDISTURBED = {name: case for name, case in (UNINTERRUPTED | INTERRUPTED).items() if not case.meanwhile}

TABLES = {
    "uninterrupted": UNINTERRUPTED,
    "saves": SAVES,
    "killed": INTERRUPTED,
    "killed and then written": INTERRUPTED_AND_THEN_WRITTEN,
    "by another link": BY_ANOTHER_LINK,
    "under a lock": {name: replace(case, change=case.change | LOCKED) for name, case in UNDISTURBED.items()},
}


def needs_a_shell(change):
    """Without one these are refused, which test_direct.py checks. So no file is ever moved aside and then removed."""
    op = change["op"]
    return op in (Op.RENAME, Op.LINK, Op.SYMLINK, Op.COPY) or (op is Op.UNLINK and "save" in change)


class WithReceipts:
    """The script or the snippets, whose receipts are files."""

    def __init__(self, transport):
        self.stat = transport.stat
        self._transport = transport

    async def deliver(self, step):
        [outcome] = await self._transport.apply([step], trio.current_time() + 60, ())
        return outcome

    async def interrupt(self, step):
        assert not (await self.deliver(step)).error
        receipt = Path(os.fsdecode(self._transport.profile.staging), step.change.id)
        lines = receipt.read_text().splitlines()
        receipt.write_text("".join(f"{line}\n" for line in lines if not line.startswith(("done ", '{"outcome"'))))


class LossyFiles(Files):
    """Makes the real call, and loses its reply while `is_lossy`."""

    is_lossy = False

    async def upload(self, local, path):
        await self._answer(super().upload(local, path))

    async def remove(self, path):
        await self._answer(super().remove(path))

    async def make_directory(self, path):
        await self._answer(super().make_directory(path))

    async def _answer(self, call):
        await call
        if self.is_lossy:
            raise BadReply("lost")


class WithoutShell:
    def __init__(self, pool):
        self._files = LossyFiles(pool, StatFormat())
        self._changes = FileCallChanges(self._files)
        self.stat = self._files.stat

    async def deliver(self, step):
        return await self._changes.apply(step, trio.current_time() + 60, ())

    async def interrupt(self, step):
        self._files.is_lossy = True
        with pytest.raises(BadReply):
            await self.deliver(step)
        self._files.is_lossy = False


@pytest.fixture(scope="module")
def busybox_programs(tmp_path_factory):
    programs = tmp_path_factory.mktemp("busybox")
    for name in subprocess.check_output(["busybox", "--list"], text=True, timeout=30).split():
        (programs / name).symlink_to(shutil.which("busybox"))
    return programs


@pytest.fixture
async def sandbox(implementation, busybox_programs, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    if implementation == BUSYBOX:
        monkeypatch.setenv("PATH", str(busybox_programs))
    async with kit.Client("local") as client, background() as nursery:
        pool = Pool(await client.get("local"))
        if implementation == NO_SHELL:
            yield WithoutShell(pool)
        elif implementation == SCRIPT:
            yield WithReceipts(await batched.connect(pool, bytes(tmp_path), "owner", Patience(30), nursery))
        else:
            yield WithReceipts(await direct.connect(pool, bytes(tmp_path), "owner"))


def lay_out(directory, files, mtime):
    """Bytes go into an existing file in place, which is the hardest kind of write to notice."""
    for name, wanted in files.items():
        path = directory / name
        if wanted is UNTOUCHED:
            if not path.exists():
                os.link(directory.with_name("original"), path)
            lay_out(directory, {name: OLD}, LONG_AGO)
            continue
        if isinstance(wanted, Successor):
            path.rename(directory.with_name("predecessor"))
        if not (isinstance(wanted, bytes) and path.is_file()):
            path.unlink(missing_ok=True)
        if isinstance(wanted, bytes):
            path.write_bytes(wanted)
            os.utime(path, (mtime, mtime))
        elif isinstance(wanted, str):
            path.symlink_to(wanted)
        elif wanted == DIRECTORY:
            path.mkdir()


def describe(path):
    return os.readlink(path) if path.is_symlink() else DIRECTORY if path.is_dir() else path.read_bytes()


def make_step(directory, base, *, op, pieces=None, to=None, **fields):
    fields = {"base": base, "base_is_required": True, "destination": to and bytes(directory / to), **fields}
    change = Change(op, bytes(directory / "f"), **fields)
    if not pieces:
        return Step(change)
    spool = directory.with_name("spool")
    with spool.open("wb") as file:
        for offset, piece in pieces.items():
            os.pwrite(file.fileno(), piece, offset)
    return Step(change, Payload(spool, change.extents))


# With no shell there are no links.
@pytest.mark.parametrize(
    ("table", "implementation"),
    [each for each in product(TABLES, IMPLEMENTATIONS) if each != ("by another link", NO_SHELL)],
)
async def test_the_rule(sandbox, implementation, table, tmp_path):
    """A table's cases share one connection, which costs more than any of them."""
    found, expected = {}, {}
    for number, (name, case) in enumerate(TABLES[table].items()):
        if implementation != NO_SHELL or not needs_a_shell(case.change):
            expected[name] = case.differs.get(implementation, case.result)
            result = await result_of(case, sandbox, tmp_path / str(number))
            found[name] = replace(result, on_base=None) if expected[name].on_base is None else result
    assert found == expected != {}


@pytest.mark.parametrize("implementation", [COREUTILS, BUSYBOX])
async def test_a_link_gives_the_number_that_stats_lack(sandbox, implementation, tmp_path):
    lay_out(tmp_path, {"f": OLD}, LONG_AGO)
    outcome = await sandbox.deliver(make_step(tmp_path, None, **LINK))
    *_, number, _, birth = stats.fields(bytes(tmp_path / "f"))
    assert (outcome.stat.size, outcome.linked_inode) == (len(OLD), number ^ birth * (implementation == COREUTILS))


@pytest.mark.parametrize("implementation", [SCRIPT, COREUTILS, BUSYBOX])
async def test_an_append_misses_a_file_made_after_every_link_was_removed(sandbox, tmp_path):
    """A filesystem such as ext4 gives the new file the old one's number."""
    (directory := tmp_path / "files").mkdir()
    lay_out(directory, {"f": OLD}, LONG_AGO)
    number = await linked(sandbox, directory)
    step = make_step(directory, (await sandbox.stat(bytes(directory / "f"))).version, linked_inode=number, **APPEND)
    await trio.sleep(0.02)  # Files are dated by a coarse clock.
    for path in (tmp_path / "other", directory / "f"):
        path.unlink()
    (directory / "f").write_bytes(THEIRS)
    assert ((await sandbox.deliver(step)).error, (directory / "f").read_bytes()) == (errno.ESTALE, THEIRS)


@pytest.mark.parametrize("implementation", [SCRIPT])
@pytest.mark.parametrize("change", [APPEND | {"linked_inode": 1}, {"op": Op.SETATTR, "mode": 0o600}])
async def test_a_later_file_with_the_same_number_is_another(sandbox, change, tmp_path):
    """No filesystem promises to use a number again, so the base is dated back instead."""
    (directory := tmp_path / "files").mkdir()
    lay_out(directory, {"f": OLD}, LONG_AGO)
    found = await sandbox.stat(bytes(directory / "f"))
    base = found.version._replace(size=1, ctime_ns=found.ctime_ns - DAY * 10**9)
    outcome = await sandbox.deliver(make_step(directory, base, **change))
    assert outcome.error == (errno.ESTALE if found.birth_ns else 0)


async def linked(sandbox, directory):
    """Gives "f" a link outside its directory, and returns the number that a mount would then check."""
    outcome = await sandbox.deliver(make_step(directory, None, op=Op.LINK, to="../other"))
    return outcome.linked_inode or outcome.stat.inode


async def result_of(case, sandbox, scratch):
    directory = scratch / "files"
    directory.mkdir(parents=True)
    lay_out(directory, case.start, LONG_AGO)
    if case.change["op"] is not Op.WRITE and case.start.get("f") == OLD:
        os.link(directory / "f", scratch / "original")  # So that the file can be put back after it has lost its name.
    base = (await sandbox.stat(bytes(directory / "f"))).version if case.start else None
    replaces = (await sandbox.stat(bytes(directory / "g"))).version if "g" in case.start else None
    number = {"linked_inode": await linked(sandbox, directory)} if "linked_inode" in case.change else {}
    step = make_step(directory, base, replaces=replaces, **case.change | number)
    lay_out(directory, case.meanwhile, LONG_AGO + DAY)
    if case.killed is not None:
        began = time.time()
        await sandbox.interrupt(step)
        killed_at = max((path.lstat().st_mtime for path in directory.iterdir()), default=began)
        lay_out(directory, case.killed, killed_at)
        lay_out(directory, case.then, killed_at + case.then_after)

    outcome = await sandbox.deliver(step)

    files = {path.name: describe(path) for path in directory.iterdir()}
    assert outcome.kept_replaced == ("kept" in files) or outcome.conflict
    return Result(files, outcome.error, outcome.conflict, outcome.applied_on_base)
