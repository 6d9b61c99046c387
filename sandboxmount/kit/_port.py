"""A TCP connection into a sandbox, as `Sandbox.connect` hands it out."""

from typing import Self

from sandboxmount.kit._process import Process


class PortStream:
    """One task may send while another receives. No call has a deadline of its own."""

    def __init__(self, channel: Process) -> None:
        self._channel = channel

    async def send(self, data: bytes) -> None:
        """This waits while the server is megabytes behind. Its errno is EPIPE once the server takes no more."""
        await self._channel.send(data)

    async def send_eof(self) -> None:
        """Tell the server that no more comes, and return once the sandbox has all of it. Receiving goes on."""
        await self._channel.close_stdin()

    async def receive(self) -> bytes:
        """The next bytes, or b"" once the server has ended its side. Cancelling this loses nothing."""
        output = await self._channel.receive()
        return output.data if output else b""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if data := await self.receive():
            return data
        raise StopAsyncIteration
