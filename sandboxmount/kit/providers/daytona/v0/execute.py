"""Runs a command that has no input. The SDK returns one text, so each of its streams travels as base64."""

import base64
import re

from daytona.v0 import AsyncSandbox

from sandboxmount.kit._errors import check_size
from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import Emit, RemoteProcess, broken_pipe
from sandboxmount.kit.providers.commands.quoting import command_line
from sandboxmount.kit.providers.daytona.v0.errors import translated

_LONGEST_SECONDS = 24 * 3600  # The sandbox sets no limit of its own, so a stuck command would never end.
_STREAM_BYTES = 65 << 20  # The sandbox and the SDK each hold all of the reply.
_ENCODE = f"head -c {_STREAM_BYTES + 1} | base64"
_SCRIPT = f"""
command -v base64 >/dev/null || {{ echo 'the image has no base64'; exit 1; }}
printf '<'
{{ errors=$({{ "$@" 2>&3 3>&- 4>&- </dev/null | {_ENCODE} >&4; }} 3>&1 | {_ENCODE}); }} 4>&1
printf '.%s>' "$errors"
"""
_REPLY = re.compile(r"<([\w+/=\s]*+)\.([\w+/=\s]*+)>", re.ASCII)


class Execution(RemoteProcess):
    def __init__(self, sandbox: AsyncSandbox, argv: list[str]) -> None:
        self._sandbox = sandbox
        self._line = command_line(["sh", "-c", _SCRIPT, "sh", *argv])

    async def pump(self, emit: Emit) -> int:
        """The status is 0 if all of the output came, whatever the command's own was."""
        with translated():
            reply = await self._sandbox.process.exec(self._line, timeout=_LONGEST_SECONDS)
        if not (found := _REPLY.search(reply.result)):
            await emit(Output("stderr", reply.result[-400:].encode(errors="replace")))
            return reply.exit_code or 1
        for output in Output("stdout", base64.b64decode(found[1])), Output("stderr", base64.b64decode(found[2])):
            check_size(len(output.data), _STREAM_BYTES, field="max_output")
            await emit(output)
        return 0

    async def write(self, data: bytes) -> None:
        raise broken_pipe()

    async def close_stdin(self) -> None:
        """There is no input to close."""
