"""One `sandboxmount exec`: a command in the sandbox, with its streams forwarded over a control connection.

Modal cannot kill a process, and Daytona's kill allows no clean-up. So a shell first reports the
command's process id, and a second command signals its process group, as a terminal would.
"""

import base64
import contextlib
import errno
import logging

import trio

from sandboxmount import kit
from sandboxmount.common.errors import Failure
from sandboxmount.control import protocol
from sandboxmount.daemon.requests.channel import Channel

log = logging.getLogger(__name__)

_GRACE_SECONDS = 3
_CLEAN_UP_SECONDS = 10
_PID_LINE_BYTES = 12
# setsid would fork if the shell led a group already, and the exit status would be lost.
_START_SCRIPT = """
cd "$1" 2>/dev/null || { printf 'cannot enter %s' "$1" >&2; exit 1; }
shift; echo $$
if ! kill -0 -$$ 2>/dev/null && command -v setsid >/dev/null; then exec setsid "$@"; fi
exec "$@"
"""
_SIGNAL_SCRIPT = 'kill "-$1" "-$2" || kill "-$1" "$2"'


class RemoteCommand:
    def __init__(self, sandbox: kit.Sandbox, channel: Channel) -> None:
        self._sandbox = sandbox
        self._channel = channel
        self._interrupted = trio.Event()
        self._exited = False

    def interrupt(self) -> None:
        self._interrupted.set()

    async def run(self, argv: list[str], directory: str) -> int:
        """Return the exit status. However this ends, the command is not left running, if the sandbox can be reached."""
        async with contextlib.AsyncExitStack() as stack:
            # Until its id is known, a command that has started could not be stopped.
            with trio.CancelScope(shield=True):
                process = await stack.enter_async_context(
                    self._sandbox.spawn(["sh", "-c", _START_SCRIPT, "sh", directory, *argv])
                )
                pid, early = await _read_pid(process)
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._forward_input, process)
                    nursery.start_soon(self._end_if_interrupted, pid)
                    for output in early:
                        await self._forward(output)
                    async for output in process:
                        await self._forward(output)
                    self._exited = True
                    nursery.cancel_scope.cancel()
            finally:
                if not self._exited:
                    with trio.move_on_after(_CLEAN_UP_SECONDS, shield=True):
                        await self._terminate(process, pid)
            return await process.wait()

    async def _forward(self, output: kit.Output) -> None:
        for start in range(0, len(output.data), protocol.CHUNK_BYTES):
            chunk = output.data[start : start + protocol.CHUNK_BYTES]
            await self._channel.send({output.stream: base64.b64encode(chunk).decode()})

    async def _forward_input(self, process: kit.Process) -> None:
        try:
            while data := base64.b64decode((await self._channel.receive())["stdin"]):
                await process.send(data)
            await process.close_stdin()
        except kit.SandboxError as error:
            # A command need not read all of its input. After any other error, it would mistake a part for the whole.
            if error.errno != errno.EPIPE:
                raise

    async def _end_if_interrupted(self, pid: int) -> None:
        await self._interrupted.wait()
        await self._signal("INT", pid)
        await trio.sleep(_GRACE_SECONDS)
        await self._signal("KILL", pid)

    async def _terminate(self, process: kit.Process, pid: int) -> None:
        try:
            await self._signal("TERM", pid)
            with trio.move_on_after(_GRACE_SECONDS), contextlib.suppress(kit.SandboxError):
                async for _ in process:
                    pass
                return
            await self._signal("KILL", pid)
        except kit.SandboxError as error:
            log.warning("process %d may still be running in the sandbox: %s", pid, error)

    async def _signal(self, name: str, pid: int) -> None:
        await self._sandbox.run(["sh", "-c", _SIGNAL_SCRIPT, "sh", name, str(pid)], max_output=4096)


async def _read_pid(process: kit.Process) -> tuple[int, list[kit.Output]]:
    """The process id, and whatever else arrived with it."""
    line, stderr = b"", b""
    with trio.move_on_after(_CLEAN_UP_SECONDS):
        async for stream, data in process:
            if stream == "stdout":
                line += data
            else:
                stderr += data
            if b"\n" in line or len(line) > _PID_LINE_BYTES or len(stderr) > protocol.MAX_MESSAGE_BYTES:
                break
    digits, newline, rest = line.partition(b"\n")
    if not (newline and digits.isdigit() and len(digits) < _PID_LINE_BYTES and int(digits) > 1):
        reason = stderr[:500].decode(errors="replace").strip() or "no answer from its `sh`"
        raise Failure(f"cannot start the command in the sandbox: {reason}")
    return int(digits), [kit.Output("stderr", stderr), kit.Output("stdout", rest)]
