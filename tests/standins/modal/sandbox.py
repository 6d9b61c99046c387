"""The sandbox's life, its sessions and its tokens."""

import asyncio
import base64
import collections
import hashlib
import hmac
import json
import secrets
import time

from grpclib import GRPCError, Status

from tests.standins.faults import Faults


def b64(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


class Sandbox:
    def __init__(self, opts):
        self.opts, self.key, self.execs = opts, secrets.token_bytes(32), {}
        self.persistent = opts.sandbox_id.startswith("sx-")
        self.terminated, self.sessions, self.created = False, 0, time.time()
        self.gone, self.faults, self.verbs = False, Faults(), collections.Counter()
        self.begin_session()

    def begin_session(self):
        self.sessions += 1
        self.session_id = f"sb-standinSession{self.sessions}" if self.persistent else self.opts.sandbox_id
        self.task_id = f"ta-standin{self.sessions}"
        self.stopped = asyncio.Event()

    def stop(self):
        self.stopped.set()
        for one in self.execs.values():
            one.kill()
            for output in one.outputs:
                output.finish()
        self.execs = {}

    def sign(self, body):
        return b64(hmac.digest(self.key, body.encode(), hashlib.sha256))

    def mint(self, audience, lifetime):
        claims = {"aud": audience, "exp": time.time() + lifetime}
        body = b64(b'{"alg":"HS256","typ":"JWT"}') + "." + b64(json.dumps(claims).encode())
        return f"{body}.{self.sign(body)}"

    def verify(self, token, audience):
        body, _, signature = token.rpartition(".")
        if hmac.compare_digest(signature.encode(), self.sign(body).encode()):
            claims = json.loads(base64.urlsafe_b64decode(body.split(".")[1] + "=="))
            if claims["aud"] == audience and claims["exp"] > time.time():
                return
        raise GRPCError(Status.UNAUTHENTICATED, "token is invalid or expired")

    def set_status(self, status):
        self.gone = status == "gone"
        if status == "running":
            self.terminated = False
            if self.stopped.is_set():
                self.begin_session()
        else:
            self.terminated = status in ("deleted", "gone") or not self.persistent
            self.stop()

    def open_watches(self):
        return [one for one in self.execs.values() if one.verb == "Watch" and one.code is None]

    async def obey(self, order):
        """Carry out a test's order; see the package's docstring."""
        if "status" in order:
            self.set_status(order["status"])
        for one in self.open_watches():
            one.outputs[0].muted = order.get("mute_watches", one.outputs[0].muted)
            if order.get("drop_watches"):
                one.kill()
        verbs = dict(self.verbs)
        if order.get("reset"):
            self.verbs.clear()
        status = "deleted" if self.terminated else "stopped" if self.stopped.is_set() else "running"
        return {**self.faults.obey(order), "verbs": verbs, "open_watches": len(self.open_watches()), "status": status}
