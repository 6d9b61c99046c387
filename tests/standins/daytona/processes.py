"""The toolbox's process routes."""

import asyncio
import base64
import contextlib
import os
import pwd
import secrets
import shutil
import signal
import time

from aiohttp import WSMsgType, web

from tests.standins.daytona.process import Process, frame_dto
from tests.standins.daytona.wire import (
    Refusal,
    bad,
    json_object,
    number,
    open_sse,
    rfc3339,
    sse,
)

RECORD_TTL = 600


def log_encoding(text):
    if text not in ("text", "base64"):
        raise bad("encoding must be text or base64")
    return text


def signal_number(name):
    if name not in ("SIGTERM", "SIGKILL", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"):
        raise bad(f"unsupported signal {name}")
    return signal.Signals[name]


class Processes:
    def __init__(self, options):
        self.options = options
        self.home = os.path.realpath(options.allow)
        self.all: dict[str, Process] = {}

    def live(self):
        return [p for p in self.all.values() if not p.done.is_set()]

    def lookup(self, request):
        key = request.match_info["pid"]
        found = self.all.get(key) or next((p for p in self.live() if p.record.get("name") == key), None)
        if not found:
            raise Refusal(404, "PROCESS_NOT_FOUND", "no such process")
        return found

    async def create(self, request):
        body = await json_object(request)
        kind = body.get("kind") or "exec"
        if kind not in ("exec", "pty") or body.get("code") or body.get("sessionId"):
            raise bad("the stand-in runs only exec and pty processes", "UNSUPPORTED_OPERATION")
        if body.get("user") not in (None, pwd.getpwuid(os.getuid()).pw_name):
            raise bad("the stand-in cannot switch users", "PROCESS_START_FAILED")
        argv, command = body.get("argv"), body.get("shellCommand")
        if (argv and command is not None) or (kind == "exec" and not argv and command is None):
            raise bad("give exactly one of argv and shellCommand")
        encoding = request.query.get("logs")
        if encoding and (log_encoding(encoding) and "waitMs" not in request.query):
            raise bad("logs requires waitMs")
        if body.get("name") and any(p.record.get("name") == body["name"] for p in self.live()):
            raise Refusal(409, "NAME_CONFLICT", "name in use")
        for key, old in list(self.all.items()):
            expires = old.finished_at and old.record["keepLogs"] != "until_cleanup"
            if expires and time.monotonic() - old.finished_at > RECORD_TTL:
                del self.all[key]
        echoed = ("argv", "shellCommand", "name", "tag", "shell", "login", "user", "timeoutMs")
        record = {
            **{key: body[key] for key in echoed if body.get(key) is not None},
            "id": "proc_" + secrets.token_hex(8),
            "kind": kind,
            "state": "starting",
            "createdAt": rfc3339(),
            "cwd": body.get("cwd") or self.home,
            "stdin": body.get("stdin") or ("open" if kind == "pty" else "closed"),
            "keepLogs": body.get("keepLogs") or ("until_cleanup" if body.get("name") else "on_exit_ttl"),
        }
        env = {"PATH": self.options.path, "HOME": self.home}
        if kind == "pty":
            record["terminal"] = body.get("terminal") or {"cols": 80, "rows": 24}
            env["TERM"] = "xterm-256color"
        if not argv:
            record["resolvedShell"] = shell = body.get("shell") or shutil.which("bash", path=env["PATH"]) or "sh"
            argv = [shell, *(["-l"] if body.get("login") else []), *([] if command is None else ["-c", command])]
        process = Process(record)
        await asyncio.shield(self._launch(process, argv, {**env, **(body.get("env") or {})}))
        if "waitMs" in request.query:
            await process.settle(number(request, "waitMs", 0) / 1000)
        reply = process.dto()
        if encoding:  # GUESS: after eviction the inline page starts at the oldest frame kept
            reply["logs"] = process.page(process.evicted, 1000, encoding)
        return web.json_response(reply, status=201)

    async def _launch(self, process, argv, env):
        await process.launch(argv, env)
        self.all[process.record["id"]] = process

    async def list(self, request):
        wanted = {k: v for k, v in request.query.items() if (k, v) != ("state", "all")}
        items = [p.dto() for p in self.all.values() if all(str(p.record.get(k)) == v for k, v in wanted.items())]
        return web.json_response({"items": items})

    async def get(self, request):
        return web.json_response(self.lookup(request).dto())

    async def delete(self, request):
        process = self.lookup(request)
        process.send(signal.SIGKILL)  # GUESS: deleting a running process ends it
        await process.settle(5)
        self.all.pop(process.record["id"], None)
        return web.Response(status=204)

    async def wait(self, request):
        process = self.lookup(request)
        await process.settle(number(request, "timeoutMs", 60_000) / 1000 or None)
        result = {key: process.record[key] for key in ("reason", "exitCode", "signal") if key in process.record}
        return web.json_response(result or {"reason": "timed_out"})

    async def stdin(self, request):
        process, body = self.lookup(request), await json_object(request)
        text = body.get("data") or ""
        if body.get("eof") and process.record["kind"] == "pty":
            raise bad("a terminal has no EOF")
        if log_encoding(body.get("encoding") or "text") == "text":
            data = text.encode()
        else:
            try:
                data = base64.urlsafe_b64decode(text + "==")
            except ValueError:
                raise bad("invalid base64") from None
        await process.feed(data, bool(body.get("eof")))
        return web.Response(status=204)

    async def signals(self, request):
        process, body = self.lookup(request), await json_object(request)
        first = signal_number(body.get("signal") or "SIGTERM")
        if process.done.is_set():
            raise Refusal(409, "PROCESS_TERMINAL", "the process has exited")
        if body.get("escalateAfterMs") is not None:
            second = signal_number(body.get("escalateTo") or "SIGKILL")
            asyncio.get_running_loop().call_later(body["escalateAfterMs"] / 1000, process.send, second)
        process.send(first)
        return web.Response(status=204)

    async def resize(self, request):
        process, size = self.lookup(request), await json_object(request)
        if process.record["kind"] != "pty" or process.input is None:
            raise bad("not a running terminal", "UNSUPPORTED_OPERATION")
        process.resize(size)
        process.record["terminal"] = size
        return web.Response(status=204)

    async def kill_tag(self, request):
        tag = (await json_object(request)).get("tag")
        if not tag:
            raise bad("tag is required")
        victims = [p for p in self.live() if p.record.get("tag") == tag]
        await self.end(victims)
        return web.json_response({"processIds": [p.record["id"] for p in victims]})

    async def end(self, victims):
        for process in victims:
            process.send(signal.SIGKILL)
        for process in victims:
            await process.settle(5)

    async def logs(self, request):
        process = self.lookup(request)
        encoding = log_encoding(request.query.get("encoding", "text"))
        position = process.position(request.headers.get("Last-Event-ID") or request.query.get("cursor"))
        if request.query.get("follow") != "true":
            return web.json_response(
                process.page(position, min(max(number(request, "limit", 1000), 1), 5000), encoding)
            )
        response = await open_sse(request)
        while True:
            if position < process.evicted:
                note = {"cursor": f"c{position}", "message": "output was evicted", **process.retention()}
                position = process.evicted
                await response.write(sse("warning", note, f"c{position}"))
            elif frames := process.after(position, 16):
                position += len(frames)
                await response.write(b"".join(sse("log", frame_dto(f, encoding), f"c{f.seq}") for f in frames))
            elif process.done.is_set():
                end = {"cursor": f"c{position}"}
                await response.write(sse("state", {**process.dto(), **end}, end["cursor"]))
                await response.write_eof(sse("eof", end, end["cursor"]))
                return response
            else:
                changed = process.changed
                try:
                    await asyncio.wait_for(changed.wait(), 15)
                except TimeoutError:
                    await response.write(b": keepalive\n\n")

    async def attach(self, request):
        # The contract does not restrict attach to terminals, though the SDK does.
        # GUESS: for an exec process stdout and stderr arrive mixed, as raw bytes.
        process = self.lookup(request)
        ws = web.WebSocketResponse(compress=False)
        position = process.count
        await ws.prepare(request)
        try:
            if "cursor" in request.query:
                position = process.position(request.query["cursor"])
        except Refusal:
            position = -1

        async def output(position):
            with contextlib.suppress(ConnectionError):
                while position >= process.evicted:
                    if frames := process.after(position, 1):
                        position += 1
                        await ws.send_bytes(frames[0].data)
                    elif process.done.is_set():
                        await ws.close()
                        return
                    else:
                        await process.changed.wait()
                await ws.close(code=1008, message=b"invalid or expired cursor")

        sender = asyncio.create_task(output(position))
        try:
            async for message in ws:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    with contextlib.suppress(Refusal):
                        await process.feed(message.data.encode() if message.type == WSMsgType.TEXT else message.data)
            await asyncio.wait([sender], timeout=1)
        finally:
            sender.cancel()
        return ws
