"""The script is killed at each step of each kind of change, and the change is sent again."""

import errno
import itertools
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sandboxmount import bundle
from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE, Change, Op, Version
from sandboxmount.remote.batched import replies, requests, script
from sandboxmount.remote.batched.script import frames, protocol
from sandboxmount.remote.transport import Part, Step
from tests.remote.batched import executioner
from tests.remote.batched.pythons import find_python

LONG_AGO_NS = 1_600_000_000 * 10**9
OLD, OTHER, NEW = b"the old contents", b"another file", b"0123456789"
BEFORE = {"a": OLD, "b": OTHER, "locked": (OLD, 0o444), "d": "directory"}
GONE = None


@dataclass
class Case:
    op: str
    name: str
    after: dict  # How the directory differs from BEFORE.
    fields: dict = field(default_factory=dict)
    staged: bool = False
    volume: bool = False
    error: int = 0


def writing(name, after, *, staged=False, error=0, **fields):
    whole = {"extents": ((0, len(NEW)),), "size": len(NEW), "conflict_name": b"copy"}
    return Case("write", name, after, whole | fields, staged=staged, error=error)


STALE = Version(1, 1, 1, 1)
PATCH = {"extents": ((1, 5), (12, 18)), "keep": 8, "size": 20}
PATCHED = b"t0123ld \0\0\0\x00456789\0\0"
CASES = {
    "create": writing("n", {"n": NEW}, create=True),
    "create staged": writing("n", {"n": NEW}, create=True, staged=True),
    "create read-only": writing("n", {"n": (NEW, 0o444)}, create=True, mode=0o444),
    "create exclusive": writing("n", {"n": NEW}, create=True, exclusive=True, conflict_name=None),
    "create refused": writing("a", {}, create=True, exclusive=True, conflict_name=None, error=errno.EEXIST),
    "overwrite": writing("a", {"a": NEW}, keep=0),
    "overwrite staged": writing("a", {"a": NEW}, keep=0, staged=True),
    "overwrite read-only": writing("locked", {"locked": (NEW, 0o444)}, keep=0),
    "patch": writing("a", {"a": PATCHED}, **PATCH),
    "truncate": writing("a", {"a": OLD[:3]}, extents=(), keep=3, size=3),
    "conflict": writing("a", {"copy": NEW}, keep=0, base=STALE),
    "conflicting patch": writing("a", {"copy": PATCHED}, base=STALE, **PATCH),
    "append": writing("a", {"a": OLD + NEW}, append=True),
    "append staged": writing("a", {"a": OLD + NEW}, append=True, staged=True),
    "append creating": writing("n", {"n": NEW}, append=True, create=True),
    "append read-only": writing("locked", {"locked": (OLD + NEW, 0o444)}, append=True),
    "mkdir": Case("mkdir", "n", {"n": "directory"}, {"base_is_required": False}),
    "mknod": Case("mknod", "n", {"n": "fifo"}, {"mode": stat.S_IFIFO | 0o644}),
    "symlink": Case("symlink", "n", {"n": "-> a"}, {"target": b"a"}),
    "link": Case("link", "a", {"n": OLD}, {"destination": "n"}),
    "rename": Case("rename", "a", {"a": GONE, "n": OLD}, {"destination": "n", "flags": RENAME_NOREPLACE}),
    "rename over": Case("rename", "a", {"a": GONE, "b": OLD}, {"destination": "b"}),
    "exchange": Case("rename", "a", {"a": OTHER, "b": OLD}, {"destination": "b", "flags": RENAME_EXCHANGE}),
    "rename on a volume": Case("rename", "a", {"a": GONE, "n": OLD}, {"destination": "n"}, volume=True),
    "rename over on a volume": Case("rename", "a", {"a": GONE, "b": OLD}, {"destination": "b"}, volume=True),
    "unlink": Case("unlink", "a", {"a": GONE}, {"base_is_required": False}),
    "rmdir": Case("rmdir", "d", {"d": GONE}, {"base_is_required": False}),
    "setattr": Case("setattr", "a", {"a": (OLD, 0o600)}, {"mode": 0o600, "mtime_ns": 10**18}),
}


@pytest.fixture(scope="module")
def runner():
    python = find_python("3.8") or sys.executable
    command = [python, "-I", "-S", "-B", "-X", "utf8", executioner.__file__, *bundle.command(script)[-2:]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


class Delivery:
    """One case's change, and fresh files to make it to."""

    def __init__(self, runner, top, case):
        self.runner, self.top, self.case = runner, top, case
        self.files, self.staging = top / "files", top / "private" / "owner"
        self._lay_out()
        fields = {"base_is_required": True, "base": self._version(case.name), **case.fields}
        if name := fields.get("destination"):
            fields |= {"destination": bytes(self.files / name), "replaces": self._version(name)}
        self.change = Change(Op(case.op), bytes(self.files / case.name), **fields)
        self.write_request(expires=time.time() + 600)

    def write_request(self, expires):
        parts = (Part("part.0", 4), Part("part.1", len(NEW) - 4)) if self.case.staged else ()
        head = requests.apply([Step(self.change, parts=parts)], expires, [])
        inline = b"" if self.case.staged else NEW[: self.change.length]
        (self.top / "request").write_bytes(frames.encode(head | {"serial": 0, "staging": str(self.staging)}, inline))

    def _lay_out(self):
        for directory in (self.files, self.staging.parent):
            shutil.rmtree(directory, ignore_errors=True)
        (self.files / "d").mkdir(parents=True)
        self.staging.parent.mkdir(0o700)
        self.staging.mkdir(0o700)
        for name, data, mode in (("a", OLD, 0o644), ("b", OTHER, 0o644), ("locked", OLD, 0o444)):
            self.put(name, data, mode)
            os.utime(self.files / name, ns=(LONG_AGO_NS, LONG_AGO_NS))
        if self.case.staged:
            (self.staging / "part.0").write_bytes(NEW[:4])
            (self.staging / "part.1").write_bytes(NEW[4:])
        for path in (self.top, *self.top.rglob("*")):
            give_away(path)

    def _version(self, name):
        if not (self.files / name).exists():
            return None
        info = (self.files / name).stat()
        return Version(info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)

    def put(self, name, data, mode=0o644):
        (self.files / name).write_bytes(data)
        (self.files / name).chmod(mode)
        give_away(self.files / name)

    def is_killed_at(self, step):
        order = {"request": str(self.top / "request"), "reply": str(self.top / "reply"), "volume": self.case.volume}
        print(json.dumps(order | {"step": step}), file=self.runner.stdin, flush=True)
        status = int(self.runner.stdout.readline())
        assert status in (0, signal.SIGKILL)
        return status != 0

    def finish(self):
        assert not self.is_killed_at(None)
        decoder = frames.Decoder(protocol.MAX_REPLY_HEAD, protocol.MAX_REPLY_BLOB)
        decoder.feed((self.top / "reply").read_bytes())
        outcomes = replies.Outcomes([Step(self.change)])
        outcomes.add(*decoder.take())
        [outcome] = outcomes.gathered
        return outcome

    def state(self):
        return {path.name: describe(path) for path in self.files.iterdir()}


def give_away(path):
    if os.geteuid() == 0:  # Root would never need to borrow write permission.
        os.chown(path, executioner.NOBODY, executioner.NOBODY)


def describe(path):
    mode = path.lstat().st_mode
    if stat.S_ISREG(mode):
        return path.read_bytes() if stat.S_IMODE(mode) == 0o644 else (path.read_bytes(), stat.S_IMODE(mode))
    return f"-> {path.readlink()}" if stat.S_ISLNK(mode) else "directory" if stat.S_ISDIR(mode) else "fifo"


@pytest.fixture
def kills(runner):
    """Yields the case's delivery, killed at one step after another."""

    def each(case):
        for step in itertools.count():
            delivery = Delivery(runner, Path(top), case)
            if not delivery.is_killed_at(step):
                assert step >= 5
                return
            yield delivery

    with tempfile.TemporaryDirectory(prefix="kills-") as top:
        yield each


@pytest.mark.parametrize("name", CASES)
def test_a_retry_finishes_the_change_once(kills, name):
    case = CASES[name]
    expected = {name: found for name, found in (BEFORE | case.after).items() if found is not GONE}
    for step, delivery in enumerate(kills(case)):
        outcome = delivery.finish()
        assert delivery.state() == expected, step
        assert (outcome.error, outcome.conflict) == (case.error, "copy" in expected), step
        # Otherwise the file's next write would conflict with this one.
        assert outcome.applied_on_base or case.error or outcome.conflict or case.fields.get("append"), step
        assert set(os.listdir(delivery.staging)) - {"disturbed.log"} == {delivery.change.id}, step


@pytest.mark.parametrize("name", ["create", "create exclusive", "overwrite", "rename on a volume"])
def test_a_retry_spares_what_was_written_since_the_kill(kills, name):
    victim = CASES[name].fields.get("destination", CASES[name].name)
    for step, delivery in enumerate(kills(CASES[name])):
        delivery.put(victim, b"Friday")
        delivery.finish()
        assert delivery.state()[victim] == b"Friday", step


def test_a_late_duplicate_does_not_finish_a_killed_change(kills):
    for step, delivery in enumerate(kills(CASES["unlink"])):
        left = delivery.state()
        delivery.write_request(expires=time.time() - 1)
        assert not delivery.is_killed_at(None)
        assert delivery.state() == left, step


def test_a_retried_unlink_spares_a_new_file_with_the_old_inode(kills):
    retries = 0
    for delivery in kills(CASES["unlink"]):
        if not (delivery.files / "a").exists():
            retries += 1
            delivery.put("a", b"Friday")
            assert not delivery.finish().error
            assert delivery.state()["a"] == b"Friday"
    assert retries


def test_a_retried_append_finds_its_bytes_among_those_of_others(kills):
    for step, delivery in enumerate(kills(CASES["append"])):
        left = delivery.state()["a"]
        if left in (OLD, OLD + NEW):
            delivery.put("a", left + b"theirs")
            delivery.finish()
            assert delivery.state()["a"] == (left + b"theirs" + NEW if left == OLD else left + b"theirs"), step
