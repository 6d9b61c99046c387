"""The control plane, signed downloads, and the gate that every request passes."""

import asyncio
import base64
import hmac
import os
import secrets
import stat
import time

from aiohttp import web
from daytona_api_client_async.models.list_sandboxes_response import ListSandboxesResponse
from daytona_api_client_async.models.sandbox import Sandbox
from daytona_api_client_async.models.sandbox_list_item import SandboxListItem
from daytona_toolbox_api_client_async.models.file_info import FileInfo

from tests.standins.daytona_v0.commands import Commands
from tests.standins.faults import Faults

TOOLBOX = "/toolbox/{sid}"
STATES = {"running": "started", "stopped": "stopped", "deleted": "destroyed"}
CHANGING = ("stopping", "pausing", "starting")


def refusal(status, message, **extra):
    """GUESS: the shape of an error. The SDK reads `message`, and `code` and `source` if they are there."""
    return web.json_response({"statusCode": status, "message": message, **extra}, status=status)


def file_refusal(error):
    return refusal({FileNotFoundError: 404, PermissionError: 403}.get(type(error), 400), str(error))


class StandIn:
    def __init__(self, options):
        self.options = options
        self.base = f"http://127.0.0.1:{options.advertise_port}"
        self.api_key, self.signing_key = "dtn_standin_" + secrets.token_hex(16), secrets.token_hex(16)
        self.status, self.settles = "running", None
        self.sizes, self.has_terminals = {}, True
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
                web.get(box, self.get),
                web.delete(box, self.change("deleted")),
                web.post(f"{box}/start", self.change("running")),
                web.post(f"{box}/stop", self.change("stopped")),
                web.get(f"{box}/signing-key", self.get_signing_key),
                web.get(f"{TOOLBOX}/files/info", self.file_info),
                web.get(f"{TOOLBOX}/files/download", self.download),
                web.post(f"{TOOLBOX}/process/execute", self.commands.execute),
                web.get(f"{TOOLBOX}/process/pty/create-connect", self.terminal),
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
        if pieces := self.faults.forged(route):
            return web.Response(body=b"".join(pieces))
        return await handler(request)

    def is_signed(self, request):
        expires = request.query.get("expires", "0")
        text = f"v1:files:GET:{request.query.get('path')}:{expires}"
        digest = base64.urlsafe_b64encode(hmac.digest(self.signing_key.encode(), text.encode(), "sha256"))
        is_current = request.path.endswith("/files/download") and int(expires) > time.time()
        return is_current and request.query.get("signature") == f"v1_{digest.rstrip(b'=').decode()}"

    def described(self, model):
        return model(
            id=self.options.sandbox_id, name=self.options.name, state=STATES.get(self.status, self.status),
            organization_id="standin", sandbox_class=self.options.sandbox_class,
            user="root", env={}, labels={}, public=False, network_block_all=False, kvm=False, target="us",
            cpu=1, gpu=0, memory=1, disk=3, toolbox_proxy_url=f"{self.base}/toolbox",
        )  # fmt: skip

    async def v2(self, request):
        if self.options.v2_status == 404 and request.match_info["rest"] in ("sandboxes", "sandboxes/search"):
            return web.json_response({"sandboxes": [], "next_cursor": None, "total": 0, "total_relation": "eq"})
        code = {400: "BAD_REQUEST", 401: "UNAUTHORIZED", 403: "FORBIDDEN", 404: "NOT_FOUND"}[self.options.v2_status]
        return refusal(self.options.v2_status, code.lower(), code=code, source="DAYTONA_API")

    async def list(self, request):
        items = [self.described(SandboxListItem)] if self.status not in ("deleted", "gone") else []
        return web.json_response(text=ListSandboxesResponse(items=items, next_cursor=None).to_json())

    async def get(self, request):
        reply = web.json_response(text=self.described(Sandbox).to_json())
        if self.settles:
            self.settles["after_reads"] -= 1
            if not self.settles["after_reads"]:
                self.set_status(self.settles["as"])
        return reply

    def change(self, status):
        async def handler(request):
            if self.status in CHANGING:
                return refusal(409, "Sandbox state change in progress")
            self.set_status(status)
            return web.json_response(text=self.described(Sandbox).to_json())

        return handler

    async def get_signing_key(self, request):
        return web.json_response(self.signing_key)

    async def terminal(self, request):
        if not self.has_terminals:
            return refusal(404, "PTY session not found")
        return await self.commands.terminal(request)

    async def file_info(self, request):
        path = request.query["path"]
        try:
            found = os.stat(path)
        except OSError as error:
            return file_refusal(error)
        modified = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(found.st_mtime))
        info = FileInfo(
            name=os.path.basename(path), size=self.sizes.get(path, found.st_size), mode=stat.filemode(found.st_mode),
            permissions=f"{found.st_mode & 0o777:04o}", is_dir=stat.S_ISDIR(found.st_mode), owner=str(found.st_uid),
            group=str(found.st_gid), mod_time=modified, modified_at=modified,
        )  # fmt: skip
        return web.json_response(text=info.to_json())

    async def download(self, request):
        """It opens anything but a directory, and promises as many bytes as `stat` says."""
        path = request.query["path"]
        try:
            found = os.stat(path)
            if stat.S_ISFIFO(found.st_mode):
                await asyncio.Event().wait()  # No writer ever comes.
            with open(path, "rb") as file:
                return await self.send_file(request, file, self.sizes.get(path, found.st_size))
        except ConnectionError:
            return web.Response(status=499)  # The client has gone.
        except OSError as error:
            return file_refusal(error)

    @staticmethod
    async def send_file(request, file, size):
        response = web.StreamResponse(headers={"Content-Length": str(size)})
        await response.prepare(request)
        while size and (data := file.read(min(size, 1 << 18))):
            await response.write(data)
            size -= len(data)
        if size:
            response.force_close()
        return response

    def set_status(self, status):
        self.status, self.settles = status, None
        if status != "running":
            self.commands.kill_all()

    async def obey(self, order):
        if "status" in order:
            self.set_status(order["status"])
            self.settles = order.get("settles")
        self.sizes |= order.get("sizes", {})
        self.has_terminals = order.get("has_terminals", self.has_terminals)
        return {**self.faults.obey(order), "status": self.status, "terminals": len(self.commands.terminals)}
