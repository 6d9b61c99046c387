"""Random lock calls by processes on both sides of a mount, each compared with the same call by a twin on a local disk.

The kernel is the model. There is one allowed difference: what ends with no unlock call on this machine (an open file's
lock at its close, a dead process's locks, an interrupted wait) may reach the sandbox only by the next `sync`.
"""

import collections
import contextlib
import itertools
import math
import os
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.targets import Target
from tests.model.lock_processes import Caller, last_byte

SIDES = ("here", "here", "here", "there", "there")
FILES = ("a", "a", "a", "b")
MOST_DESCRIPTORS = 4
MOST_WAITERS = 2
STARTS = (0, 0, 1, 2, 3, 4, 6, 8, 2**30, 2**40)
LENGTHS = (0, 0, 1, 1, 2, 3, 5, 2**30)  # 0 reaches to the end of the file.
EVENTS = ("granted", "refused", "reported", "granted after a wait", "interrupted", "killed")


class Descriptor(NamedTuple):
    file: str
    number: int  # The twin's.


class Claim(NamedTuple):
    file: str
    is_flock: bool
    is_exclusive: bool
    start: int = 0
    end: float = math.inf

    def conflicts_with(self, other):
        is_same_place = self[:2] == other[:2] and self.start <= other.end and other.start <= self.end
        return is_same_place and (self.is_exclusive or other.is_exclusive)


class Pair:
    """A process under test, and its twin."""

    def __init__(self, name, side, directory, twins_directory):
        self.name, self.side, self._directories = name, side, (directory, twins_directory)
        self.start()

    def start(self):
        self.subject, self.twin = map(Caller, self._directories)
        self.slots = {}
        self.awaited = None

    def kill(self):
        self.twin.kill()
        self.subject.kill()

    def locks(self, slot):
        return self.twin.locks(self.slots[slot].number)


class Run:
    def __init__(self, pairs, sync, seed):
        self.counts = collections.Counter()
        self.history = []
        self._pairs, self._sync = pairs, sync
        self._random = random.Random(seed)
        self._slot_numbers = itertools.count()
        self._is_sandbox_behind = False

    def step(self):
        pair = self._random.choice(self._pairs)
        if pair.side == "there":
            self._catch_up()
        if pair.awaited:
            acts = {self._interrupt: 3, self._kill: 1, lambda _: None: 8}
        elif not pair.slots:
            acts = {self._open: 1}
        else:
            acts = {self._flock: 20, self._lock_range: 36, self._ask: 14, self._close: 9, self._kill: 1}
            if len(pair.slots) < MOST_DESCRIPTORS:
                acts |= {self._open: 9, self._dup: 4}
        self._random.choices(list(acts), acts.values())[0](pair)
        self._check_waiters()

    def finish(self):
        """Once this machine's processes are dead, all that the sandbox's see is each other."""
        for pair in self._pairs:
            if pair.awaited:
                self._interrupt(pair)
                self._check_waiters()
        for pair in self._pairs:
            if pair.side == "here":
                self._kill(pair)
        self._catch_up()
        pair = self._pairs[-1]
        for file in sorted(set(FILES)):
            slot = self._add_slot(pair, file, "open_as", file, os.O_RDWR)
            self._compare(pair, "try_flock", slot, "LOCK_EX")
            self._compare(pair, "control", slot, "F_OFD_SETLK", "F_WRLCK", 0, 0)

    def _catch_up(self):
        if self._is_sandbox_behind:
            self.history.append("sync")
            self._sync()
            self._is_sandbox_behind = False

    def _open(self, pair):
        file = self._random.choice(FILES)
        self._add_slot(pair, file, "open_as", file, self._random.choice([os.O_RDWR] * 6 + [os.O_RDONLY, os.O_WRONLY]))

    def _dup(self, pair):
        original = self._slot_of(pair)
        self._add_slot(pair, pair.slots[original].file, "dup", original)

    def _add_slot(self, pair, file, name, *arguments):
        slot = next(self._slot_numbers)
        number, found = self._call_both(pair, name, slot, *arguments)
        assert isinstance(found, int), found
        pair.slots[slot] = Descriptor(file, number)
        return slot

    def _close(self, pair):
        slot = self._slot_of(pair)
        self._is_sandbox_behind |= pair.side == "here" and any(held.kind != "POSIX" for held in pair.locks(slot))
        self._compare(pair, "close", slot)
        del pair.slots[slot]

    def _kill(self, pair):
        self._note(pair, "killed")
        self._is_sandbox_behind |= pair.side == "here"
        pair.kill()
        pair.start()

    def _interrupt(self, pair):
        self._note(pair, "interrupted")
        self._is_sandbox_behind |= pair.side == "here"
        for caller in (pair.twin, pair.subject):
            caller.interrupt()
            assert (result := caller.result()) == "EINTR", f"the interrupted call gave {result}"
        pair.awaited = None

    def _flock(self, pair):
        slot, operation = self._slot_of(pair), self._random.choice(["LOCK_SH", "LOCK_SH", "LOCK_EX", "LOCK_UN"])
        claim = Claim(pair.slots[slot].file, is_flock=True, is_exclusive=operation == "LOCK_EX")
        converts = any(held.kind == "FLOCK" for held in pair.locks(slot))
        if operation == "LOCK_UN" or (converts and self._has_rival(claim)):
            # A conversion need not be atomic, so a waiter might or might not get in between.
            self._compare(pair, "flock", slot, "LOCK_UN")
        else:
            self._take(pair, claim, ("try_flock", slot, operation), ("flock", slot, operation), converts)

    def _lock_range(self, pair):
        slot, command = self._slot_of(pair), self._random.choice(["F_SETLK", "F_OFD_SETLK"])
        mode, (start, length) = self._random.choice(["F_RDLCK", "F_WRLCK", "F_UNLCK"]), self._range()
        at_once, waiting = (("control", slot, each, mode, start, length) for each in (command, f"{command}W"))
        if mode == "F_UNLCK":
            self._compare(pair, *at_once)
        else:
            claim = Claim(pair.slots[slot].file, False, mode == "F_WRLCK", start, last_byte(start, length))
            self._take(pair, claim, at_once, waiting)

    def _take(self, pair, claim, at_once, waiting, gives_up_a_lock=False):
        """Waiters never want the same bytes, since either could win."""
        may_wait = sum(bool(each.awaited) for each in self._pairs) < MOST_WAITERS and not self._has_rival(claim)
        if not may_wait or self._random.random() < 0.6:
            self.counts["refused" if self._compare(pair, *at_once) else "granted"] += 1
            return
        pair.twin.send(*waiting)
        if not pair.twin.is_waiting():
            if (expected := pair.twin.result()) != "EDEADLOCK":  # The mount looks for no deadlocks.
                self._note(pair, "calls", *waiting)
                assert (found := pair.subject.call(*waiting)) == expected, f"it gave {found}, not {expected}"
            return
        if gives_up_a_lock:  # Nothing would tell us when a call that is still waiting has done so.
            self._note(pair, "calls", *at_once)
            assert (found := pair.subject.call(*at_once)) == "EAGAIN", f"it gave {found}, not EAGAIN"
        self._note(pair, "calls", *waiting, "and waits")
        pair.subject.send(*waiting)
        pair.subject.is_waiting()  # A signal must find it in the call.
        pair.awaited = claim

    def _has_rival(self, claim):
        return any(pair.awaited and pair.awaited.conflicts_with(claim) for pair in self._pairs)

    def _check_waiters(self):
        for pair in self._pairs:
            if pair.awaited and not pair.twin.is_waiting():
                self._note(pair, "granted after a wait")
                pair.awaited = None
                assert (found := pair.subject.result()) == pair.twin.result(), f"the wait ended with {found}"
                self._check_waiters()  # A grant can turn an exclusive lock into a shared one.
                return
        for pair in self._pairs:
            if pair.awaited:
                assert not pair.subject.has_result(), f"{pair.name} should still wait, but got {pair.subject.result()}"

    def _ask(self, pair):
        """Of several locks that are in the way, any may be reported."""
        slot, command = self._slot_of(pair), self._random.choice(["F_GETLK", "F_OFD_GETLK"])
        mode, (start, length) = self._random.choice(["F_RDLCK", "F_WRLCK"]), self._range()
        expected, found = self._call_both(pair, "control", slot, command, mode, start, length)
        assert type(found) is type(expected), f"it reported {found}, not {expected}"
        if not found:
            return
        self.counts["reported"] += 1
        found_mode, found_start, found_length, pid = found
        file, place = pair.slots[slot].file, (found_start, last_byte(found_start, found_length))
        wanted = Claim(file, False, mode == "F_WRLCK", start, last_byte(start, length))
        assert wanted.conflicts_with(Claim(file, False, found_mode == "WRITE", *place)), f"{found} is not in the way"
        own_kind = "POSIX" if command == "F_GETLK" else "OFDLCK"
        holders = [
            (other, held.kind)
            for other in self._pairs
            for each in other.slots
            for held in other.locks(each)
            if other.slots[each].file == file and held.kind != "FLOCK" and held[1:] == (found_mode, *place)
            if not (other is pair and held.kind == own_kind and (own_kind == "POSIX" or each == slot))
        ]
        assert holders, f"nobody else holds {found}; the twin was told of {expected}"
        # Whatever pid a FUSE daemon gives, the kernel answers F_OFD_GETLK with -1.
        has_pid = command == "F_GETLK" and all(other.side == "here" and kind == "POSIX" for other, kind in holders)
        if pair.side == "here" and has_pid:
            assert pid in [other.subject.pid for other, _ in holders], f"{found} names the wrong process"

    def _slot_of(self, pair):
        return self._random.choice(list(pair.slots))

    def _range(self):
        return self._random.choice(STARTS), self._random.choice(LENGTHS)

    def _compare(self, pair, *call):
        expected, found = self._call_both(pair, *call)
        assert found == expected, f"it gave {found}, not {expected}"
        return found

    def _call_both(self, pair, *call):
        self._note(pair, "calls", *call)
        expected = pair.twin.call(*call)
        self.history[-1] += f" -> {expected}"
        return expected, pair.subject.call(*call)

    def _note(self, pair, event, *details):
        self.counts[event] += 1
        self.history.append(" ".join(map(str, (pair.name, event, *details))))


def make_files(directory):
    for file in FILES:
        (directory / file).write_bytes(b"12345")


def compare_locks(here, there, sync, *, seed, steps):
    """`here` and `there` are two ways to the files of `make_files`. Returns a Counter of "calls" and of EVENTS."""
    with contextlib.ExitStack() as stack:
        twins = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        make_files(twins)
        pairs = []
        for number, side in enumerate(SIDES):
            pairs.append(Pair(f"{side}{number}", side, here if side == "here" else there, twins))
            stack.callback(pairs[-1].kill)
        run = Run(pairs, sync, seed)
        try:
            for _ in range(steps):
                run.step()
            run.finish()
        except AssertionError as error:
            error.add_note("\n".join([f"--- the calls of seed {seed!r}, with the twins' results ---", *run.history]))
            raise
    sync()
    return run.counts


def compare_on_a_mount(target, seeds, *, steps, options=(), timeout=100):
    target = Target.parse(target)
    with contextlib.ExitStack() as stack:
        backing, state = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        make_files(backing)
        box = stack.enter_context(sandbox(target.platform, backing, rtt_ms=2))
        mount = stack.enter_context(mounted(box, state, [*target.options, *options], timeout=timeout))
        runs = [compare_locks(mount.path, backing, lambda: mount.ask("sync"), seed=seed, steps=steps) for seed in seeds]
        return sum(runs, collections.Counter())
