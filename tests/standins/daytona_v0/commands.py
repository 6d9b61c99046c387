"""The two ways to run something: a command that gives one text, and a terminal with a login shell."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import termios
from pathlib import Path

from aiohttp import WSMsgType, web
from daytona_toolbox_api_client_async.models.execute_request import ExecuteRequest
from daytona_toolbox_api_client_async.models.execute_response import ExecuteResponse

MESSAGE_BYTES = 64 << 10
BACKLOG_READS = 256  # A client that is further behind is dropped, however small the reads were.
PROFILE = Path(__file__).with_name("profile.sh")


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Commands:
    def __init__(self, options):
        self.options = options
        self.env = {"PATH": options.path, "HOME": "/tmp", "TERM": "xterm-256color"}
        # Daytona prefers zsh to both. It is left out, so that results do not depend on whether this machine has it.
        self.shell = shutil.which("bash", path=options.path) or "/bin/sh"
        self.running, self.terminals = set(), {}

    def kill_all(self):
        for process in (*self.running, *self.terminals.values()):
            kill_group(process)

    async def execute(self, request):
        """The command is the shell's input, and has no time limit unless it is given one."""
        asked = ExecuteRequest.from_dict(await request.json())
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = await asyncio.create_subprocess_exec(self.shell, env=self.env, start_new_session=True, **streams)
        self.running.add(process)
        try:
            output, _ = await asyncio.wait_for(process.communicate(asked.command.encode()), asked.timeout or None)
        except TimeoutError:
            kill_group(process)
            return web.json_response({"message": "command execution timeout"}, status=408)
        finally:
            self.running.remove(process)
        reply = ExecuteResponse(exit_code=process.returncode, result=output.decode(errors="replace"))
        return web.json_response(text=reply.to_json())

    async def delete_terminal(self, request):
        if process := self.terminals.get(request.match_info["id"]):
            kill_group(process)
        return web.json_response({})

    async def terminal(self, request):
        """The shell outlives its client, and what it then prints is lost."""
        client = web.WebSocketResponse(protocols=["X-Daytona-Pty-Exit-Control"], max_msg_size=MESSAGE_BYTES)
        await client.prepare(request)
        await client.send_json({"type": "control", "status": "connected"})
        master, slave = os.openpty()
        os.set_blocking(master, False)
        env = self.env | {"IMAGE_PATH": self.options.path, "ENV": str(PROFILE), "PROMPT_COMMAND": f". {PROFILE}"}
        process = self.terminals[request.query["id"]] = await asyncio.create_subprocess_exec(
            self.shell, "-i", "-l", stdin=slave, stdout=slave, stderr=slave, env=env, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )  # fmt: skip
        loop = asyncio.get_running_loop()

        def read():
            with contextlib.suppress(OSError):
                output.feed(os.read(master, 1 << 15))

        output = _Output(client, request.transport)
        loop.add_reader(master, read)
        tasks = [asyncio.create_task(_type_into(master, client)), asyncio.create_task(output.send())]
        code = await process.wait()
        del self.terminals[request.query["id"]]
        tasks[0].cancel()
        loop.remove_reader(master)  # GUESS: what it has not read by now is lost.
        loop.remove_writer(master)
        os.close(master)
        os.close(slave)
        output.feed(b"")
        with contextlib.suppress(ConnectionError):
            await tasks[1]
            await client.send_json({"type": "control", "status": "exited", "exitCode": code})
        return client


class _Output:
    def __init__(self, client, transport):
        self._client, self._transport = client, transport
        self._queue = asyncio.Queue()

    def feed(self, data):
        if self._queue.qsize() >= BACKLOG_READS and data:
            self._transport.abort()
        else:
            self._queue.put_nowait(data)

    async def send(self):
        with contextlib.suppress(ConnectionError):
            while data := await self._queue.get():
                await self._client.send_bytes(data)


async def _type_into(master, client):
    loop, has_room = asyncio.get_running_loop(), asyncio.Event()
    async for message in client:
        rest = memoryview(message.data if message.type is WSMsgType.BINARY else b"")
        while rest:
            try:
                rest = rest[os.write(master, rest) :]
            except BlockingIOError:
                has_room.clear()
                loop.add_writer(master, has_room.set)
                await has_room.wait()
                loop.remove_writer(master)
