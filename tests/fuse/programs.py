"""A mount in this process, and programs that make one call on it at a time."""

import ast
import contextlib
import subprocess
import sys

import trio

from sandboxmount import fuse
from tests.harness import memory
from tests.harness.driver import unmounted
from tests.harness.trees import make_files
from tests.harness.watching import watched

# It runs each line, and prints its value or the name of its errno. `libc` makes a call with no retry by Python.
_SOURCE = """
import ctypes, errno, os, signal, struct, sys, threading
from fcntl import *
os.chdir(sys.argv[1])

def libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)

def lock(descriptor, command, kind, start=0, length=0):
    asked = ctypes.create_string_buffer(struct.pack("hhqqi4x", kind, 0, start, length, 0))
    libc("fcntl", descriptor, command, asked)
    kind, _, start, length, pid = struct.unpack_from("hhqqi", asked)
    return (kind, start, length, pid) if command == F_GETLK else None

for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except OSError as error:
        print(repr(errno.errorcode[error.errno]), flush=True)
"""


class Program:
    def __init__(self, process):
        self.process = process

    async def start(self, expression):
        await self.process.stdin.send_all(f"{expression}\n".encode())

    async def result(self):
        line = b""
        while not line.endswith(b"\n"):
            more = await self.process.stdout.receive_some()
            assert more, "the program ended"
            line += more
        return ast.literal_eval(line.decode())

    async def __call__(self, expression):
        await self.start(expression)
        return await self.result()


class Mount:
    def __init__(self, fs, path, drive, files):
        self.fs, self.path, self.drive, self.files, self.processes = fs, path, drive, files, []

    async def wait_until_live(self):
        await watched(self.drive)

    async def program(self):
        command = [sys.executable, "-Sc", _SOURCE, self.path]
        self.processes.append(await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return Program(self.processes[-1])


@contextlib.asynccontextmanager
async def mount_of(wrapper, tmp_path, handles_locks=True, box=None):
    """The files f, g and d/h, behind the wrapper. They are in memory, unless a sandbox is given."""
    files = box.backing if box else (box := memory.Box()).files
    make_files(files, "f", "g", "d/h")
    (path := tmp_path / "mnt").mkdir()
    async with unmounted(box, tmp_path) as drive:
        mount = Mount(wrapper(drive.fs), path, drive, files)
        try:
            mounting = fuse.mounted(mount.fs, path, name="memory", options=set(), handles_locks=handles_locks)
            async with mounting as mount.session:
                with trio.fail_after(60):
                    yield mount
        finally:
            for process in mount.processes:
                process.kill()
                await process.wait()
                await process.stdin.aclose()
                await process.stdout.aclose()
