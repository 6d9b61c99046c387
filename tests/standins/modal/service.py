"""What both gRPC services share: dispatch, counting and injected faults."""

from google.protobuf import message_factory
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler


class Service:
    """Serves each method named after an RPC; grpclib answers UNIMPLEMENTED to the rest.

    Unary methods take the request and return the reply's fields; streaming ones take the stream.
    """

    descriptor = None

    def __init__(self, box):
        self.box, self.opts = box, box.opts

    def __mapping__(self):
        table = {}
        for rpc in self.descriptor.methods:
            if hasattr(self, rpc.name):
                shape = Cardinality((rpc.client_streaming, rpc.server_streaming))
                types = [message_factory.GetMessageClass(t) for t in (rpc.input_type, rpc.output_type)]
                handler = self.wrap(rpc.name, shape, types[1])
                table[f"/{self.descriptor.full_name}/{rpc.name}"] = Handler(handler, shape, *types)
        return table

    def wrap(self, name, shape, reply_type):
        async def answer(stream):
            if shape is not Cardinality.UNARY_UNARY:
                await getattr(self, name)(stream)
                return None
            fields = await getattr(self, name)(await stream.recv_message())
            return reply_type(**(fields or {}))

        async def handle(stream):
            self.box.faults.count(name)
            self.authenticate(stream.metadata)
            if failure := await self.box.faults.meet(name):
                if failure.get("after"):
                    await answer(stream)
                raise GRPCError(Status[failure["status"] or "UNAVAILABLE"], "injected")
            if (reply := await answer(stream)) is not None:
                await stream.send_message(reply)

        return handle
