"""A program with signals, and perhaps a terminal, in a sandbox that has only `sh`.

A shell first reports its process id, and later commands signal or resize it by that. Resuming and the terminal are
the provider's own.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Coroutine
from typing import Any, Self

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output, Terminal
from sandboxmount.kit.providers.base import Emit, RemoteProcess, collect
from sandboxmount.kit.providers.commands.programs import MarkedStream, new_marker
from sandboxmount.kit.providers.tasks import all_of, on_this_loop
from sandboxmount.kit.relay.link import Link
from sandboxmount.kit.relay.pacing import Pacing

log = logging.getLogger(__name__)

InBackground = Callable[[Coroutine[Any, Any, None]], object]

_COMPLAINT_BYTES = 400
_REPLY_BYTES = 1 << 16
_RESUMED_SECONDS = 2  # A stream that has lasted this long is taken to be working.
# setsid would fork if the shell led a group already, and the exit status would be lost.
_START = """
if [ -n "$3" ]; then stty sane rows "$3" cols "$4"; stty iutf8 2>/dev/null; export TERM="$5"; fi
printf '%s%010d' "$1" $$
[ -z "$2" ] || cd -P "$2" || exit 127
if [ -z "$3" ] && ! kill -0 -$$ 2>/dev/null && command -v setsid >/dev/null; then shift 5; exec setsid "$@"; fi
shift 5; exec "$@"
"""
_SIGNAL = 'kill "-$1" "-$2" || kill "-$1" "$2"'
_RESIZE = 'stty rows "$2" cols "$3" <"/proc/$1/fd/2"'
_END = f"""
{_SIGNAL}
for second in 1 2 3; do sleep 1; kill -0 "-$2" || kill -0 "$2" || exit; done
kill -KILL "-$2" || kill -KILL "$2"
[ -z "$3" ] || rm -rf "$3"
"""


class ShellProgram(RemoteProcess):
    """Its own tasks start and read it, since a caller may leave before the process id has come."""

    def __init__(
        self,
        link: Link,
        argv: list[str],
        cwd: str | None,
        terminal: Terminal | None,
        patience: float,
        in_background: InBackground,
    ) -> None:
        marker, limit = new_marker(), link.backend.traits.output_limit
        self._link = link
        self._patience = patience
        self._in_background = in_background
        self._closing_signal = "HUP" if terminal else "TERM"
        self._stdout = MarkedStream(marker.encode(), has_end=False)
        self._pacing = Pacing(limit) if limit and not terminal else None
        self._has_started = asyncio.Event()
        self._exit_code: int | None = None
        self._early_stderr = b""
        self._lost_at: float | None = None
        self._resumed_at: float | None = None
        self._emit: asyncio.Future[Emit] = asyncio.get_running_loop().create_future()
        start = ["sh", "-c", _START, "sh", marker, cwd or ""]
        if terminal:
            size = [str(terminal.rows), str(terminal.columns), terminal.term]
            launch = link.backend.start_terminal([*start, *size, *argv], terminal)
        else:
            command = [*start, "", "", "", *(self._pacing.around(argv) if self._pacing else argv)]
            launch = link.backend.start_process(command, None, stdin=True)
        self._launching = asyncio.create_task(launch)
        self._reading = asyncio.create_task(self._read())

    @property
    def is_reconnecting(self) -> bool:
        return self._lost_at is not None and self._resumed_at is None

    async def launched(self) -> Self:
        """If this fails or is cancelled, whatever has started is ended."""
        try:
            await asyncio.shield(self._launching)
        except BaseException:
            self.release()
            raise
        return self

    async def pump(self, emit: Emit) -> int:
        self._emit.set_result(emit)
        code = await asyncio.shield(self._reading)
        if not self._stdout.is_whole:
            said = (self._early_stderr or self._stdout.noise).decode(errors="replace").strip()
            raise SandboxError(ErrorKind.FAILED, f"cannot start a command in the sandbox: {said or f'status {code}'}")
        return code

    async def write(self, data: bytes) -> None:
        await self._has_started.wait()  # A provider's terminal may be reading our command still.
        await self._launching.result().write(data)

    async def close_stdin(self) -> None:
        await self._launching.result().close_stdin()

    async def kill(self) -> None:
        await self.send_signal(signal.SIGKILL)

    async def send_signal(self, number: signal.Signals) -> None:
        if pid := await self._pid():
            await self._run(_SIGNAL, number.name.removeprefix("SIG"), pid)

    async def resize(self, rows: int, columns: int) -> None:
        if pid := await self._pid():
            await self._run(_RESIZE, pid, str(rows), str(columns))

    def release(self) -> None:
        if not self._emit.done():
            self._emit.set_result(lambda _: asyncio.sleep(0))
        self._in_background(self._end())

    async def _read(self) -> int:
        async def read() -> int:
            try:
                return await self._pump_across_outages(await self._launching)
            finally:
                if self._pacing:
                    self._pacing.stop()

        try:
            code, *_ = await all_of(read(), *([self._pacing.report(self._run)] if self._pacing else []))
            self._exit_code = int(code)
            return self._exit_code
        finally:
            self._has_started.set()

    async def _unmark(self, output: Output) -> None:
        data = self._stdout.feed(output.data) if output.stream == "stdout" else output.data
        if self._stdout.is_whole:
            self._has_started.set()
        elif output.stream == "stderr":
            self._early_stderr = (self._early_stderr + data)[-_COMPLAINT_BYTES:]
        if data:
            await (await self._emit)(Output(output.stream, data))
            if self._pacing:
                self._pacing.taken(output.stream, len(data))

    async def _end(self) -> None:
        directory = self._pacing.directory if self._pacing else ""
        try:
            async with asyncio.timeout(self._patience):
                pid = await self._pid()
            if pid:
                await self._run(_END, self._closing_signal, pid, directory)
            elif directory and self._exit_code == 128 + signal.SIGKILL:
                await self._run('rm -rf "$1"', directory)
        except Exception as error:
            log.warning("a program may still be running in the sandbox: %s", self._link.as_sandbox_error(error))
        finally:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)

    async def _pid(self) -> str | None:
        """None if there is nothing left to act on."""
        await self._has_started.wait()
        is_running = self._stdout.is_whole and self._exit_code is None and self._stdout.numbers[0] > 1
        return str(self._stdout.numbers[0]) if is_running else None

    async def _run(self, snippet: str, *arguments: str) -> None:
        async def attempt() -> None:
            argv = ["sh", "-c", snippet, "sh", *arguments]
            await collect(await self._link.backend.start_process(argv, None, stdin=False), _REPLY_BYTES)

        await self._link.retry(attempt, time.monotonic() + self._patience)

    async def _pump_across_outages(self, launched: RemoteProcess) -> int:
        while True:
            try:
                return await launched.pump(on_this_loop(self._unmark))
            except Exception as error:
                kind = self._link.as_sandbox_error(error).kind
                if not launched.can_resume or kind not in (ErrorKind.UNREACHABLE, ErrorKind.TIMEOUT):
                    raise
            now = time.monotonic()
            if self._lost_at is None or now - (self._resumed_at or now) > _RESUMED_SECONDS:
                self._lost_at = now
            self._resumed_at = None
            await self._link.retry(lambda: asyncio.sleep(0.2), self._lost_at + self._patience)
            self._resumed_at = time.monotonic()
