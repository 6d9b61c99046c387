"""A proxy on loopback that speaks HTTP CONNECT and SOCKS5, and leads to one port whatever it is asked for."""

import contextlib
import select
import socket
import socketserver
import threading


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        if client.recv(4096).startswith(b"\5"):
            client.sendall(b"\5\0")
            client.recv(4096)
            client.sendall(b"\5\0\0\1" + bytes(6))
        else:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.tunnels += 1
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as server:
            # As under TLS, the client speaks first. Its proxy library drops whatever comes with the proxy's reply.
            server.sendall(client.recv(1 << 16))
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if source is client else client).sendall(data)


@contextlib.contextmanager
def proxy_to(port):
    """Yields the server, which has `server_address` and counts its `tunnels`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel) as server:
        server.daemon_threads, server.target, server.tunnels = True, port, 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
