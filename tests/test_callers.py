"""What /proc says of real processes."""

import os
import signal
import subprocess
import sys
import threading

import pytest

from sandboxmount import callers

NO_SUCH_PID = 1 << 23


def test_threads_share_their_process():
    found = []
    thread = threading.Thread(target=lambda: found.append(callers.process_of(threading.get_native_id())))
    thread.start()
    thread.join()
    assert found == [callers.process_of(os.getpid())]
    assert found[0].pid == os.getpid()


@pytest.mark.parametrize("thread", [0, NO_SUCH_PID])
async def test_a_caller_that_cannot_be_seen(thread):
    assert callers.process_of(thread) is None
    assert (callers.program_of(thread), await callers.arguments_of(thread)) == (b"", [])
    assert callers.signals_of(thread) == (False, False)


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (signal.SIGTERM, (True, False)),
        (signal.SIGINT, (False, True)),
        (signal.SIGUSR1, (False, False)),
        (signal.SIGUSR2, (False, False)),
        (signal.SIGTSTP, (False, False)),
    ],
    ids=["default", "Ctrl-C handled", "handled", "blocked", "harmless"],
)
def test_what_a_pending_signal_will_do(number, expected):
    """A stopped process keeps its signals pending, as one that waits for a request does."""
    source = """import os, signal as s
for number in s.SIGINT, s.SIGUSR1: s.signal(number, print)
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR2])
os.kill(os.getpid(), s.SIGSTOP)"""
    with subprocess.Popen([sys.executable, "-Sc", source]) as program:
        try:
            os.waitid(os.P_PID, program.pid, os.WSTOPPED | os.WNOWAIT)
            program.send_signal(number)
            assert callers.signals_of(program.pid) == expected
        finally:
            program.kill()


@pytest.mark.parametrize(("name", "expected"), [("cp", True), ("rsync", True), ("cpp", False)])
def test_a_copier_is_known_by_its_name(name, expected, tmp_path):
    (tmp_path / name).symlink_to("/bin/sh")
    with subprocess.Popen([tmp_path / name, "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sh:
        sh.stdout.readline()
        assert callers.is_copier(sh.pid) == expected
