"""What /proc says about the threads that make requests of a mount.

Reading /proc can take a lock of the process, which another of its threads may hold while it waits for us.
So each function says when it is safe to call from the loop that answers requests.
"""

import contextlib
import errno
import os
import signal
import time
from typing import NamedTuple

import trio

_START_TIME_FIELD = 19  # In /proc/PID/stat, counting from the one after the program's name.
# These do not end a process that has no handler for them.
_HARMLESS = ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU")
# These read a link only to make another like it. Some systems install GNU's under a second name.
_COPIERS = frozenset(b"cp mv rsync tar gnucp gnumv gtar bsdtar cpio".split())
# These read many files, take no fcntl lock, and hand no open file to a program that might.
_PLAIN_READERS = frozenset(
    b"git grep rg ag cat head wc diff cmp cp rsync tar cc1 cc1plus md5sum sha1sum sha256sum".split()
)
# For each architecture, the numbers of readlink and readlinkat, each with the position of its path argument.
_READLINK_CALLS = {
    "x86_64": {b"89": 1, b"267": 2},
    "aarch64": {b"78": 2},
    "riscv64": {b"78": 2},
    "armv7l": {b"85": 1, b"332": 2},
    "i686": {b"85": 1, b"305": 2},
    "ppc64le": {b"85": 1, b"296": 2},
    "s390x": {b"85": 1, b"298": 2},
}
_MOST_PAUSES = 5000  # Of a millisecond each, until a thread that has sent a request goes to sleep.
_LONGEST_PATH = 4096


class Process(NamedTuple):
    pid: int
    started: int  # This tells it from an earlier process with the same pid.

    @property
    def has_ended(self) -> bool:
        return not os.path.exists(f"/proc/{self.pid}")


class Signals(NamedTuple):
    is_fatal: bool  # The thread will end as soon as it stops waiting.
    is_ctrl_c: bool  # It will run its handler for SIGINT.


def process_of(thread: int) -> Process | None:
    """None if /proc does not show it. Safe while the thread waits for a request that names it as the caller."""
    if not (pid := _status_field(_read(f"{thread}/status"), b"Tgid")):
        return None
    fields = _read(f"{int(pid)}/stat").rpartition(b")")[2].split()
    return Process(int(pid), int(fields[_START_TIME_FIELD])) if fields else None


def bytes_written(pid: int) -> int | None:
    """To any file or pipe, so far. None if the kernel does not count that. Safe as `process_of` is."""
    counted = _read(f"{pid}/io").partition(b"wchar: ")[2].partition(b"\n")[0]
    return int(counted) if counted else None


def program_of(thread: int) -> bytes:
    """The first 15 bytes of the name of the file that it runs. Always safe."""
    return _read(f"{thread}/comm").rstrip(b"\n")


def is_git(thread: int) -> bool:
    """Whether it runs git itself, and not a helper such as git-lfs. Always safe."""
    return program_of(thread) == b"git"


def is_copier(thread: int) -> bool:
    """Whether it runs one of the usual programs that copy links as links. Always safe."""
    return program_of(thread) in _COPIERS


def takes_no_record_locks(thread: int) -> bool:
    """Whether it runs one of the usual programs that are known not to. Safe as `process_of` is."""
    return executable_of(thread) in _PLAIN_READERS


def executable_of(pid: int) -> bytes:
    """The name of the program, or of a script's interpreter. Safe as `process_of` is."""
    return os.fsencode(os.path.basename(_target(f"/proc/{pid}/exe")).removesuffix(" (deleted)")) or program_of(pid)


def is_exiting(pid: int) -> bool:
    """Whether it has ended, or is closing its files on the way out. It gives up its memory first. Always safe."""
    return not _status_field(_read(f"{pid}/status"), b"VmSize")


async def arguments_of(thread: int) -> list[bytes]:
    """The start of its command line. This needs the lock on its memory, so another thread of ours reads it."""
    return (await trio.to_thread.run_sync(_read, f"{thread}/cmdline", abandon_on_cancel=True)).split(b"\0")[:-1]


async def variable_of(thread: int, name: bytes) -> bytes | None:
    """From the environment that its program started with. This is read as `arguments_of` is."""
    environment = await trio.to_thread.run_sync(_read, f"{thread}/environ", 1 << 21, abandon_on_cancel=True)
    _, found, rest = (b"\0" + environment).partition(b"\0%s=" % name)
    return rest.partition(b"\0")[0] if found else None


def directory_of(thread: int) -> bytes:
    """Its working directory, or empty. Always safe."""
    return os.fsencode(_target(f"/proc/{thread}/cwd"))


async def path_given_to_readlink(thread: int) -> bytes | None:
    """None if the thread waits in any other system call. Raises OSError if /proc does not say.

    This needs the right to trace it, and the lock on its memory, so another thread of ours reads it.
    """
    return await trio.to_thread.run_sync(_path_given_to_readlink, thread, abandon_on_cancel=True)


def _path_given_to_readlink(thread: int) -> bytes | None:
    for _ in range(_MOST_PAUSES):
        if (call := _read(f"{thread}/syscall").split()) != [b"running"]:
            break
        time.sleep(0.001)
    positions = _READLINK_CALLS.get(os.uname().machine)
    if positions is None or not (call and call[0].isdigit()):
        raise OSError(errno.EACCES, "the thread's system call is not shown")
    if call[0] not in positions:
        return None
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), _LONGEST_PATH, int(call[positions[call[0]]], 16)).partition(b"\0")[0]


def signals_of(thread: int) -> Signals:
    """What the signals that wait for the thread will do. Always safe."""
    status = _read(f"{thread}/status")
    own, shared, blocked, ignored, caught = (
        int(_status_field(status, name) or b"0", 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk", b"SigIgn", b"SigCgt")
    )
    # A thread that is closing its files on the way out has taken its SIGKILL, but the first signal is still shared.
    pending = (own | shared) & ~blocked & ~ignored
    harmless = sum(_bit(signal.Signals[name]) for name in _HARMLESS)
    return Signals(bool(pending & ~caught & ~harmless), bool(pending & caught & _bit(signal.SIGINT)))


def users_of(mountpoint: str) -> dict[int, bytes]:
    """The program of each process that works in a mount, runs from it or has it open. Call this from another thread."""
    users = {}
    for pid in sorted(map(int, filter(str.isdecimal, os.listdir("/proc")))):
        with contextlib.suppress(OSError):
            links = ["cwd", "root", "exe", *(f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))]
            if any(f"{_target(f'/proc/{pid}/{link}')}/".startswith(f"{mountpoint}/") for link in links):
                users[pid] = program_of(pid)
    return users


def _target(link: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(link)
    return ""


def _read(name: str, most: int = 1 << 16) -> bytes:
    """Empty if the thread has gone, or is hidden from us."""
    try:
        descriptor = os.open(f"/proc/{name}", os.O_RDONLY)
        try:
            return os.read(descriptor, most)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _status_field(status: bytes, name: bytes) -> bytes:
    return status.partition(b"\n%s:\t" % name)[2].partition(b"\n")[0]


def _bit(number: int) -> int:
    return 1 << (number - 1)


def group_of(thread: int) -> int | None:
    """Its process group, which a script or a server shares with its children."""
    try:
        return os.getpgid(thread) if thread else None
    except OSError:
        return None
