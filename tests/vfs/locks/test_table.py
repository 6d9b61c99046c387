"""The table of locks, beside Linux's own."""

import errno
import os
import random

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from sandboxmount.remote import LAST_BYTE, Lock, LockMode
from sandboxmount.remote.batched.script.locks import OpenFileLocks, ProcessLocks
from sandboxmount.vfs.locks.table import LockTable
from tests.harness.errnos import raises_errno


def test_random_ranges_conflict_as_on_a_disk(tmp_path):
    chance, table = random.Random(1), LockTable()
    descriptors = [os.open(tmp_path / "f", os.O_RDWR | os.O_CREAT) for _ in range(2)]
    for _ in range(3000):
        start = chance.randrange(12)
        end = chance.choice([LAST_BYTE, *range(start, 12)])
        lock = Lock(chance.randrange(2), chance.choice(list(LockMode)), start, end)
        theirs = lock.mode and OpenFileLocks().in_the_way(descriptors[lock.owner], lock.mode, start, end)
        ours = lock.mode and table.in_the_way(lock)
        assert (theirs or None) == ((ours and (ours.mode, ours.start, ours.end)) or None)
        if OpenFileLocks().put(descriptors[lock.owner], False, lock.mode, start, end):
            table.put(lock)
    for each in descriptors:
        os.close(each)


def test_a_process_with_no_open_file_locks_holds_what_its_descriptors_would(tmp_path):
    chance, systems = random.Random(2), (OpenFileLocks(), ProcessLocks())
    descriptors = [[os.open(tmp_path / name, os.O_RDWR | os.O_CREAT) for _ in range(4)] for name in "ab"]
    for _ in range(1000):
        owner, mode, start = chance.randrange(3), chance.randrange(3), chance.randrange(8)
        wanted, reopens = (mode, start, chance.choice([LAST_BYTE, *range(start, 8)])), chance.random() < 0.1
        seen = []
        for system, opened, name in zip(systems, descriptors, "ab", strict=True):
            if reopens:
                system.close(opened[owner])
                opened[owner] = os.open(tmp_path / name, os.O_RDWR)
            is_granted = system.put(opened[owner], False, *wanted)
            held = [systems[0].in_the_way(opened[3], LockMode.EXCLUSIVE, byte, byte) for byte in range(9)]
            seen.append((is_granted, [each and each[0] for each in held]))
        assert seen[0] == seen[1]
    for system, opened in zip(systems, descriptors, strict=True):
        for each in opened:
            system.close(each)


@pytest.mark.parametrize("second_pid", [1, 2])
async def test_two_processes_that_wait_for_each_other_are_told_so(nursery, second_pid):
    table = LockTable()
    first, second = Lock(1, LockMode.EXCLUSIVE, 0, 0, pid=1), Lock(2, LockMode.EXCLUSIVE, 1, 1, pid=second_pid)
    table.put(first)
    table.put(second)
    nursery.start_soon(table.require_free, first._replace(start=1, end=1), True)
    await wait_all_tasks_blocked()
    if second_pid == first.pid:  # Another thread of that process may yet unlock.
        with trio.move_on_after(0) as waiting:
            await table.require_free(second._replace(start=0, end=0), wait=True)
        assert waiting.cancelled_caught
    else:
        with raises_errno(errno.EDEADLK):
            await table.require_free(second._replace(start=0, end=0), wait=True)
