"""Random calls, made on the subject and on a local twin."""

import collections
import errno
import itertools
import os
import random
import shutil
import stat
import sys
import tempfile
import threading
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE
from tests.model.trees import Facts, RealTree

LONG_AGO_NS = 1_500_000_000 * 10**9
MOST_OPEN = 4
FRESH_SECONDS = 35
EVENTS = ("second writer", "link cut", "link loses a reply", "restart", "drop caches", "compare trees")

# Around a page, a file that is fetched whole, and a write that is staged.
sizes = st.sampled_from([0, 1, 1, 7, 7, 100, 100, 4095, 4096, 4097, 20_000, 300_000, 600_000])
picks = st.integers(0, 255)
names = st.sampled_from(["a", "b", "c d", "é.lock"])
modes = st.sampled_from([0o700, 0o750, 0o755, 0o777])  # The twin's owner need not be root.
creating = st.sampled_from([os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, 0])
writing = st.sampled_from([os.O_TRUNC, os.O_APPEND, 0])


class Divergence(BaseException):
    """Not an Exception, since Hypothesis would replay the calls, and timing seldom repeats."""


class Where(NamedTuple):
    """An entry that exists, chosen by number, or a name below one. So most calls succeed, and every refusal is met."""

    pick: int
    name: str | None
    likely: str  # The kind of entry that it prefers: f for files, d for directories, or anything.


def old(likely):
    return st.builds(Where, picks, st.none(), st.just(likely))


new = st.builds(Where, picks, names, st.just("d"))
stray = st.builds(Where, picks, st.none() | names, st.just(""))
files = st.one_of(old("f"), old("f"), new, stray)
anything = st.one_of(old(""), old("f"), new, stray)
vacancies = st.one_of(new, new, stray)


class Opened(NamedTuple):
    ours: object
    twin: int
    flags: int

    def __repr__(self):
        return f"<fd {self.twin}>"


class Model(RuleBasedStateMachine):
    def __init__(self, subject, top, counts):
        super().__init__()
        self.subject, self.top, self.counts = subject, top, counts
        self.is_exact = subject.target.meets("batched")
        self.twin = RealTree(tempfile.mkdtemp())
        self.sandbox = RealTree(subject.box.backing / top)
        self.ours = subject.tree(top)
        self.opened = []
        self.linked = set()  # The twin's inodes that were ever given a second name.
        self.serials = itertools.count()
        self.cuts = []
        self.history = []
        self.ours.mkdir("")
        self.twin.chmod("", 0o755)
        self.both("mkdir", "a")
        self.both("write_file", "b", self.data(100), os.O_CREAT)

    def teardown(self):
        try:
            if not isinstance(sys.exception(), Divergence):
                self.close_all()
                self.check_everything()
        finally:
            self.heal()
            shutil.rmtree(self.twin.top)
            shutil.rmtree(self.sandbox.top)

    def heal(self):
        for cut in self.cuts:
            cut.join()
        self.subject.box.control(heal=True)

    # Choosing and comparing

    def path(self, where):
        entries = sorted(str(path.relative_to(self.twin.top)) for path in self.twin.top.rglob("*"))
        test = {"f": stat.S_ISREG, "d": stat.S_ISDIR}.get(where.likely, bool)
        choices = [entry for entry in entries if test(self.twin.stat(entry).mode)]
        if where.name:  # Not below a symlink, which only a kernel follows.
            choices = ["", *(entry for entry in choices if not (self.twin.top / entry).is_symlink())]
        return os.path.join(choices[where.pick % len(choices)] if choices else "a", where.name or "").rstrip("/")

    def is_special(self, path):
        """Opening it would follow a link, or wait for the other end of a FIFO."""
        return (self.twin.top / path).is_symlink() or (self.twin.top / path).is_fifo()

    def handle(self, pick, lacking=None):
        choices = [each for each in self.opened if each.flags & os.O_ACCMODE != lacking]
        return choices[pick % len(choices)] if choices else None

    def data(self, size):
        return random.Random(next(self.serials)).randbytes(size)

    def both(self, call, *arguments):
        """Returns the two results, or None if both failed alike."""
        self.note(call, *arguments)
        results = []
        for side in ("ours", "twin"):
            own = [getattr(each, side) if isinstance(each, Opened) else each for each in arguments]
            results.append(_attempt(getattr(getattr(self, side), call), *own))
        ours, twin = results
        if call == "open" and not (isinstance(ours, str) or isinstance(twin, str)):
            return ours, twin
        self.require_same({call: self.comparable(ours)}, {call: self.comparable(twin)})
        if isinstance(twin, str) and twin in errno.errorcode.values():
            self.history[-1] += f" -> {twin}"
        return None

    def note(self, event, *arguments):
        self.counts[event] += 1
        shown = (f"<{len(each)} bytes>" if isinstance(each, bytes) else repr(each) for each in arguments)
        self.history.append(" ".join((event, *shown)))

    def require_same(self, found, expected):
        keys = sorted(key for key in found.keys() | expected.keys() if found.get(key) != expected.get(key))
        differences = [f"{key!r}: {found.get(key)}, where the twin has {expected.get(key)}" for key in keys]
        if differences:
            top = self.sandbox.top
            held = [f"{stat.filemode(path.lstat().st_mode)} {path.relative_to(top)}" for path in top.rglob("*")]
            raise Divergence("\n".join([*differences, "the sandbox has:", *held, "after:", *self.history]))

    def comparable(self, result):
        if isinstance(result, bytes):
            return len(result), zlib.crc32(result)
        if not isinstance(result, Facts):
            return result
        return Facts(
            oct(result.mode),
            None if stat.S_ISDIR(result.mode) else result.size,
            result.links if self.is_exact else None,
            result.mtime_ns if result.mtime_ns < 1.1 * LONG_AGO_NS else "recent",
        )

    def snapshot(self, tree, path=""):
        facts = tree.stat(path)
        found = {path: self.comparable(facts)}
        if stat.S_ISDIR(facts.mode):
            for name in tree.listdir(path):
                found |= self.snapshot(tree, os.path.join(path, name))
        elif stat.S_ISREG(facts.mode):
            found[path] += (self.comparable(tree.read_file(path)),)
        elif stat.S_ISLNK(facts.mode):
            found[path] += (tree.readlink(path),)
        return found

    def close_all(self):
        while self.opened:
            self.close(self.opened[-1])

    def close(self, handle):
        """What is written to a removed name reaches the file's other links only if the mount sees one before this."""
        if os.fstat(handle.twin).st_ino in self.linked:
            self.snapshot(self.ours)
        self.opened.remove(handle)
        self.both("close", handle)

    # Calls by name

    @rule(where=anything, call=st.sampled_from(["stat", "readlink", "listdir", "read_file"]))
    def look(self, where, call):
        if call in ("stat", "readlink") or not self.is_special(self.path(where)):
            self.both(call, self.path(where))

    @rule(where=files, size=sizes, create=creating, how=writing)
    def write_file(self, where, size, create, how):
        if not self.is_special(self.path(where)):
            self.both("write_file", self.path(where), self.data(size), create | how)

    @rule(where=files, size=sizes)
    def truncate(self, where, size):
        path = self.path(where)
        if not self.is_special(path) and getattr(_attempt(self.twin.stat, path), "size", None) != size:
            self.both("truncate", path, size)

    @rule(where=anything, mode=modes)
    def chmod(self, where, mode):
        if not (self.twin.top / self.path(where)).is_symlink():
            self.both("chmod", self.path(where), mode)

    @rule(where=anything)
    def utime(self, where):
        """A new file moves its directory's time when it is delivered, so a directory is not left looking old."""
        path = self.path(where)
        is_directory = (self.twin.top / path).is_dir() and not self.is_special(path)
        if is_directory:
            self.close_all()
        self.both("utime", path, LONG_AGO_NS + next(self.serials) * 10**9)
        if is_directory:
            self.check_everything()
            self.both("utime", path, time.time_ns())

    @rule(where=vacancies)
    def mkdir(self, where):
        self.both("mkdir", self.path(where))

    @rule(where=vacancies, leads_to=st.sampled_from(["a", "b/c", "nowhere", None]))
    def make_special(self, where, leads_to):
        if leads_to:
            self.both("symlink", self.path(where), leads_to)
        elif self.is_exact:
            self.both("mkfifo", self.path(where))

    @precondition(lambda self: self.is_exact)
    @rule(source=files, where=vacancies)
    def link(self, source, where):
        if not self.is_special(self.path(source)):
            self.both("link", self.path(source), self.path(where))
            self.linked |= {each.lstat().st_ino for each in self.twin.top.rglob("*") if _is_hard_linked(each)}

    @rule(where=files)
    def unlink(self, where):
        self.both("unlink", self.path(where))

    @rule(where=old("d") | stray)
    def rmdir(self, where):
        self.both("rmdir", self.path(where))

    @rule(source=anything, where=anything, flags=st.sampled_from([0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE]))
    def rename(self, source, where, flags):
        if self.is_exact or flags != RENAME_EXCHANGE:
            self.both("rename", self.path(source), self.path(where), flags)

    # Calls on open files

    @precondition(lambda self: len(self.opened) < MOST_OPEN)
    @rule(where=files, create=creating, how=writing, access=st.sampled_from([os.O_RDWR, os.O_WRONLY, os.O_RDONLY]))
    def open(self, where, create, how, access):
        path, flags = self.path(where), access | create | (0 if access == os.O_RDONLY else how)
        if not (self.is_special(path) or (self.twin.top / path).is_dir()) and (pair := self.both("open", path, flags)):
            self.opened.append(Opened(*pair, flags))
            self.history[-1] += f" -> {self.opened[-1]}"

    @precondition(lambda self: self.handle(0, os.O_WRONLY))
    @rule(pick=picks, offset=sizes, length=sizes.filter(bool))
    def read(self, pick, offset, length):
        self.both("read", self.handle(pick, os.O_WRONLY), offset, length)

    @precondition(lambda self: self.handle(0, os.O_RDONLY))
    @rule(pick=picks, offset=sizes, size=sizes.filter(bool))
    def write(self, pick, offset, size):
        self.both("write", self.handle(pick, os.O_RDONLY), offset, self.data(size))

    @precondition(lambda self: self.handle(0, os.O_RDONLY))
    @rule(pick=picks, size=sizes)
    def ftruncate(self, pick, size):
        self.both("ftruncate", self.handle(pick, os.O_RDONLY), size)

    @precondition(lambda self: self.opened)
    @rule(pick=picks, mode=modes, call=st.sampled_from(["fstat", "fstat", "fchmod", "fsync", "close", "close"]))
    def use(self, pick, mode, call):
        handle = self.handle(pick)
        if call == "close":
            self.close(handle)
        else:
            self.both(call, handle, *[mode] * (call == "fchmod"))

    # What happens to a mount

    @rule(where=anything, other=vacancies, size=sizes, call=st.sampled_from(["write", "append", "remove", "move"]))
    def second_writer(self, where, other, size, call):
        """It leaves open files alone, since what happens to those is meant to differ from a local disk."""
        path, destination = self.path(where), self.path(other)
        held = {os.fstat(each.twin).st_ino for each in self.opened}
        touched = [self.twin.top / path, self.twin.top / destination, *(self.twin.top / path).rglob("*")]
        if self.is_special(path) or any(os.path.lexists(each) and each.lstat().st_ino in held for each in touched):
            return
        act = {
            "write": ("write_file", path, self.data(size), os.O_CREAT | os.O_TRUNC),
            "append": ("write_file", path, self.data(size), os.O_CREAT | os.O_APPEND),
            "remove": ("rmdir" if touched[0].is_dir() else "unlink", path),
            "move": ("rename", path, destination, RENAME_NOREPLACE),
        }[call]
        self.sync()
        self.note("second writer", *act)
        before = _attempt(self.twin.read_file, path)
        [error] = {_attempt(getattr(tree, act[0]), *act[1:]) for tree in (self.sandbox, self.twin)}
        if act[0] == "write_file" and not error and (not self.is_exact or self.twin.read_file(path) == before):
            # A new version can have the old bytes, and Direct can show new bytes ahead of their version.
            # A time to wait for tells when the subject has both.
            marked = LONG_AGO_NS + next(self.serials) * 10**9
            for tree in (self.sandbox, self.twin):
                tree.utime(path, marked)

        def look(tree):
            """The kernel may still hold a name that listings no longer have."""
            whole = _attempt(self.snapshot, tree)
            names = {f"lstat {each}": self.comparable(_attempt(tree.stat, each)) for each in (path, destination)}
            return names | (whole if isinstance(whole, dict) else {"": whole})

        expected, deadline = look(self.twin), time.monotonic() + FRESH_SECONDS
        time.sleep(0.01)
        while (shown := look(self.ours)) != expected and time.monotonic() < deadline:
            time.sleep(0.02)
        self.require_same(shown, expected)

    @rule(
        delay=st.sampled_from([0, 0.002, 0.01, 0.03]), harm=st.sampled_from(["cut", "loses a reply", None, None, None])
    )
    def harm_the_link(self, delay, harm):
        if harm == "cut":
            self.cuts.append(threading.Timer(delay, self.subject.box.link.reset))
            self.cuts[-1].start()
        elif harm:
            self.subject.box.control(heal=True, fail={"route": "*", "status": 0, "after": True})
        if harm:
            self.note(f"link {harm}", delay)

    @rule()
    def restart(self):
        if self.counts.total() < self.subject.restart_every * (self.counts["restart"] + 1):
            return
        self.close_all()
        self.note("restart")
        self.heal()  # A mount that cannot reach the sandbox at its start just exits.
        self.subject.restart()
        self.ours = self.subject.tree(self.top)

    @rule()
    def drop_caches(self):
        if self.history[-1] != "drop caches":
            self.note("drop caches")
            self.subject.drop_caches(self.top)

    @rule(pick=picks)
    def check_sometimes(self, pick):
        """A check delivers everything, so frequent ones would keep the outbox short."""
        if pick % 4 == 1:
            self.check_everything()

    def sync(self):
        outcome = _attempt(self.subject.sync)
        self.require_same({"sync": outcome, "log": self.subject.complaints()}, {"sync": None, "log": []})

    def check_everything(self):
        expected = self.snapshot(self.twin)
        self.note("compare trees")
        self.require_same(self.snapshot(self.ours), expected)
        self.sync()
        self.history.append("sync")
        self.require_same(self.snapshot(self.sandbox), expected)


def _is_hard_linked(path):
    return path.is_file() and path.lstat().st_nlink > 1


def _attempt(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def run_model(subject, *, examples, steps, random_seed, counts=None):
    """Returns how many calls and events of each kind there were. Timing decides much, so nothing is shrunk."""
    counts = collections.Counter() if counts is None else counts

    @seed(random_seed)
    def make():
        return Model(subject, Path(tempfile.mktemp(dir="")).name, counts)

    limits = {"max_examples": examples, "stateful_step_count": steps, "phases": [Phase.generate]}
    try:
        run_state_machine_as_test(
            make, settings=settings(deadline=None, database=None, suppress_health_check=list(HealthCheck), **limits)
        )
    except Divergence as divergence:
        raise AssertionError(divergence) from None
    return counts
