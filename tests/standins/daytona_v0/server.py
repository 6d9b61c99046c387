"""The control plane, signed downloads, and the gate that every request passes."""

import base64
import hmac
import os
import secrets
import time

from aiohttp import web
from daytona_api_client_async.models.list_sandboxes_response import ListSandboxesResponse
from daytona_api_client_async.models.sandbox import Sandbox
from daytona_api_client_async.models.sandbox_list_item import SandboxListItem

from tests.standins.daytona_v0.commands import Commands
from tests.standins.faults import Faults

TOOLBOX = "/toolbox/{sid}"
STATES = {"running": "started", "stopped": "stopped", "deleted": "destroyed"}


def refusal(status, message, **extra):
    """GUESS: the shape of an error. The SDK reads `message`, and `code` and `source` if they are there."""
    return web.json_response({"statusCode": status, "message": message, **extra}, status=status)


class StandIn:
    def __init__(self, options):
        self.options = options
        self.base = f"http://127.0.0.1:{options.advertise_port}"
        self.api_key, self.signing_key = "dtn_standin_" + secrets.token_hex(16), secrets.token_hex(16)
        self.status = "running"
        self.faults, self.commands = Faults(), Commands(options)

    def environment(self):
        urls = {"DAYTONA_V2_API_URL": f"{self.base}/v2", "DAYTONA_V0_API_URL": f"{self.base}/api"}
        return {**urls, "DAYTONA_API_KEY": self.api_key}

    def application(self):
        app, box = web.Application(middlewares=[self.gate]), "/api/sandbox/{sid}"
        app.add_routes(
            [
                web.route("*", "/v2/{rest:.*}", self.v2),
                web.get("/api/sandbox", self.list),
                web.get(box, self.change(None)),
                web.delete(box, self.change("deleted")),
                web.post(f"{box}/start", self.change("running")),
                web.post(f"{box}/stop", self.change("stopped")),
                web.get(f"{box}/signing-key", self.get_signing_key),
                web.get(f"{TOOLBOX}/files/download", self.download),
                web.post(f"{TOOLBOX}/process/execute", self.commands.execute),
                web.get(f"{TOOLBOX}/process/pty/create-connect", self.commands.terminal),
                web.delete(f"{TOOLBOX}/process/pty/{{id}}", self.commands.delete_terminal),
            ]
        )
        return app

    @web.middleware
    async def gate(self, request, handler):
        if (resource := request.match_info.route.resource) is None:
            return refusal(404, "no such route")
        route = f"{request.method} {resource.canonical.removeprefix(TOOLBOX)}"
        self.faults.count(route)
        if request.headers.get("Authorization") != f"Bearer {self.api_key}" and not self.is_signed(request):
            return refusal(401, "Invalid credentials")
        known = () if self.status == "gone" else (self.options.sandbox_id, self.options.name)
        if "sid" in request.match_info and request.match_info["sid"] not in known:
            return refusal(404, "Sandbox not found")
        if request.path.startswith("/toolbox") and self.status != "running":
            return refusal(400, "no IP address found. Is the Sandbox started?")  # GUESS
        if failure := await self.faults.meet(route):
            if failure.get("after"):
                await handler(request)
            if not failure["status"]:
                request.transport.abort()
            return refusal(failure["status"] or 500, "injected")
        return await handler(request)

    def is_signed(self, request):
        expires = request.query.get("expires", "0")
        text = f"v1:files:GET:{request.query.get('path')}:{expires}"
        digest = base64.urlsafe_b64encode(hmac.digest(self.signing_key.encode(), text.encode(), "sha256"))
        is_current = request.path.endswith("/files/download") and int(expires) > time.time()
        return is_current and request.query.get("signature") == f"v1_{digest.rstrip(b'=').decode()}"

    def described(self, model):
        return model(
            id=self.options.sandbox_id, name=self.options.name, state=STATES[self.status], organization_id="standin",
            user="root", env={}, labels={}, public=False, network_block_all=False, kvm=False, target="us",
            cpu=1, gpu=0, memory=1, disk=3, toolbox_proxy_url=f"{self.base}/toolbox",
        )  # fmt: skip

    async def v2(self, request):
        if self.options.v2_status == 404 and request.match_info["rest"] in ("sandboxes", "sandboxes/search"):
            return web.json_response({"sandboxes": [], "next_cursor": None, "total": 0, "total_relation": "eq"})
        code = {400: "BAD_REQUEST", 401: "UNAUTHORIZED", 403: "FORBIDDEN", 404: "NOT_FOUND"}[self.options.v2_status]
        return refusal(self.options.v2_status, code.lower(), code=code, source="DAYTONA_API")

    async def list(self, request):
        items = [self.described(SandboxListItem)] if self.status in ("running", "stopped") else []
        return web.json_response(text=ListSandboxesResponse(items=items, next_cursor=None).to_json())

    def change(self, status):
        async def handler(request):
            self.set_status(status or self.status)
            return web.json_response(text=self.described(Sandbox).to_json())

        return handler

    async def get_signing_key(self, request):
        return web.json_response(self.signing_key)

    async def download(self, request):
        path = request.query["path"]
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return refusal(400, "cannot download this")  # GUESS: nothing may rely on the reason.
        with open(path, "rb") as file:
            response = web.StreamResponse()
            await response.prepare(request)
            try:
                while data := file.read(1 << 18):
                    await response.write(data)
            except ConnectionError:
                return web.Response(status=499)  # The client has gone.
        return response

    def set_status(self, status):
        self.status = status
        if status != "running":
            self.commands.kill_all()

    async def obey(self, order):
        if "status" in order:
            self.set_status(order["status"])
        return {**self.faults.obey(order), "status": self.status, "terminals": len(self.commands.terminals)}
