"""The control plane, and the gate that every request passes: credentials, state and injected faults."""

import hashlib
import hmac
import json
import os
import pwd
import secrets
import time
from datetime import UTC, datetime
from urllib.parse import quote

from aiohttp import web

from tests.standins.daytona.files import Files
from tests.standins.daytona.processes import Processes
from tests.standins.daytona.wire import API, PROXY, Refusal, from_os_error, json_object, number, rfc3339
from tests.standins.faults import Faults

JSON_BODY_BYTES = 2 * 1024 * 1024  # GUESS
TOOLBOX = "/toolbox/{sid}"
CHANGING = ("stopping", "pausing", "booting")


class StandIn:
    def __init__(self, options, public_port):
        self.options = options
        self.id = options.sandbox_id
        self.base = f"http://127.0.0.1:{public_port}"
        self.api_key = "dtn_standin_" + secrets.token_hex(16)
        self.signing_key = secrets.token_bytes(32)
        self.tokens: dict[str, float] = {}
        self.status, self.settles = "running", None
        self.created = rfc3339()
        self.deadline = options.expires_in and rfc3339(time.time_ns() + int(options.expires_in * 1e9))
        self.faults = Faults()
        self.files, self.processes = Files(options), Processes(options)

    def environment(self):
        return {
            "DAYTONA_V2_API_URL": self.base,
            "DAYTONA_V0_API_URL": self.base + "/v0-not-served",  # keeps a stray d.v0 on loopback
            "DAYTONA_API_KEY": self.api_key,
            "DAYTONA_OTEL_ENABLED": "false",
            "DAYTONA_SANDBOX_EVENTS": "0",
            "DAYTONA_SANDBOX_ID": self.id,
        }

    def application(self):
        f, p, box = self.files, self.processes, "/sandboxes/{sid}"
        app = web.Application(middlewares=[self.gate], client_max_size=JSON_BODY_BYTES)
        toolbox = {
            "GET /files": f.list, "DELETE /files": f.delete, "GET /files/info": f.info,
            "POST /files/folder": f.mkdir, "POST /files/move": f.move, "POST /files/permissions": f.permissions,
            "GET /files/download": f.download, "POST /files/upload": f.upload,
            "POST /files/bulk-download": f.bulk_download, "POST /files/bulk-upload": f.bulk_upload,
            "GET /files/search": f.search, "GET /files/find": f.find, "POST /files/replace": f.replace,
            "GET /files/watch": f.watch, "GET /system/metrics": f.metrics,
            "POST /volumes/{volume}/pull": f.pull_volume,
            "POST /processes": p.create, "GET /processes": p.list, "POST /processes:kill": p.kill_tag,
            "GET /processes/{pid}": p.get, "DELETE /processes/{pid}": p.delete,
            "GET /processes/{pid}/wait": p.wait, "GET /processes/{pid}/logs": p.logs,
            "GET /processes/{pid}/attach": p.attach, "POST /processes/{pid}/stdin": p.stdin,
            "POST /processes/{pid}/signals": p.signals, "POST /processes/{pid}/resize": p.resize,
        }  # fmt: skip
        api = {
            "GET /sandboxes": self.list, "GET /sandboxes/search": self.search,
            "GET /sandboxes/batch-wait": self.batch, f"GET {box}": self.get,
            f"DELETE {box}": self.change("deleted"), f"POST {box}/start": self.change("running"),
            f"POST {box}/resume": self.change("running"), f"POST {box}/stop": self.change("stopped"),
            f"POST {box}/pause": self.change("paused"), f"POST {box}/access-token": self.mint,
            f"POST {box}/files/sign": self.sign, f"POST {box}/reset-idle-timer": self.touch,
        }  # fmt: skip
        for prefix, table in ((TOOLBOX, toolbox), ("", api)):
            for route, handler in table.items():
                method, path = route.split()
                app.router.add_route(method, prefix + path, handler)
        return app

    @web.middleware
    async def gate(self, request, handler):
        resource = request.match_info.route.resource
        path = resource.canonical if resource else request.path
        route = f"{request.method} {path.removeprefix(TOOLBOX)}"
        self.faults.count(route)
        try:
            if resource is None:
                raise Refusal(404, "NOT_FOUND", "no such route", API)
            if path.startswith(TOOLBOX):
                await self.admit_toolbox(request, route)
            else:
                self.admit_api(request)
            if failure := await self.faults.meet(route):
                if failure.get("after"):
                    await handler(request)
                if not failure["status"]:
                    request.transport.abort()
                    return web.Response()
                wait = {"retry_after_seconds": failure["retry_after"]} if "retry_after" in failure else {}
                wait |= failure.get("body", {})
                raise Refusal(
                    failure["status"], failure.get("code", ""), "injected", failure.get("source", API), **wait
                )
            if pieces := self.faults.forged(route):
                return await self.forge(request, pieces)
            return await handler(request)
        except Refusal as refusal:
            return refusal.response()
        except ConnectionError:
            return web.Response(status=499)  # the client has gone
        except OSError as error:
            return from_os_error(error).response()

    @staticmethod
    async def forge(request, pieces):
        streamed = request.path.endswith(("/watch", "/logs"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream" if streamed else "application/json"})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        return response

    @staticmethod
    def bearer(request):
        return request.headers.get("Authorization", "").removeprefix("Bearer ")

    def admit_api(self, request):
        if self.bearer(request) != self.api_key:
            raise Refusal(401, "UNAUTHORIZED", "invalid credentials", API)
        if "sid" in request.match_info and (request.match_info["sid"] != self.id or self.status == "gone"):
            raise Refusal(404, "NOT_FOUND", "sandbox not found", API)

    async def admit_toolbox(self, request, route):
        # GUESS: a deleted sandbox is the proxy's plain 404.
        if request.match_info["sid"] != self.id or self.status in ("deleted", "gone"):
            raise Refusal(404, "NOT_FOUND", "sandbox not found", PROXY)
        if "signature" in request.query and route in ("GET /files/download", "POST /files/upload"):
            expires = number(request, "expires", 0)
            expected = self.signature(request.method, request.query.get("path"), expires)
            allowed = expires > time.time() and request.query["signature"] == expected
        else:
            token = self.bearer(request)
            allowed = token == self.api_key or self.tokens.get(token, 0) > time.time()
        if not allowed:
            raise Refusal(401, "UNAUTHORIZED", "invalid credentials", PROXY)
        if self.status in ("stopped", "paused") and self.options.wake_on_request:
            await self.set_status("running")
        if self.status != "running":
            raise Refusal(409, "SANDBOX_NOT_RUNNING", "sandbox is not running", PROXY)

    def signature(self, method, path, expires):
        return hmac.new(self.signing_key, json.dumps([method, path, expires]).encode(), hashlib.sha256).hexdigest()

    async def set_status(self, status):
        self.status, self.settles = status, None
        if status != "running":
            for watch in self.files.watches:
                watch.end()
            if status != "paused":
                await self.processes.end(self.processes.live())

    def detail(self, sandbox_id=None):
        sandbox_id = sandbox_id or self.id
        labels = {} if sandbox_id in self.options.unlabelled else {"name": self.options.name}
        expiry = {"timeout_at": self.deadline, "on_timeout": "delete"} if self.deadline else {}
        return {
            "id": sandbox_id, "name": self.options.name, "labels": labels,
            "status": self.status, "class": self.options.sandbox_class, "region_id": "earth", "cpu": 1, "cores_max": 1,
            "memory_mib": 1024, "disk_mib": 10240, "port_map": [], "created_at": self.created,
            "persistent": not self.options.ephemeral, "user": pwd.getpwuid(os.getuid()).pw_name,
            "lifecycle_policy": {"wake_on_request": self.options.wake_on_request, **expiry},
            "toolbox_proxy_url": self.base + "/toolbox",
        }  # fmt: skip

    async def get(self, request):
        reply = web.json_response(self.detail())
        if self.settles:
            self.settles["after_reads"] -= 1
            if not self.settles["after_reads"]:
                await self.set_status(self.settles["as"])
        return reply

    async def list(self, request):
        if not self.options.no_search:
            raise Refusal(410, "GONE", "lists are served by search", API)
        return self.page({})

    async def search(self, request):
        if self.options.no_search:
            raise Refusal(501, "SEARCH_NOT_CONFIGURED", "search is not configured", API)
        return self.page(json.loads(request.query.get("labels", "{}")))

    def page(self, labels):
        ids = [] if self.status in ("deleted", "gone") else [self.id, *self.options.namesake]
        items = [{**self.detail(one), "cursor": one} for one in ids]
        items = [item for item in items if labels.items() <= item["labels"].items()]
        return web.json_response({"sandboxes": items, "next_cursor": None, "total": len(items), "total_relation": "eq"})

    async def batch(self, request):
        known = self.id in request.query.get("ids", "").split(",") and self.status != "gone"
        return web.json_response({"sandboxes": [self.detail()] if known else []})

    def change(self, status):
        async def handler(request):
            if status != "deleted" and (self.status in ("deleted", *CHANGING) or self.options.ephemeral):
                raise Refusal(409, "CONFLICT", "the sandbox cannot make this transition", API)  # GUESS: the code
            await self.set_status(status)
            return web.json_response({"id": self.id, "status": status}, status=202)

        return handler

    def refuse_if_deleted(self):
        if self.status == "deleted":
            raise Refusal(409, "CONFLICT", "sandbox is deleted", API)

    async def touch(self, request):
        self.refuse_if_deleted()
        policy = {**self.detail()["lifecycle_policy"], "last_activity_at": rfc3339()}
        return web.json_response({"id": self.id, "lifecycle_policy": policy})

    async def mint(self, request):
        self.refuse_if_deleted()  # GUESS
        body = await json_object(request)
        token, expiry = secrets.token_urlsafe(24), time.time() + body.get("ttl_seconds", 3600)
        self.tokens[token] = expiry
        return web.json_response(
            {
                "access_token": token,
                "token_type": "Bearer",
                "expires_at": rfc3339(int(expiry * 1e9)),
                "operations": ["toolbox"],
            }
        )

    async def sign(self, request):
        body = await json_object(request)
        expires = int(datetime.fromisoformat(body["expires_at"].replace("Z", "+00:00")).astimezone(UTC).timestamp())
        route = {"GET": "download", "POST": "upload"}.get(body["method"])
        if not route or not 0 < expires - time.time() <= 7 * 86400:
            raise Refusal(400, "BAD_REQUEST", "invalid method or expiry", API)
        signature = self.signature(body["method"], body["path"], expires)
        query = f"path={quote(body['path'], safe='')}&expires={expires}&signature={signature}"
        url = f"{self.base}/toolbox/{self.id}/files/{route}?{query}"
        return web.json_response({**body, "signature": signature, "url": url})

    async def obey(self, order):
        """Carry out a test's order; see the package's docstring."""
        if "status" in order:
            await self.set_status(order["status"])
            self.settles = order.get("settles")
        if order.get("expire_tokens"):
            self.tokens.clear()
        for watch in self.files.watches:
            watch.muted = order.get("mute_watches", watch.muted)
            if order.get("overflow"):
                watch.pending, watch.dropped = [], True
                watch.wake.set()
            if order.get("drop_watches"):
                watch.end()
        return {**self.faults.obey(order), "open_watches": len(self.files.watches), "status": self.status}
