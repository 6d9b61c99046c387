"""Modal's task command router: execs and their streams."""

import asyncio

from grpclib import GRPCError, Status
from modal_proto import task_command_router_pb2 as tcr

from tests.standins.modal.execs import Exec
from tests.standins.modal.service import Service


class Router(Service):
    descriptor = tcr.DESCRIPTOR.services_by_name["TaskCommandRouter"]

    def authenticate(self, metadata):
        self.box.verify(metadata.get("authorization", "").removeprefix("Bearer "), "router")

    def require_running(self, req):
        if req.task_id != self.box.task_id or self.box.stopped.is_set():
            raise GRPCError(Status.NOT_FOUND, "the sandbox has shut down")

    def find(self, req):
        self.require_running(req)
        if req.exec_id not in self.box.execs:
            raise GRPCError(Status.NOT_FOUND, "no such exec")
        return self.box.execs[req.exec_id]

    async def expire(self, exec_id, one):
        await one.done.wait()
        await asyncio.sleep(self.opts.retain_secs)
        self.box.execs.pop(exec_id, None)

    async def TaskExecStart(self, req):
        if self.opts.spawn_ms:
            await asyncio.sleep(self.opts.spawn_ms / 1000)
        self.require_running(req)
        if not req.command_args:
            raise GRPCError(Status.INVALID_ARGUMENT, "the stand-in needs a command")
        if req.exec_id not in self.box.execs:  # the id makes a retried start harmless
            one = self.box.execs[req.exec_id] = Exec(req, self.opts, self.box.faults)
            self.box.verbs[one.verb] += 1
            one.expiry = asyncio.create_task(self.expire(req.exec_id, one))

    async def TaskReloadVolumes(self, req):
        self.require_running(req)

    async def TaskExecPoll(self, req):
        return self.find(req).exit_status()

    async def TaskExecWait(self, req):
        one = self.find(req)
        await one.done.wait()
        self.require_running(req)
        return one.exit_status()

    async def TaskExecStdioRead(self, stream):
        req = await stream.recv_message()
        output, offset = self.find(req).outputs[req.file_descriptor], req.offset
        while block := await output.read(offset):  # an empty message would crash the SDK
            await stream.send_message(tcr.TaskExecStdioReadResponse(data=block))
            offset += len(block)
            await asyncio.sleep(0)  # let other streams interleave
        self.require_running(req)  # GUESS: a shutdown is an error, not a clean end

    async def TaskExecStdinWrite(self, req):
        await self.find(req).feed(req.offset, req.data, req.eof)

    async def TaskExecStdinStatus(self, req):
        one = self.find(req)
        one.stream_turn += 1
        async with one.stdin_lock:
            return {"num_bytes_written": one.accepted, "closed": one.stdin_closed}

    async def TaskExecStdinWriteStream(self, stream):
        first = await stream.recv_message()
        if first is None or not first.HasField("start"):
            raise GRPCError(Status.INVALID_ARGUMENT, "a stdin stream opens with `start`")
        one, offset = self.find(first.start), first.start.offset
        one.stream_turn += 1
        turn = one.stream_turn
        async for message in stream:
            self.require_running(first.start)
            if one.stream_turn != turn:
                raise GRPCError(Status.ABORTED, "this stdin stream was superseded")
            await one.feed(offset, message.data, message.HasField("end"))
            offset += len(message.data)
        await stream.send_message(tcr.TaskExecStdinWriteStreamResponse())
