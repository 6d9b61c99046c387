"""Runs the snippets, and reads their verdicts."""

import functools
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sandboxmount import bundle
from sandboxmount.kit.providers.replies import errno_in
from sandboxmount.remote.direct.names import as_text
from sandboxmount.remote.errors import BadReply, RequestEnded, file_errno, os_error
from sandboxmount.remote.pool import Pool

log = logging.getLogger(__name__)

Value = bytes | str | int | bool | None

_REPLY_BYTES = 64 << 10
_CANNOT_START = (126, 127)
_TIME = re.compile(rb"(\d{1,12})\.(?:(\d{9})|%?N?)")


class NoShell(RequestEnded):
    """`sh` would not start."""


class Reply(NamedTuple):
    output: bytes
    verdict: bytes
    details: bytes

    def require_ok(self) -> None:
        if self.verdict == b"failed":
            if (code := errno_in(self.details.decode(errors="replace"))) is None:
                log.warning("a command in the sandbox failed: %r", self.details[:200])
            raise os_error(file_errno(code))
        if self.verdict != b"ok":
            raise BadReply("a command's output was cut short or garbled")


class Shell:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def run(self, snippets: Sequence[str], arguments: Mapping[str, Value], *, output: int = 0) -> Reply:
        """`output` is how many bytes may come besides a short reply. A call that asks for any counts as bulk."""
        argv = ["sh", "-c", "\n".join(map(_source, ("common", *snippets))), "sandboxmount"]
        argv += (f"{name}={_as_argument(value)}" for name, value in arguments.items())
        async with self._pool.bulk_handle() if output else self._pool.handle() as handle:
            result = await handle.run(argv, timeout=0, max_output=output + _REPLY_BYTES)
        if result.exit_code != 0 or not result.stdout.endswith(b"\n"):
            failure = NoShell if result.exit_code in _CANNOT_START else BadReply
            raise failure(f"the sandbox's shell ended with status {result.exit_code}: {result.stderr[-200:]!r}")
        before, _, last_line = result.stdout[:-1].rpartition(b"\n")
        verdict, _, details = last_line.partition(b" ")
        return Reply(before, verdict, details.strip())

    async def ask(self, snippet: str, *, output: int = 0, **arguments: Value) -> Reply:
        reply = await self.run([snippet], arguments, output=output)
        reply.require_ok()
        return reply


def numbers(text: bytes) -> list[int]:
    words = text.split()
    if not all(word.isdigit() and len(word) <= 20 for word in words):
        raise BadReply("a command printed something other than numbers")
    return list(map(int, words))


class Time(NamedTuple):
    seconds: float
    resolution: float


def parse_time(text: bytes) -> Time:
    """The output of `date +%s.%N`. BusyBox gives no fraction."""
    if not (match := _TIME.fullmatch(text)):
        raise BadReply("the sandbox did not tell the time")
    return Time(int(match[1]) + int(match[2]) / 1e9, 0.0) if match[2] else Time(int(match[1]), 1.0)


def _as_argument(value: Value) -> str:
    """None and False are empty, which is what the snippets test for."""
    if value is None or isinstance(value, bool):
        return "1" if value else ""
    return as_text(value) if isinstance(value, bytes) else str(value)


@functools.cache
def _source(name: str) -> str:
    """Without comments and indentation, since it travels with every call."""
    text = bundle.scripts()[Path(__file__).with_name("snippets") / f"{name}.sh"]
    return "\n".join(line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#"))
