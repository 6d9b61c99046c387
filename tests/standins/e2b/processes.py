"""envd's process calls, in the Connect protocol with JSON."""

import asyncio
import base64
import contextlib
import fcntl
import json
import os
import signal
import struct
import subprocess
import termios
from pathlib import Path

from aiohttp import web

PIECE_BYTES = 32 << 10
END_OF_STREAM = 2
SIGNALS = {"SIGNAL_SIGTERM": signal.SIGTERM, "SIGNAL_SIGKILL": signal.SIGKILL}
STATUSES = {"invalid_argument": 400, "not_found": 404, "internal": 500, "unknown": 500, "unimplemented": 501}


def running():
    """The command line of each process in the jail, by its id, apart from the jail's first and this one."""
    found = {}
    for pid in {int(name) for name in os.listdir("/proc") if name.isdecimal()} - {1, os.getpid()}:
        with contextlib.suppress(OSError):
            if command := Path(f"/proc/{pid}/cmdline").read_bytes():
                found[pid] = command.replace(b"\0", b" ").decode(errors="replace").strip()
    return found


def signal_all(number):
    for pid in running():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def envelope(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


def failure(code, message):
    return web.json_response({"code": code, "message": message}, status=STATUSES[code])


async def when_ready(act, watch, unwatch, descriptor):
    while True:
        with contextlib.suppress(BlockingIOError):
            return act()
        ready = asyncio.Event()
        watch(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            unwatch(descriptor)


class Stream:
    """A process waits for its stream's reader, and for nobody once that has gone."""

    def __init__(self, response):
        self.response = response
        self.ending = asyncio.get_running_loop().create_future()
        self.is_muted = False
        self._turn = asyncio.Lock()

    async def send(self, **event):
        async with self._turn:
            if not (self.ending.done() or self.is_muted):
                with contextlib.suppress(ConnectionError):
                    await self.response.write(envelope({"event": event}))

    def end(self, ending):
        if not (self.ending.done() or self.is_muted):
            self.ending.set_result(ending)


class Process:
    def __init__(self, request, path):
        config, self.has_terminal = request["process"], "pty" in request
        argv = [config["cmd"], *config.get("args", [])]
        options = {"env": {"PATH": path, "HOME": "/tmp", **config.get("envs", {})}, "cwd": config.get("cwd", "/tmp")}
        if self.has_terminal:
            master, slave = os.openpty()
            size = request["pty"]["size"]
            fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", size["rows"], size["cols"], 0, 0))
            with open(slave, "rb", buffering=0):
                self.child = subprocess.Popen(argv, preexec_fn=lambda: os.login_tty(slave), **options)  # noqa: PLW1509
            self.input = open(os.dup(master), "wb", buffering=0)  # noqa: SIM115
            self.outputs = {"pty": open(master, "rb", buffering=0)}  # noqa: SIM115
        else:
            stdin = subprocess.PIPE if request.get("stdin", True) else subprocess.DEVNULL
            self.child = subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
            self.input, self.outputs = self.child.stdin, {"stdout": self.child.stdout, "stderr": self.child.stderr}
        for file in filter(None, (self.input, *self.outputs.values())):
            os.set_blocking(file.fileno(), False)
        self._input_turn = asyncio.Lock()

    async def report(self, stream):
        await stream.send(start={"pid": self.child.pid})
        await asyncio.gather(*(self._forward(name, file, stream) for name, file in self.outputs.items()))
        pause = 0.001
        while (code := self.child.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(pause := min(2 * pause, 0.2))
        if code < 0:
            return {"exitCode": -1, "status": f"signal: {signal.strsignal(-code).lower()}"}
        return {**({"exitCode": code} if code else {}), "exited": True, "status": f"exit status {code}"}

    async def _forward(self, name, file, stream):
        loop, descriptor = asyncio.get_running_loop(), file.fileno()

        def read():
            return os.read(descriptor, PIECE_BYTES)

        with file, contextlib.suppress(OSError):  # A terminal ends with EIO.
            while data := await when_ready(read, loop.add_reader, loop.remove_reader, descriptor):
                await stream.send(data={name: base64.b64encode(data).decode()})
                await asyncio.sleep(0)

    async def write(self, data):
        """Returns the reason if it fails."""
        loop, rest = asyncio.get_running_loop(), memoryview(data)
        async with self._input_turn:
            if self.input is None or self.input.closed:
                return "stdin not enabled or closed"
            descriptor = self.input.fileno()

            def write():
                return os.write(descriptor, rest)

            try:
                while rest:
                    rest = rest[await when_ready(write, loop.add_writer, loop.remove_writer, descriptor) :]
            except OSError as error:
                return error.strerror.lower()
        return None

    async def close_input(self):
        async with self._input_turn:
            if self.input:
                self.input.close()


class Envd:
    def __init__(self, options):
        self._path = options.path
        self._processes, self._streams, self._tasks = {}, set(), set()

    def end_streams(self, reason):
        for stream in self._streams:
            stream.end({"error": {"code": "unavailable", "message": reason}} if reason else {})

    def mute_streams(self):
        for stream in self._streams:
            stream.is_muted = True

    async def start(self, request):
        message = json.loads((await request.read())[5:])
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)
        stream = Stream(response)
        try:
            process = Process(message, self._path)
        except (OSError, ValueError) as error:
            stream.end({"error": {"code": "invalid_argument", "message": f"error starting process: {error}"}})
        else:
            self._processes[process.child.pid] = process
            if milliseconds := request.headers.get("Connect-Timeout-Ms"):
                asyncio.get_running_loop().call_later(int(milliseconds) / 1000, process.child.kill)
            self._detached(self._run(process, stream))
        self._streams.add(stream)
        try:
            with contextlib.suppress(ConnectionError):
                await response.write_eof(envelope(await stream.ending, END_OF_STREAM))
        finally:
            self._streams.discard(stream)
        return response

    async def _run(self, process, stream):
        end = await process.report(stream)
        del self._processes[process.child.pid]
        await stream.send(end=end)
        stream.end({})
        await process.close_input()

    def _detached(self, work):
        """It goes on when the client has gone."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    async def _on_process(self, request, act):
        message = await request.json()
        if (process := self._processes.get(message["process"].get("pid"))) is None:
            return failure("not_found", "process not found")
        refused = await self._detached(act(process, message))
        return web.json_response({}) if refused is None else refused

    async def send_input(self, request):
        async def act(process, message):
            ((name, text),) = message["input"].items()
            if (name == "pty") != process.has_terminal:
                return failure("internal", f"error writing to {name}: the process has none")
            reason = await process.write(base64.b64decode(text))
            return failure("internal", f"error writing to {name}: {reason}") if reason else None

        return await self._on_process(request, act)

    async def close_stdin(self, request):
        async def act(process, message):
            if process.has_terminal:
                return failure("unknown", "cannot close stdin for PTY process")
            return await process.close_input()

        return await self._on_process(request, act)

    async def send_signal(self, request):
        async def act(process, message):
            if message.get("signal") not in SIGNALS:
                return failure("unimplemented", "invalid signal")
            return process.child.send_signal(SIGNALS[message["signal"]])

        return await self._on_process(request, act)
