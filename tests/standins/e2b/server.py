"""The control plane, and the proxy that every request to envd passes."""

import secrets
import signal
import time
from datetime import UTC, datetime

from aiohttp import web

from tests.standins.e2b import processes
from tests.standins.faults import Faults

ENVD = "/process.Process/"
CONNECT_SECONDS = 300
RETENTION_SECONDS = 30 * 86400
LARGEST_REQUEST = 6 << 20  # 4 MiB of input is known to pass.


def refusal(status, message):
    return web.json_response({"code": status, "message": message}, status=status)


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class StandIn:
    def __init__(self, options):
        self.options = options
        self.api_key, self.token = "e2b_" + secrets.token_hex(20), secrets.token_hex(32)
        self.status, self.resumes = "running", 0
        self.started_at = self.paused_at = int(time.time())
        self.ends_at = self.started_at + 86400
        self.faults, self.envd = Faults(), processes.Envd(options)

    def environment(self):
        base = f"http://127.0.0.1:{self.options.advertise_port}"
        return {"E2B_API_URL": base, "E2B_SANDBOX_URL": base, "E2B_API_KEY": self.api_key}

    def application(self):
        app = web.Application(middlewares=[self.gate], client_max_size=LARGEST_REQUEST)
        app.add_routes(
            [
                web.get("/v2/sandboxes", self.list),
                web.get("/sandboxes/{sid}", self.get),
                web.delete("/sandboxes/{sid}", self.delete),
                web.post("/v2/sandboxes/{sid}/connect", self.connect),
                web.post("/sandboxes/{sid}/pause", self.pause),
                web.get("/health", self.health),
                web.post(f"{ENVD}Start", self.envd.start),
                web.post(f"{ENVD}SendInput", self.envd.send_input),
                web.post(f"{ENVD}CloseStdin", self.envd.close_stdin),
                web.post(f"{ENVD}SendSignal", self.envd.send_signal),
            ]
        )
        return app

    @web.middleware
    async def gate(self, request, handler):
        resource = request.match_info.route.resource
        path = resource.canonical if resource else request.path
        route = path.removeprefix(ENVD) if path.startswith(ENVD) else f"{request.method} {path}"
        self.faults.count(route)
        await request.read()
        failure = await self.faults.meet(route)
        self.expire_if_due()
        is_for_envd = "E2b-Sandbox-Id" in request.headers or "/sandboxes" not in path
        if (refused := self.proxy(request) if is_for_envd else self.authorize(request)) is not None:
            return refused
        if forged := self.faults.forged(route):
            content_type = "application/connect+json" if route == "Start" else "application/json"
            return web.Response(body=b"".join(forged), content_type=content_type)
        if not failure:
            return await handler(request)
        if failure.get("after"):
            await handler(request)
        if not failure["status"]:
            request.transport.abort()
        if "text" in failure:
            return web.Response(status=failure["status"], text=failure["text"], headers=failure.get("headers"))
        return refusal(failure["status"] or 500, "injected")

    def authorize(self, request):
        if request.headers.get("X-API-KEY") != self.api_key:
            return refusal(401, "Invalid API key")
        if "sid" in request.match_info and not self.exists(request.match_info["sid"]):
            return refusal(404, f"sandbox \"{request.match_info['sid']}\" doesn't exist or you don't have access to it")
        return None

    def proxy(self, request):
        is_ours = self.exists(request.headers.get("E2b-Sandbox-Id"))
        if is_ours and self.status == "changing":
            return refusal(409, "The sandbox is changing state")
        if is_ours and self.status == "stopped" and self.options.auto_resume:
            self.resume(CONNECT_SECONDS)
        if not is_ours or self.status != "running":
            return refusal(502, "The sandbox was not found")
        if request.headers.get("E2b-Sandbox-Port") != "49983":
            return refusal(502, "The sandbox is running but port is not open")
        if request.path != "/health" and request.headers.get("X-Access-Token") != self.token:
            return refusal(401, "unauthorized access, please provide a valid access token")
        return None

    def exists(self, sandbox_id):
        return sandbox_id == self.options.sandbox_id and self.status not in ("deleted", "gone")

    def listed(self):
        is_paused = self.status == "stopped"
        return {
            "sandboxID": self.options.sandbox_id, "templateID": "base", "alias": self.options.name, "clientID": "0",
            "cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024, "envdVersion": self.options.envd_version,
            "state": "paused" if is_paused else "running", "startedAt": timestamp(self.started_at),
            "endAt": timestamp(self.paused_at if is_paused else self.ends_at),
            "pausedRetentionSeconds": RETENTION_SECONDS,
            "expiresAt": timestamp(self.paused_at + RETENTION_SECONDS) if is_paused else None,
        }  # fmt: skip

    async def list(self, request):
        others = [self.listed() | {"sandboxID": f"i{n:020}", "state": "paused"} for n in range(self.options.others)]
        found = others + [self.listed()] * self.exists(self.options.sandbox_id)
        found = [each for each in found if each["state"] in request.query.get("state", "running,paused").split(",")]
        start = int(request.query.get("nextToken", 0))
        end = start + min(int(request.query.get("limit", 100)), 100)
        return web.json_response(found[start:end], headers={"X-Next-Token": str(end)} if end < len(found) else {})

    async def get(self, request):
        lifecycle = {"autoResume": self.options.auto_resume, "onTimeout": self.options.on_timeout}
        token = {} if self.status == "stopped" else {"envdAccessToken": self.token}  # GUESS: a paused one has none.
        return web.json_response(self.listed() | {"lifecycle": lifecycle} | token)

    async def connect(self, request):
        if self.status == "changing":
            return refusal(409, "The sandbox is changing state")
        seconds, was_paused = (await request.json()).get("timeout", CONNECT_SECONDS), self.status == "stopped"
        if was_paused:
            self.resume(seconds)
        self.ends_at = max(self.ends_at, int(time.time()) + seconds)
        return web.json_response(self.listed() | {"envdAccessToken": self.token}, status=201 if was_paused else 200)

    async def pause(self, request):
        if self.status != "running":
            return refusal(409, "Error pausing sandbox - it is already paused or pausing")
        self.set_status("stopped")
        return web.Response(status=204)

    async def delete(self, request):
        self.set_status("deleted")
        return web.Response(status=204)

    async def health(self, request):
        return web.Response(status=204)

    def resume(self, seconds):
        self.resumes += 1
        self.ends_at = int(time.time()) + seconds
        self.set_status("running")

    def expire_if_due(self):
        if self.status == "running" and time.time() >= self.ends_at:
            self.set_status("stopped" if self.options.on_timeout == "pause" else "gone")

    def set_status(self, status):
        before, self.status = self.status, status
        if status == "running":
            if before == "stopped":
                processes.signal_all(signal.SIGCONT)
        elif status != "changing":
            self.paused_at = int(time.time())
            self.envd.end_streams("the connection to sandbox ended before the stream completed")
            processes.signal_all(signal.SIGSTOP if status == "stopped" else signal.SIGKILL)

    async def obey(self, order):
        if order.get("mute_streams"):
            self.envd.mute_streams()
        if order.get("drop_watches"):
            self.envd.end_streams(None)
        if "ends_in" in order:
            self.ends_at = int(time.time()) + order["ends_in"]
        if "status" in order:
            self.set_status(order["status"])
        self.expire_if_due()
        commands = list(processes.running().values())
        return self.faults.obey(order) | {
            "status": self.status,
            "resumes": self.resumes,
            "ends_at": self.ends_at,
            "processes": [
                command if len(command) < 200 else f"{command[:100]}…{command[-100:]}" for command in commands
            ],
            "open_watches": sum(command.startswith("python3") and "inotify" in command for command in commands),
        }
