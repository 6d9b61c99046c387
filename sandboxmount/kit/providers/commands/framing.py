"""Carries a command's three streams over a channel that has one output and no end of input.

in    a line with a length, then that many bytes. A length of 0 ends the input
out   stdout as it is. Between its bytes come frames, each one write: MARKER NUMBER , BASE64 .
      They carry stderr, and the last has no number
"""

import asyncio
import base64
import re
from typing import Protocol

from sandboxmount.kit._errors import ErrorKind, SandboxError
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe
from sandboxmount.kit.providers.commands.programs import marker_start
from sandboxmount.kit.providers.replies import malformed
from sandboxmount.kit.providers.tasks import in_background

_INPUT_BYTES = 16 << 10
_LONGEST_FRAME = 1024  # Any shell's printf writes this much at once.
_CERTAIN_BYTES = 4  # Output may well end with fewer of a marker's first bytes, so those are held only for a moment.
_HOLD_SECONDS = 0.05
_FRAME = re.compile(rb"(\d{0,12}),([\w+/=]*)\.")

FUNCTIONS = """
marker=$1; shift
if command -v setsid >/dev/null; then set -- setsid "$@"; fi
exec 4>&1 2>/dev/null
unframe() { while read -r size && [ "$size" -gt 0 ]; do dd bs="$size" count=1 iflag=fullblock; done; }
frame() {
    { "$@" 2>&3 3>&- 4>&- | cat >&4; } 3>&1 | {
        number=0
        while text=$(dd bs=512 count=1 | base64 -w0) && [ -n "$text" ]; do
            printf '%s%d,%s.' "$marker" $((number += 1)) "$text"
        done
    }
    printf '%s,.' "$marker"
}
"""
"""Begins a script that is given the marker and the command, and goes on much as `unframe | frame "$@"`."""


class Channel(Protocol):
    async def read(self) -> bytes:
        """Raises SandboxError at the end."""

    async def write(self, data: bytes) -> None: ...

    async def disconnect(self) -> None: ...


class Framed(RemoteProcess):
    def __init__(self, channel: Channel, marker: str) -> None:
        self._channel = channel
        self._marker = marker.encode()
        self._takes_input = True

    async def pump(self, emit: Emit) -> int:
        """The status is 0 if all of the output came, whatever the command's own was."""
        try:
            await self._split_streams(emit)
        finally:
            in_background(self._leave())
        return 0

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _INPUT_BYTES):
            if not self._takes_input:
                raise broken_pipe()
            chunk = data[start : start + _INPUT_BYTES]
            await self._channel.write(b"%d\n%s" % (len(chunk), chunk))

    async def close_stdin(self) -> None:
        if self._takes_input:
            self._takes_input = False
            await self._channel.write(b"0\n")

    async def _split_streams(self, emit: Emit) -> None:
        pending, frames = b"", 0
        while True:
            start = marker_start(pending, self._marker)
            if start:
                await emit(Output("stdout", pending[:start]))
            pending = pending[start:]
            if frame := _FRAME.match(pending, len(self._marker)):
                if not frame[1]:
                    return
                if int(frame[1]) != (frames := frames + 1):
                    raise SandboxError(ErrorKind.FAILED, "some of the program's output was lost")
                await emit(Output("stderr", base64.b64decode(frame[2])))
                pending = pending[frame.end() :]
                continue
            if len(pending) > _LONGEST_FRAME:
                raise malformed("frame")
            try:
                async with asyncio.timeout(_HOLD_SECONDS if 0 < len(pending) < _CERTAIN_BYTES else None):
                    pending += await self._channel.read()
            except TimeoutError:  # If they did begin a frame, the numbers will show that it is missing.
                await emit(Output("stdout", pending))
                pending = b""

    async def _leave(self) -> None:
        """The script outlives the connection, so it must be told that no more input comes."""
        try:
            await self.close_stdin()
        finally:
            await self._channel.disconnect()
