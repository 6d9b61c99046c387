"""`connect`"""

import errno
import random
import socket

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind
from tests.harness.tcp import SERVER, closed_port
from tests.kit.support import fails, read_until

pytestmark = pytest.mark.needs_python


@pytest.fixture
async def server(sandbox):
    async with sandbox.spawn(["python3", "-c", SERVER], resume_within=60) as process:
        process.port = int(await read_until(process, b"\n"))
        yield process


async def read_all(stream):
    return b"".join([data async for data in stream])


async def echo(sandbox, port, content):
    async def feed():
        await stream.send(b"echo\n" + content)
        await stream.send_eof()

    async with sandbox.connect(port) as stream, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        assert await read_all(stream) == content


async def test_many_connections_carry_their_own_bytes(sandbox, server):
    async with trio.open_nursery() as nursery:
        for seed, size in enumerate([0, 1, 2 << 20, *[30_000] * 20]):
            nursery.start_soon(echo, sandbox, server.port, random.Random(seed).randbytes(size))


async def test_either_side_can_end_first_and_a_reset_is_not_an_end(sandbox, server):
    async with sandbox.connect(server.port) as stream:
        await stream.send(b"greet\n")
        assert await read_all(stream) == b"hello"
        await stream.send(b"still heard")
    await read_until(server, b"still heard")

    async with sandbox.connect(server.port) as stream:
        await stream.send(b"reset\n")
        with fails(ErrorKind.FAILED, errno=errno.ECONNRESET):
            await stream.receive()

    with trio.CancelScope() as scope:
        async with sandbox.connect(server.port) as stream:
            await stream.send(b"echo\na part")
            assert await stream.receive() == b"a part"
            scope.cancel()
    await read_until(server, b"ConnectionResetError")


@pytest.mark.on("daytona", "modal", "local")
async def test_a_download_that_nobody_reads_is_held_back_and_delays_no_other(sandbox, server):
    size = 48 << 20
    async with sandbox.connect(server.port) as download:
        await download.send(b"send %d\n" % size)
        for _ in range(20):
            await echo(sandbox, server.port, b"small")
        assert len(await read_all(download)) == size


@pytest.mark.on("daytona", "modal", "ssh", "e2b")
async def test_a_connection_outlasts_a_reset(box, sandbox, server):
    async with sandbox.connect(server.port) as stream:
        await stream.send(b"count\n1234")
        box.link.reset()
        await stream.send(b"567")
        await stream.send_eof()
        assert await read_all(stream) == b"7"


async def test_connections_share_one_process(box, sandbox, server, platform):
    box.requests(reset=True)
    for _ in range(3):
        await echo(sandbox.clone(), server.port, b"again")
    assert box.requests()[{"daytona": "POST /processes", "modal": "TaskExecStart"}[platform]] == 1


@pytest.mark.on("daytona", "local")
async def test_a_port_with_no_listener_is_refused(sandbox):
    with closed_port() as port, fails(ErrorKind.FAILED, errno=errno.ECONNREFUSED, operation="connect"):
        async with sandbox.connect(port):
            pass
    with fails(ErrorKind.INVALID_ARGUMENT, field="port"):
        async with sandbox.connect(65_536):
            pass


@pytest.mark.on_images("modal-coreutils", "podman-busybox")
async def test_without_python_it_is_unsupported(sandbox):
    with closed_port() as port, fails(ErrorKind.UNSUPPORTED):
        async with sandbox.connect(port):
            pass


async def test_a_complete_upload_reaches_a_slow_server_after_the_client_has_closed():
    size = 4 << 20
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        async with kit.Client("local") as client, (await client.get("local")).connect(listener.getsockname()[1]) as to:
            await to.send(bytes(size))
        await trio.sleep(4)  # Longer than a program's grace.
        with listener.accept()[0] as server, server.makefile("rb") as reader:
            assert len(reader.read()) == size
