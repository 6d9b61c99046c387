"""Which signals end which requests. The kernel interrupts a request for any signal, and only once."""

import signal

import pytest
import trio

from sandboxmount.fuse import interrupts
from sandboxmount.wrappers.forwarding import Forwarding
from tests.fuse.programs import mount_of
from tests.harness.waiting import until

CHECK = 0.01
HANDLED = (signal.SIGALRM, signal.SIGCHLD, signal.SIGURG)
CALLS = {
    "lookup": "libc('access', b'slow', 0)",
    "mkdir": "libc('mkdir', b'new', 0o777)",
    "write": "libc('write', f, b'x', 1)",
    "fsync": "libc('fsync', f)",
}


class Slow(Forwarding):
    def __init__(self, inner):
        super().__init__(inner)
        self.is_waiting, self.gate = False, trio.Event()

    async def _wait(self):
        self.is_waiting = True
        await self.gate.wait()

    async def lookup(self, caller, parent, name):
        if name == b"slow":
            await self._wait()
        return await self._inner.lookup(caller, parent, name.replace(b"slow", b"g"))

    async def mkdir(self, *arguments):
        await self._wait()
        return await self._inner.mkdir(*arguments)

    async def write(self, *arguments):
        await self._wait()

    async def fsync(self, handle):
        await self._wait()


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(interrupts, "_CHECK_SECONDS", CHECK)


async def signalled_program(mount, name):
    """One whose call still waits, some time after signals that it handles."""
    program = await mount.program()
    await program("(f := os.open('f', os.O_RDWR))")
    await program(f"len([signal.signal(each, lambda *_: None) for each in {[*map(int, (*HANDLED, signal.SIGINT))]}])")
    await program.start(CALLS[name])
    await until(lambda: mount.fs.is_waiting)
    for number in HANDLED:
        program.process.send_signal(number)
    await trio.sleep(10 * CHECK)
    return program


@pytest.mark.parametrize("name", CALLS)
async def test_handled_signals_fail_no_call(name, tmp_path):
    async with mount_of(Slow, tmp_path) as mount:
        program = await signalled_program(mount, name)
        if name in ("mkdir", "write"):
            program.process.send_signal(signal.SIGINT)
            await trio.sleep(10 * CHECK)
        mount.fs.gate.set()
        assert await program.result() is None


@pytest.mark.parametrize("name", ["lookup", "fsync"])
async def test_a_later_ctrl_c_fails_a_call_that_changes_nothing(name, tmp_path):
    async with mount_of(Slow, tmp_path) as mount:
        program = await signalled_program(mount, name)
        program.process.send_signal(signal.SIGINT)
        assert await program.result() == "EINTR"


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_later_fatal_signal_ends_any_call(name, number, tmp_path):
    async with mount_of(Slow, tmp_path) as mount:
        program = await signalled_program(mount, name)
        program.process.send_signal(number)
        assert await program.process.wait() == -number
