"""Modal's API: finding a sandbox, its lifecycle, and access to its router."""

import asyncio
import contextlib
import time

from grpclib import GRPCError, Status
from modal_proto import api_pb2 as api

from tests.standins.modal.service import Service

TOKEN_ID, TOKEN_SECRET = "ak-standin", "as-standin"
APP_ID = "ap-standin"


class ControlPlane(Service):
    descriptor = api.DESCRIPTOR.services_by_name["ModalClient"]

    def authenticate(self, metadata):
        if (metadata.get("x-modal-token-id"), metadata.get("x-modal-token-secret")) != (TOKEN_ID, TOKEN_SECRET):
            raise GRPCError(Status.UNAUTHENTICATED, "token id or secret is wrong")

    def require(self, found, what):
        if not found or (self.box.gone and what != "app"):
            raise GRPCError(Status.NOT_FOUND, f"no such {what}")

    def result(self):
        if self.box.stopped.is_set():
            return api.GenericResult(status=api.GenericResult.GENERIC_STATUS_TERMINATED)
        return None

    def info(self):
        return api.SandboxInfo(
            id=self.box.session_id, name=self.opts.name, app_id=APP_ID, created_at=self.box.created,
            metadata={"app_id": APP_ID}, task_info={"result": self.result()}, timeout_secs=self.opts.timeout,
        )  # fmt: skip

    def entry(self):
        if self.box.persistent:
            return {"sx_sandbox": {"sx_id": self.opts.sandbox_id, "app_id": APP_ID}}
        return {"sandbox": self.info()}

    def access(self):
        if self.box.stopped.is_set():
            raise GRPCError(Status.FAILED_PRECONDITION, "the sandbox has finished")
        return {"url": self.opts.url, "jwt": self.box.mint("router", self.opts.jwt_ttl)}

    async def ClientHello(self, req):
        pass

    async def AuthTokenGet(self, req):
        return {"token": self.box.mint("control", 3600)}

    async def AppGetOrCreate(self, req):
        self.require(req.app_name == self.opts.app, "app")
        return {"app_id": APP_ID}

    async def AppList(self, req):
        return {"apps": [{"app_id": APP_ID, "name": self.opts.app}]}

    async def SandboxGetTaskId(self, req):
        self.require(req.sandbox_id == self.box.session_id, "sandbox")
        return {"task_id": self.box.task_id, "task_result": self.result()}

    async def TaskGetCommandRouterAccess(self, req):
        self.require(req.task_id == self.box.task_id, "task")
        return self.access()

    async def SandboxGetCommandRouterAccess(self, req):
        self.require(req.sandbox_id == self.box.session_id or req.task_id == self.box.task_id, "sandbox")
        return self.access()

    async def SandboxWait(self, req):
        self.require(req.sandbox_id == self.box.session_id, "sandbox")
        if req.timeout > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.box.stopped.wait(), req.timeout)
        return {"result": self.result(), "metadata": {"app_id": APP_ID}}

    async def SandboxGetStatus(self, req):
        self.require(req.sandbox_id == self.box.session_id, "sandbox")
        if not self.box.stopped.is_set():
            return {"status": {"state": "STATE_READY", "is_running": True}}
        reason = "TERMINATION_REASON_USER_TERMINATED"
        return {"status": {"state": "STATE_TERMINATED", "termination_reason": reason, "exit_code": 137}}

    async def SandboxTerminate(self, req):
        self.require(req.sandbox_id == self.box.session_id, "sandbox")
        self.box.terminated = True
        self.box.stop()

    async def SandboxGetByName(self, req):
        visible = req.include_terminated or not self.box.terminated
        self.require(visible and (req.app_name, req.name) == (self.opts.app, self.opts.name), "sandbox")
        return {"sandbox": self.entry()}

    async def SandboxGetFromName(self, req):
        named = (req.app_name, req.sandbox_name) == (self.opts.app, self.opts.name)
        self.require(named and not self.box.terminated, "sandbox")
        return {"sandbox_id": self.opts.sandbox_id, "metadata": {"app_id": APP_ID}}

    async def SandboxListPage(self, req):
        listed = req.app_id == APP_ID and not req.tags and not self.box.terminated
        return {"sandboxes": [self.entry()] if listed else []}

    async def SandboxList(self, req):
        # The SDK pages until it gets an empty reply.
        listed = req.app_id in ("", APP_ID) and not (req.tags or req.before_timestamp or self.box.stopped.is_set())
        return {"sandboxes": [self.info()] if listed else []}

    SandboxGetTaskIdV2, SandboxWaitV2 = SandboxGetTaskId, SandboxWait
    SandboxTerminateV2, SandboxListV2 = SandboxTerminate, SandboxList

    def require_persistent(self, req):
        self.require(self.box.persistent and req.sx_id == self.opts.sandbox_id, "sandbox")

    async def SxSandboxGet(self, req):
        self.require_persistent(req)
        ended = {"seconds": int(time.time())} if self.box.terminated else None
        return {"sx_id": req.sx_id, "current_sandbox_id": self.box.session_id, "terminated_at": ended}

    async def SxSandboxPause(self, req):
        self.require_persistent(req)
        self.box.stop()  # Modal would let running execs drain first
        return {"sandbox_id": self.box.session_id}

    async def SxSandboxResume(self, req):
        self.require_persistent(req)
        if self.box.terminated:
            raise GRPCError(Status.FAILED_PRECONDITION, "the sandbox has finished")
        if self.box.stopped.is_set():
            self.box.begin_session()
        return {"sandbox_id": self.box.session_id}

    async def SxSandboxTerminate(self, req):
        self.require_persistent(req)
        self.box.terminated = True
        self.box.stop()
        return {"last_session_sandbox_id": self.box.session_id}
