"""A TCP server for a sandbox to run. It prints its port, and ends when its input does.

A client's first line says what it wants: `echo`, `count` (of the bytes until the client's end), `send N`, `reset`,
`greet` (and then read on after its own end), or `GET`. Any error of a connection is printed by name.
"""

import contextlib
import socket
import subprocess
import sys

SERVER = """
import os, socket, struct, sys, threading

def serve(client):
    reader = client.makefile("rb")
    try:
        order, *words = reader.readline().split() or [b""]
        if order == b"echo":
            for data in iter(reader.read1, b""):
                client.sendall(data)
        elif order == b"count":
            client.sendall(b"%d" % sum(map(len, iter(reader.read1, b""))))
        elif order == b"send":
            block = os.urandom(1 << 16)
            for start in range(0, int(words[0]), len(block)):
                client.sendall(block[: int(words[0]) - start])
        elif order == b"reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif order == b"greet":
            client.sendall(b"hello")
            client.shutdown(socket.SHUT_WR)
            os.write(1, reader.read() + b"\\n")
        elif order == b"GET":
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nfront page")
    except OSError as error:
        os.write(1, type(error).__name__.encode() + b"\\n")
    reader.close()
    client.close()

def accept():
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

listener = socket.create_server(("127.0.0.1", 0), backlog=512)
threading.Thread(target=accept, daemon=True).start()
os.write(1, b"%d\\n" % listener.getsockname()[1])
sys.stdin.read()
"""


@contextlib.contextmanager
def local_server():
    """Gives the port and the process. A stand-in's jail shares this machine's loopback, so it can reach the server."""
    with subprocess.Popen([sys.executable, "-c", SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline()), process


@contextlib.contextmanager
def closed_port():
    """A port that refuses connections, and that no other program can take meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def ask(port, request):
    """Send a request, end that side, and return the whole reply."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client, client.makefile("rb") as reader:
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        return reader.read()
