"""One process in the sandbox: its pipes, its exit and its output log."""

import asyncio
import base64
import codecs
import collections
import contextlib
import fcntl
import functools
import os
import re
import signal
import struct
import termios
import time

from tests.standins.daytona.wire import (
    Refusal,
    bad,
    now_ms,
    rfc3339,
)

FRAME_BYTES = 64 * 1024
LOG_BYTES = 8 * 1024 * 1024


Frame = collections.namedtuple("Frame", "seq channel data text ms")


class Process:
    """One child and its bounded output log. Cursor `cN` means: after frame N."""

    def __init__(self, record):
        self.record = record
        self.frames: collections.deque[Frame] = collections.deque()
        self.count = self.evicted = self.size = 0
        self.decoders = collections.defaultdict(lambda: codecs.getincrementaldecoder("utf-8")("replace"))
        self.changed, self.done = asyncio.Event(), asyncio.Event()
        self.input_lock = asyncio.Lock()
        self.child = self.input = self.task = self.finished_at = None
        self.outputs: dict[int, str] = {}
        self.timed_out = False

    async def launch(self, argv, env):
        if self.record["kind"] == "pty":
            ours, theirs = os.openpty()
            self.input, self.outputs = os.dup(ours), {ours: "pty"}
            self.resize(self.record["terminal"])
            ends = [theirs, os.dup(theirs), os.dup(theirs)]
            setup = functools.partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0)
        else:
            (r0, w0), (r1, w1), (r2, w2) = os.pipe(), os.pipe(), os.pipe()
            self.input, self.outputs, ends, setup = w0, {r1: "stdout", r2: "stderr"}, [r0, w1, w2], None
        try:
            self.child = await asyncio.create_subprocess_exec(
                *argv, stdin=ends[0], stdout=ends[1], stderr=ends[2], cwd=self.record["cwd"], env=env,
                start_new_session=True, preexec_fn=setup,
            )  # fmt: skip
        except (OSError, ValueError) as error:
            for fd in [self.input, *self.outputs]:
                os.close(fd)
            raise bad(str(error), "PROCESS_START_FAILED") from None
        finally:
            for fd in ends:
                os.close(fd)
        self.record.update(state="running", pid=self.child.pid, startedAt=rfc3339())
        for fd in [self.input, *self.outputs]:
            os.set_blocking(fd, False)
        for fd in self.outputs:
            asyncio.get_running_loop().add_reader(fd, self._pump, fd)
        if self.record["stdin"] == "closed" and self.record["kind"] != "pty":
            self.close_input()
        self.task = asyncio.create_task(self._reap())

    def _pump(self, fd):
        try:
            data = os.read(fd, FRAME_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            asyncio.get_running_loop().remove_reader(fd)
            return False
        channel = self.outputs[fd]
        self.count += 1
        self.size += len(data)
        self.frames.append(Frame(self.count, channel, data, self.decoders[channel].decode(data), now_ms()))
        while self.size > LOG_BYTES:  # no back-pressure: a slow reader loses output
            oldest = self.frames.popleft()
            self.size -= len(oldest.data)
            self.evicted = oldest.seq
        self._notify()
        return True

    def _notify(self):
        self.changed.set()
        self.changed = asyncio.Event()

    async def _reap(self):
        try:
            await asyncio.wait_for(self.child.wait(), self.record.get("timeoutMs", 0) / 1000 or None)
        except TimeoutError:
            self.timed_out = True
            self.send(signal.SIGKILL)
        code = await self.child.wait()
        for fd in self.outputs:
            for _ in range(64):
                if not self._pump(fd):
                    break
            asyncio.get_running_loop().remove_reader(fd)
            os.close(fd)
        async with self.input_lock:
            self.close_input()
        del self.record["pid"]
        self.record.update(state="terminal", exitedAt=rfc3339())
        if code >= 0:
            self.record.update(reason="exited", exitCode=code)
        else:
            self.record.update(reason="timed_out" if self.timed_out else "signaled", signal=signal.Signals(-code).name)
        if self.record["keepLogs"] == "none":
            self.frames.clear()
            self.evicted, self.size = self.count, 0
        self.finished_at = time.monotonic()
        self.done.set()
        self._notify()

    def send(self, signum):
        if self.child and self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signum)

    def resize(self, size):
        fcntl.ioctl(self.input, termios.TIOCSWINSZ, struct.pack("HHHH", size["rows"], size["cols"], 0, 0))

    def close_input(self):
        if self.input is not None:
            os.close(self.input)
            self.input = None

    async def feed(self, data, eof=False):
        loop = asyncio.get_running_loop()
        async with self.input_lock:
            if self.child.returncode is not None:
                raise Refusal(409, "PROCESS_TERMINAL", "the process has exited")
            if self.record["stdin"] == "closed":
                raise Refusal(409, "STDIN_UNAVAILABLE", "the process was started with stdin closed")
            if self.input is None:
                raise Refusal(409, "STDIN_CLOSED", "stdin is closed")
            view = memoryview(data)
            while view and self.child.returncode is None:
                try:
                    view = view[os.write(self.input, view) :]
                except BlockingIOError:
                    writable = asyncio.Event()
                    loop.add_writer(self.input, writable.set)
                    try:
                        with contextlib.suppress(asyncio.TimeoutError):
                            await asyncio.wait_for(writable.wait(), 1)
                    finally:
                        loop.remove_writer(self.input)
                except OSError:
                    raise Refusal(409, "STDIN_CLOSED", "stdin is closed") from None
            if eof:
                self.close_input()

    def position(self, cursor):
        if cursor in (None, "", "start"):
            return 0
        if not re.fullmatch(r"c\d+", cursor) or int(cursor[1:]) > self.count:
            raise bad("invalid cursor", "INVALID_CURSOR")
        return int(cursor[1:])

    def after(self, position, limit):
        first = position - self.evicted
        return [self.frames[i] for i in range(first, min(first + limit, len(self.frames)))]

    def retention(self):
        extra = {"firstAvailableCursor": f"c{self.evicted}"} if self.evicted else {}
        return {"truncatedHead": bool(self.evicted), **extra}

    def dto(self):
        return {**self.record, **self.retention(), **({"lastCursor": f"c{self.count}"} if self.count else {})}

    def page(self, position, limit, encoding):
        if position < self.evicted:
            raise Refusal(409, "CURSOR_EXPIRED", "cursor evicted", firstAvailableCursor=f"c{self.evicted}")
        frames = self.after(position, limit)
        end = position + len(frames)
        return {
            "frames": [frame_dto(frame, encoding) for frame in frames],
            "nextCursor": f"c{end}",
            "eof": self.done.is_set() and end == self.count,
            **self.retention(),
        }

    async def settle(self, seconds):
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.done.wait(), seconds)


def frame_dto(frame, encoding):
    data = frame.text if encoding == "text" else base64.b64encode(frame.data).decode()
    return {"cursor": f"c{frame.seq}", "channel": frame.channel, "data": data, "timestamp": frame.ms}
