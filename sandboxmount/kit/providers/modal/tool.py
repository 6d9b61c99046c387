"""Runs the file tool that Modal puts in every sandbox.

The SDK's `Sandbox.filesystem` runs the same tool with the same arguments. But it buffers replies without
bound, reports a paused sandbox and bad credentials alike, drops a watch's overflow notice, and can hang
when a watch is cancelled.
"""

import json
from collections.abc import Callable

import modal

from sandboxmount.kit._types import Output
from sandboxmount.kit.providers.base import RemoteProcess
from sandboxmount.kit.providers.modal.errors import tool_error
from sandboxmount.kit.providers.modal.process import start_process
from sandboxmount.kit.providers.replies import malformed

_TOOL = "/__modal/.bin/modal-sandbox-fs-tools"
_STDERR_BYTES = 1 << 16


async def start_tool(sandbox: modal.Sandbox, verb: str, path: str, **options: object) -> RemoteProcess:
    return await start_process(sandbox, [_TOOL, json.dumps({verb: {"path": path, **options}})])


async def finish_tool(process: RemoteProcess, path: str, on_stdout: Callable[[bytes], None]) -> None:
    stderr = bytearray()

    async def receive(output: Output) -> None:
        if output.stream == "stdout":
            on_stdout(output.data)
            return
        stderr.extend(output.data)
        if len(stderr) > _STDERR_BYTES:
            raise malformed("error report")

    if exit_code := await process.pump(receive):
        raise tool_error(path, exit_code, bytes(stderr))
