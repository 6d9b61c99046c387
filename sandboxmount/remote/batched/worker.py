"""One running copy of the script, and the exchange of one request and its reply."""

import errno
import math
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import trio

from sandboxmount import kit
from sandboxmount.remote import paths
from sandboxmount.remote.batched.script import frames, protocol
from sandboxmount.remote.clock import Clock
from sandboxmount.remote.errors import BadReply, RequestEnded, file_errors
from sandboxmount.remote.pool import Pool

Head = dict[str, Any]
OnFrame = Callable[[Head, bytes], None]

_MAX_STDERR = 64 << 10
_FRAME_OVERHEAD = 16 << 10  # Counted against a reply's limit for each frame, so that a flood of empty ones ends too.
_BASE_LIMIT = 1 << 20
_SPILL_NAME = re.compile(r"reply\.[0-9a-f]{20}")

# Where output is kept in a limited log, both streams travel as base64, and stdin takes a round trip a mebibyte.
_LARGEST_LOGGED_FRAME = (1 << 20) + (16 << 10)
_LARGEST_LOGGED_REQUEST = 1 << 20
_SLOW_SEND = protocol.LINGER / 4
_SMALL_REQUEST = 16 << 10


@dataclass(frozen=True, slots=True)
class Request:
    head: Head
    blob: bytes = b""
    limit: int = 0  # Bytes that the reply may hold, uncompressed, beyond a mebibyte.
    bulk: bool = False
    assembly: str | None = None  # The first part of a file that one script may have begun to assemble.


@dataclass
class WorkerContext:
    """What all the workers of one sandbox share."""

    pool: Pool
    clock: Clock
    staging: bytes | None = None
    slow_size: float = math.inf  # A script could give up waiting while a larger request is on its way.

    def record_send(self, size: int, seconds: float) -> None:
        """A quick send is mostly latency, so it can only show the connection to be faster than was thought."""
        if size > _SMALL_REQUEST and seconds > 0:
            estimate = max(size * _SLOW_SEND / seconds, _SMALL_REQUEST)
            self.slow_size = estimate if seconds > _SLOW_SEND else max(self.slow_size, estimate)


class Exited(RequestEnded):
    """The script exited before it sent any reply."""

    def __init__(self, code: int, stderr: bytes) -> None:
        super().__init__(f"python3 exited with status {code}: {stderr[-300:]!r}")
        self.code = code


class Worker:
    def __init__(self, process: kit.Process, context: WorkerContext) -> None:
        self.served = 0
        self.assembly: str | None = None  # See `Request`.
        self.bytes_transferred = 0  # Bytes through stdin and stdout, which the provider may be keeping.
        self.heard_at = trio.current_time()
        self._process = process
        self._context = context
        self._decoder = _decoder()
        self._stderr = bytearray()
        self._has_replied = False
        self._room = 0

    async def exchange(self, request: Request, on_frame: OnFrame) -> tuple[Head, bytes]:
        """Returns the last frame, and hands `on_frame` those before it. If this raises, discard the worker."""
        self._has_replied = False
        self._room = _BASE_LIMIT + request.limit
        sent_at = await self._send(request)
        try:
            head, blob = await self._receive(on_frame)
        except frames.FrameError as error:
            raise BadReply(f"the script sent {error}") from error
        clock = head["clock"]
        if type(clock) is not float or not math.isfinite(clock) or not self._decoder.is_empty:
            raise BadReply("the reply does not end properly")
        self._context.clock.observe(clock, sent_at, self.heard_at)
        self.served += 1
        if head.get("added") is True:
            self.assembly = request.assembly
        return head, blob

    async def _send(self, request: Request) -> float:
        """Returns the time at which sending began."""
        context = self._context
        envelope: Head = {"serial": self.served}
        output_limit = context.pool.traits.output_limit
        if context.staging is not None:
            envelope["staging"] = context.staging.decode("latin-1")
            if output_limit is not None:
                envelope["spill"] = (_LARGEST_LOGGED_FRAME, output_limit // 2)
        frame = frames.encode(request.head | envelope, request.blob)
        started = trio.current_time()
        size = len(frame)
        is_slow = size > context.slow_size
        is_worth_staging = "spill" in envelope and size > _LARGEST_LOGGED_REQUEST and not is_slow
        if is_worth_staging and (name := await self._upload(frame)):
            frame = frames.encode(envelope | {"call": "staged", "name": name})
        self.bytes_transferred += len(frame)
        try:
            if is_slow:
                # Once it has the header, the script waits for the rest.
                await self._process.send(frame[: frames.HEADER_SIZE])
                frame = frame[frames.HEADER_SIZE :]
            await self._process.send(frame)
        except kit.SandboxError as error:
            if error.errno != errno.EPIPE:  # If it has exited, receiving will say how.
                raise
        context.record_send(size, trio.current_time() - started)
        return started

    async def _upload(self, frame: bytes) -> str | None:
        """Stage a request and return its name, or None if the staging directory will not take it."""
        name = f"request.{secrets.token_hex(10)}"
        try:
            async with self._context.pool.handle() as handle:
                with file_errors():
                    await handle.filesystem.write_file(self._staged(name), frame, timeout=0)
        except OSError:
            return None
        except kit.SandboxError as error:
            if error.kind is not kit.ErrorKind.FAILED:  # Providers report a full disk as FAILED.
                raise
            return None
        return name

    async def _receive(self, on_frame: OnFrame) -> tuple[Head, bytes]:
        spill = _decoder()
        while True:
            if spill.is_empty:
                while (frame := self._take(self._decoder)) is None:
                    await self._listen()
                if "spilled" in frame[0]:
                    spill.feed(await self._download(frame[0]["spilled"]))
                    continue
            elif (frame := self._take(spill)) is None:
                raise BadReply("a staged reply was cut short")
            if "clock" in frame[0]:
                return frame
            on_frame(*frame)
            await trio.lowlevel.checkpoint()

    def _take(self, decoder: frames.Decoder) -> tuple[Head, bytes] | None:
        before = decoder.decoded
        frame = decoder.take()
        if frame is not None:
            self._room -= decoder.decoded - before + _FRAME_OVERHEAD
            if self._room < 0:
                raise BadReply("the reply is longer than any answer could be")
            if frame[0].get("serial") != self.served:
                raise BadReply("the reply is to another request")
        return frame

    async def _listen(self) -> None:
        output = await self._process.receive()
        if output is None:
            exited = Exited(await self._process.wait(), bytes(self._stderr))
            raise BadReply(f"the reply was cut short: {exited}") if self._has_replied else exited
        if output.stream == "stderr":
            self._stderr += output.data
            if len(self._stderr) > _MAX_STDERR:
                raise BadReply("the script writes to stderr without end")
            return
        self._has_replied = True
        self.heard_at = trio.current_time()
        self.bytes_transferred += len(output.data)
        self._decoder.feed(output.data)

    async def _download(self, name: object) -> bytes:
        if self._context.staging is None or not (isinstance(name, str) and _SPILL_NAME.fullmatch(name)):
            raise BadReply("the reply points outside the staging directory")
        limit = min(protocol.MAX_SPILL, self._room + 1)
        try:
            # There are fewer bulk workers than handles, so this leaves the last ones free without queueing for a turn.
            async with self._context.pool.handle() as handle:
                with file_errors():
                    return await handle.filesystem.read_file(self._staged(name), limit=limit, timeout=0)
        except OSError as error:
            raise BadReply(f"a staged reply could not be fetched: {error.strerror}") from error

    def _staged(self, name: str) -> str:
        assert self._context.staging is not None
        return paths.join(self._context.staging, name.encode()).decode()


def _decoder() -> frames.Decoder:
    return frames.Decoder(protocol.MAX_REPLY_HEAD, protocol.MAX_REPLY_BLOB)
