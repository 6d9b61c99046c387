"""A process that makes lock calls on order. Each line of input is a call, and each line of output its result, as JSON.

SIGUSR1 interrupts a call that waits. It imports little, since a test starts many of these.
"""

import errno
import fcntl
import json
import os
import signal
import struct
import sys

FLOCK = struct.Struct("hhqqi4x")  # The type, whence, start, length and pid.
descriptors = {}


def open_as(slot, path, flags):
    descriptors[slot] = os.open(path, flags)
    return descriptors[slot]


def dup(slot, original):
    descriptors[slot] = os.dup(descriptors[original])
    return descriptors[slot]


def close(slot):
    os.close(descriptors.pop(slot))


def flock(slot, operation):
    fcntl.flock(descriptors[slot], getattr(fcntl, operation))


def try_flock(slot, operation):
    fcntl.flock(descriptors[slot], getattr(fcntl, operation) | fcntl.LOCK_NB)


def control(slot, command, mode, start, length):
    wanted = FLOCK.pack(getattr(fcntl, mode), os.SEEK_SET, start, length, 0)
    found, _, start, length, pid = FLOCK.unpack(fcntl.fcntl(descriptors[slot], getattr(fcntl, command), wanted))
    if "GETLK" not in command or found == fcntl.F_UNLCK:
        return None
    return ["WRITE" if found == fcntl.F_WRLCK else "READ", start, length, pid]


def interrupt(*_):
    raise InterruptedError(errno.EINTR, "interrupted")


def main():
    calls = {call.__name__: call for call in (open_as, dup, close, flock, try_flock, control)}
    signal.signal(signal.SIGUSR1, interrupt)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            result = calls[name](*arguments)
        except OSError as error:
            result = errno.errorcode[error.errno]
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
