"""What a filesystem hears of a real program's locks and closes, and what the program hears back."""

import contextlib
import errno
import fcntl
import signal

import pytest
import trio

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import LAST_BYTE, Lock, LockMode
from sandboxmount.wrappers.forwarding import Forwarding
from tests.fuse.programs import mount_of
from tests.harness.waiting import until

UNLOCKED, SHARED, EXCLUSIVE = LockMode
OPEN = "(a := os.open('f', os.O_RDWR)), (b := os.open('f', os.O_RDWR))"
WAITS = {"flock": "libc('flock', a, LOCK_EX)", "fcntl": "lock(a, F_SETLKW, F_WRLCK)"}


class Recorder(Forwarding):
    """Notes each call as it starts. One whose name is in `gates` waits there, and one in `errors` then fails."""

    def __init__(self, inner):
        super().__init__(inner)
        self.calls, self.locks, self.waits, self.cancelled = [], [], [], []
        self.gates, self.errors, self.found = {}, {}, None

    async def _call(self, name):
        self.calls.append(name)
        try:
            if name in self.gates:
                await self.gates[name].wait()
        except trio.Cancelled:
            self.cancelled.append(name)
            raise
        if name in self.errors:
            raise os_error(self.errors[name])

    async def find_lock(self, handle, wanted):
        self.locks.append(wanted)
        return self.found

    async def set_lock(self, handle, lock, wait):
        self.locks.append(lock)
        self.waits.append(wait)
        await self._call("lock" if lock.mode else "unlock")

    async def flush(self, handle):
        await self._call("flush")

    async def release(self, handle):
        await self._call("release")
        await self._inner.release(handle)


@pytest.fixture
def opened(tmp_path):
    """A program that has the file open twice, as `a` and `b`."""

    @contextlib.asynccontextmanager
    async def start():
        async with mount_of(Recorder, tmp_path) as mount:
            program = await mount.program()
            await program(OPEN)
            yield mount.fs, program

    return start()


def ending(lock):
    return Lock(lock.owner, UNLOCKED, is_flock=lock.is_flock)


async def test_each_kind_of_call_arrives_with_its_range_and_its_answer_returns(opened):
    async with opened as (fs, program):
        pid = program.process.pid
        for call, expected, waits in [
            ("lock(a, F_SETLK, F_RDLCK, 5, 10)", (SHARED, 5, 14, False, pid), False),
            ("lock(b, F_SETLKW, F_WRLCK, 1 << 40)", (EXCLUSIVE, 1 << 40, LAST_BYTE, False, pid), True),
            ("lock(a, F_SETLKW, F_UNLCK, 7, 1)", (UNLOCKED, 7, 7, False, 0), False),
            ("lock(a, F_OFD_SETLK, F_WRLCK)", (EXCLUSIVE, 0, LAST_BYTE, False, pid), False),
            ("flock(b, LOCK_SH | LOCK_NB)", (SHARED, 0, LAST_BYTE, True, pid), False),
            ("flock(b, LOCK_EX)", (EXCLUSIVE, 0, LAST_BYTE, True, pid), True),
            ("flock(b, LOCK_UN)", (UNLOCKED, 0, LAST_BYTE, True, 0), False),
        ]:
            assert await program(call) is None
            assert (fs.locks[-1][1:], fs.waits[-1]) == (expected, waits), call
        owners = [lock.owner for lock in fs.locks]
        assert [owners.index(owner) for owner in owners] == [0, 0, 0, 3, 4, 4, 4]

        for given, heard in [(errno.EAGAIN, "EAGAIN"), (errno.ENOLCK, "ENOLCK"), (errno.ENOSYS, "EIO")]:
            fs.errors["lock"] = given
            assert await program("flock(a, LOCK_EX | LOCK_NB)") == await program("lock(a, F_SETLK, F_RDLCK)") == heard

        assert (await program("lock(a, F_GETLK, F_WRLCK, 3, 2)"))[0] == fcntl.F_UNLCK
        assert fs.locks[-1][:4] == (owners[0], EXCLUSIVE, 3, 4)
        fs.found = Lock(1, SHARED, 2, 9, pid=pid)
        assert await program("lock(a, F_GETLK, F_WRLCK)") == (fcntl.F_RDLCK, 2, 8, pid)
        fs.found = Lock(1, EXCLUSIVE, 2)
        assert await program("lock(a, F_GETLK, F_WRLCK)") == (fcntl.F_WRLCK, 2, 0, 0)


async def test_without_the_handlers_the_kernel_keeps_locks(tmp_path):
    async with mount_of(Recorder, tmp_path, handles_locks=False) as mount:
        for expected in (None, "EAGAIN"):
            program = await mount.program()
            await program(OPEN)
            assert await program("flock(a, LOCK_EX | LOCK_NB)") == expected
            assert await program("lock(a, F_SETLK, F_WRLCK)") == expected
        assert not mount.fs.locks


@pytest.mark.parametrize(
    ("errors", "heard"),
    [({}, None), ({"unlock": errno.ENOLCK}, "ENOLCK"), ({"flush": errno.ENOSPC, "unlock": errno.ENOLCK}, "ENOSPC")],
)
async def test_closing_any_descriptor_ends_the_fcntl_locks_once(errors, heard, opened):
    async with opened as (fs, program):
        await program("lock(a, F_SETLK, F_WRLCK, 1, 1)")
        fs.errors = errors
        assert await program("os.close(b)") == heard
        await until(lambda: "release" in fs.calls)
        await program("os.close(a)")
        await until(lambda: fs.calls.count("release") == 2)
        assert fs.calls == ["lock", "flush", "unlock", "release", "flush", "release"]
        assert fs.locks[1] == ending(fs.locks[0])


async def test_other_closes_end_nothing(opened):
    async with opened as (fs, program):
        await program("lock(a, F_SETLK, F_WRLCK), open('g').close()")
        await program("os.wait() if os.fork() else (os.close(a), os._exit(0))")
        assert fs.calls.count("flush") == 3
        assert "unlock" not in fs.calls


async def test_an_open_files_locks_end_at_its_last_close(opened):
    async with opened as (fs, program):
        await program("flock(a, LOCK_EX), lock(a, F_OFD_SETLK, F_RDLCK, 4, 4), os.close(os.dup(a)), os.close(b)")
        await until(lambda: "release" in fs.calls)
        fs.calls.clear()
        fs.errors["unlock"] = errno.ENOLCK
        assert await program("os.close(a)") is None
        await until(lambda: "release" in fs.calls)
        assert fs.calls == ["flush", "unlock", "unlock", "release"]
        assert fs.locks[2:] == [ending(lock) for lock in fs.locks[:2]]


async def test_the_session_waits_for_every_unlock_of_a_close_that_has_returned(tmp_path):
    async with mount_of(Recorder, tmp_path) as mount:
        program = await mount.program()
        gate = mount.fs.gates["unlock"] = trio.Event()
        await program(f"{OPEN}, flock(a, LOCK_EX), lock(a, F_OFD_SETLK, F_WRLCK), os.close(a)")
        with trio.move_on_after(0.1) as waiting:
            await mount.session.wait_for_closes()
        assert waiting.cancelled_caught
        gate.set()
        await mount.session.wait_for_closes()
        assert mount.fs.calls.count("unlock") == 2


async def test_a_lock_asked_for_after_a_close_comes_after_its_unlocks(opened):
    async with opened as (fs, program):
        fs.gates["unlock"] = trio.Event()
        await program("flock(a, LOCK_EX), lock(a, F_OFD_SETLK, F_WRLCK), os.close(a)")
        await program.start("lock(b, F_OFD_SETLK, F_WRLCK)")
        await trio.sleep(0.1)
        fs.gates["unlock"].set()
        await program.result()
        assert [lock.mode for lock in fs.locks[2:]] == [UNLOCKED, UNLOCKED, EXCLUSIVE]


@pytest.mark.parametrize("kind", WAITS)
async def test_a_handled_signal_fails_or_restarts_a_wait(kind, opened):
    async with opened as (fs, program):
        fs.gates["lock"] = trio.Event()
        await program("bool(signal.signal(signal.SIGALRM, lambda *_: None))")
        await program.start(WAITS[kind])
        await until(lambda: fs.calls == ["lock"])
        program.process.send_signal(signal.SIGALRM)
        assert await program.result() == "EINTR"

        await program("signal.siginterrupt(signal.SIGALRM, False)")
        await program.start(WAITS[kind])
        await until(lambda: fs.calls == ["lock"] * 2)
        program.process.send_signal(signal.SIGALRM)
        await until(lambda: fs.calls == ["lock"] * 3)
        fs.gates["lock"].set()
        assert await program.result() is None
        assert fs.cancelled == ["lock"] * 2


async def test_a_call_that_does_not_wait_ends_only_with_its_caller(opened):
    async with opened as (fs, program):
        fs.gates["lock"] = trio.Event()
        await program.start("flock(a, LOCK_EX | LOCK_NB)")
        await until(lambda: fs.calls)
        program.process.send_signal(signal.SIGINT)
        await trio.sleep(0.8)
        assert not fs.cancelled
        program.process.kill()
        await program.process.wait()
        assert fs.cancelled == ["lock"]


@pytest.mark.parametrize("kind", WAITS)
@pytest.mark.parametrize("is_granted", [False, True])
async def test_a_waiter_that_is_killed_leaves_no_lock(kind, is_granted, opened):
    async with opened as (fs, program):
        fs.gates["lock"] = trio.Event()
        await program.start(WAITS[kind])
        await until(lambda: fs.calls)
        program.process.kill()
        if is_granted:
            fs.gates["lock"].set()
        await until(lambda: fs.calls.count("release") == 2)
        assert fs.locks[1:] == [ending(fs.locks[0])]


@pytest.mark.parametrize("kind", WAITS)
async def test_a_lock_granted_after_its_descriptor_was_closed_is_ended(kind, opened):
    async with opened as (fs, program):
        fs.gates["lock"] = trio.Event()
        await program(f"setattr(threading, 'excepthook', id), threading.Thread(target=lambda: {WAITS[kind]}).start()")
        await until(lambda: fs.calls)
        await program("os.close(a)")
        fs.calls.clear()
        fs.gates["lock"].set()
        await until(lambda: "release" in fs.calls)
        assert fs.calls[-2:] == ["unlock", "release"]
        assert fs.locks[-1] == ending(fs.locks[0])


async def test_a_killed_holder_waits_for_neither_flush_nor_unlock_and_the_unlock_goes_on(opened):
    async with opened as (fs, program):
        await program("os.close(b), lock(a, F_SETLK, F_WRLCK)")
        await until(lambda: "release" in fs.calls)
        fs.calls.clear()
        fs.gates = {"flush": trio.Event(), "unlock": trio.Event()}
        program.process.kill()
        await program.process.wait()
        await trio.sleep(0.05)
        assert (fs.calls, fs.cancelled) == (["flush", "unlock"], ["flush"])
        fs.gates["unlock"].set()
        await until(lambda: "release" in fs.calls)


async def test_more_waiters_than_pyfuse3_has_tasks_hold_up_nothing(opened, monkeypatch):
    monkeypatch.setattr("sandboxmount.fuse.session._MOST_REQUESTS", 10)
    async with opened as (fs, program):
        fs.gates["lock"] = trio.Event()
        await program("len(waiters := [threading.Thread(target=flock, args=(a, LOCK_EX)) for _ in range(300)])")
        await program("any(each.start() for each in waiters)")
        await until(lambda: len(fs.calls) == 300)
        assert await program("open('g').read()") == "g"
        fs.gates["lock"].set()
        assert await program("any(each.join() for each in waiters)") is False
