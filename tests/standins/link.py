"""A loopback TCP proxy that behaves like a slow link.

Bytes are delayed by half the round-trip time each way, pipelined and in order. All connections
share the bandwidth cap of each direction, and each new connection pays two extra round trips, as
TCP and TLS handshakes would. Packet loss and slow start are not modelled.

Orders: {"hold": true} stops all traffic without losing it, {"hold": false} lets it go on, and
{"reset": true} cuts every connection. For shell scripts, SIGUSR1 toggles the hold and SIGUSR2 resets.
"""

import argparse
import asyncio
import contextlib
import selectors
import signal
import socket
import struct
import time
from dataclasses import dataclass

from tests.standins import control

HOST = "127.0.0.1"
CHUNK_BYTES = 64 * 1024
WINDOW_BYTES = 16 * 1024 * 1024  # Most bytes in flight per connection and direction.
HANDSHAKE_RTTS = 2
BOOK_AHEAD_S = 0.01  # A sender books the wire this far ahead, so none starves the rest.


async def sleep_until(deadline: float) -> None:
    if (remaining := deadline - time.monotonic()) > 0:
        await asyncio.sleep(remaining)


@dataclass
class Wire:
    """One direction of the link, shared by all connections."""

    bytes_per_s: float
    free_at: float = 0.0
    carried: int = 0

    def book(self, size: int) -> float:
        """Queue `size` bytes and return the time at which the last one is sent."""
        self.carried += size
        self.free_at = max(self.free_at, time.monotonic()) + size / self.bytes_per_s
        return self.free_at


class DelayLine:
    """One direction of one connection. An empty chunk carries end-of-file."""

    def __init__(self, wire: Wire, delay_s: float, link_up: asyncio.Event) -> None:
        self._wire = wire
        self._delay_s = delay_s
        self._link_up = link_up
        self._chunks: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        self._held = 0
        self._room = asyncio.Event()

    async def fill(self, reader: asyncio.StreamReader) -> None:
        while True:
            while self._held >= WINDOW_BYTES:
                self._room.clear()
                await self._room.wait()
            chunk = await reader.read(CHUNK_BYTES)
            await self._link_up.wait()
            sent_at = self._wire.book(len(chunk))
            self._held += len(chunk)
            self._chunks.put_nowait((sent_at + self._delay_s, chunk))
            if not chunk:
                return
            await sleep_until(sent_at - BOOK_AHEAD_S)

    async def drain(self, writer: asyncio.StreamWriter) -> None:
        while True:
            due_at, chunk = await self._chunks.get()
            await sleep_until(due_at)
            await self._link_up.wait()
            if not chunk:
                writer.write_eof()
                return
            writer.write(chunk)
            await writer.drain()
            self._held -= len(chunk)
            self._room.set()


def reset(writer: asyncio.StreamWriter) -> None:
    """Close with a TCP RST instead of a FIN."""
    with contextlib.suppress(OSError):
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


class Proxy:
    def __init__(self, target_port: int, rtt_s: float, bytes_per_s: float) -> None:
        self._target_port = target_port
        self._rtt_s = rtt_s
        self._wires = (Wire(bytes_per_s), Wire(bytes_per_s))
        self._connections: set[asyncio.Task[None]] = set()
        self._link_up = asyncio.Event()
        self._link_up.set()

    def toggle_hold(self) -> None:
        if self._link_up.is_set():
            self._link_up.clear()
        else:
            self._link_up.set()

    def reset_all(self) -> None:
        for connection in self._connections:
            connection.cancel()

    async def obey(self, order: dict) -> dict:
        if order.get("reset") and self._connections:
            self.reset_all()
            await asyncio.wait(self._connections)
        if "hold" in order and order["hold"] == self._link_up.is_set():
            self.toggle_hold()
        return {"sent": self._wires[0].carried, "received": self._wires[1].carried}

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._relay(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        # A task that is cancelled before its first step runs none of its clean-up.
        connection.add_done_callback(lambda task: reset(writer) if task.cancelled() else None)

    async def _relay(self, client_in: asyncio.StreamReader, client_out: asyncio.StreamWriter) -> None:
        # asyncio sets TCP_NODELAY on every TCP transport.
        writers = [client_out]
        try:
            await self._link_up.wait()
            await asyncio.sleep(HANDSHAKE_RTTS * self._rtt_s)
            server_in, server_out = await asyncio.open_connection(HOST, self._target_port)
            writers.append(server_out)
            up, down = (DelayLine(wire, self._rtt_s / 2, self._link_up) for wire in self._wires)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(up.fill(client_in))
                tasks.create_task(up.drain(server_out))
                tasks.create_task(down.fill(server_in))
                tasks.create_task(down.drain(client_out))
        except* (OSError, asyncio.CancelledError):
            for writer in writers:
                reset(writer)
        finally:
            for writer in writers:
                writer.close()


async def serve(listener: socket.socket, target_port: int, rtt_ms: float, mbit: float) -> None:
    proxy = Proxy(target_port, rtt_ms / 1000, mbit * 1e6 / 8)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGUSR1, proxy.toggle_hold)
    loop.add_signal_handler(signal.SIGUSR2, proxy.reset_all)
    async with await asyncio.start_server(proxy.accept, sock=listener, backlog=1024):
        await control.serve({}, proxy.obey)
        proxy.reset_all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--listen-fd", type=int, required=True)
    parser.add_argument("--target-port", type=int, required=True)
    parser.add_argument("--rtt-ms", type=float, default=40.0)
    parser.add_argument("--mbit", type=float, default=float("inf"), help="default: no cap")
    args = parser.parse_args()
    if args.rtt_ms < 0 or args.mbit <= 0:
        parser.error("--rtt-ms must not be negative and --mbit must be positive")
    # select() has microsecond timeouts; epoll would round each delay up to a millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(serve(socket.socket(fileno=args.listen_fd), args.target_port, args.rtt_ms, args.mbit))


if __name__ == "__main__":
    main()
