"""What every route shares: error envelopes, argument parsing, times and server-sent events."""

import errno
import json
import re
import time

from aiohttp import web

DAEMON, PROXY, API = "DAYTONA_DAEMON", "DAYTONA_PROXY", "DAYTONA_API"


class Refusal(Exception):
    """An error envelope on its way to the client."""

    def __init__(self, status, code, message, source=DAEMON, **extra):
        super().__init__(message)
        self.status = status
        self.body = {"code": code, "message": lossy(message), "source": source, **extra}

    def response(self):
        wait = self.body.get("retry_after_seconds")
        headers = {} if wait is None else {"Retry-After": str(wait)}
        return web.json_response(self.body, status=self.status, headers=headers)


def bad(message, code="BAD_REQUEST"):
    return Refusal(400, code, message)


def from_os_error(error: OSError) -> Refusal:
    text = f"{error.filename}: {error.strerror}"
    if error.errno == errno.ENOENT:
        return Refusal(404, "FILE_NOT_FOUND", text)
    if error.errno in (errno.EACCES, errno.EPERM):
        return Refusal(403, "FILE_ACCESS_DENIED", text)
    return bad(text)  # GUESS: no code exists for ENOTDIR, ELOOP, ENOSPC, EROFS...


def lossy(name: str) -> str:
    """GUESS: bytes that are not UTF-8 reach the client as U+FFFD."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def rfc3339(ns: int | None = None, digits: int = 3) -> str:
    seconds, rest = divmod(time.time_ns() if ns is None else ns, 10**9)
    fraction = "." + f"{rest:09d}"[:digits] if digits else ""
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + fraction + "Z"


def now_ms() -> int:
    return time.time_ns() // 10**6


def required(request, name):
    if name not in request.query:
        raise bad(f"{name} is required")
    return request.query[name]


def number(request, name, default):
    try:
        return int(request.query.get(name) or default)
    except ValueError:
        raise bad(f"invalid {name}") from None


def octal(text):
    if not re.fullmatch(r"[0-7]{1,5}", text):
        raise bad("mode must be octal")
    return int(text, 8) & 0o7777


async def json_object(request):
    try:
        body = json.loads(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise Refusal(413, "PAYLOAD_TOO_LARGE", "request body too large") from None
    except ValueError:
        raise bad("malformed JSON") from None
    if not isinstance(body, dict):
        raise Refusal(422, "UNPROCESSABLE_ENTITY", "expected an object")
    return body


async def open_sse(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    await response.prepare(request)
    return response


def sse(event, data, event_id=None) -> bytes:
    head = f"id: {event_id}\n" if event_id else ""
    return f"{head}event: {event}\ndata: {json.dumps(data)}\n\n".encode()
