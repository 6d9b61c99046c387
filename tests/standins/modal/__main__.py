"""Start the Modal stand-in."""

import asyncio
import logging
import resource
import socket
import sys

from grpclib.server import Server

from tests.standins import control
from tests.standins.modal.control_plane import TOKEN_ID, TOKEN_SECRET, ControlPlane
from tests.standins.modal.router import Router
from tests.standins.modal.sandbox import Sandbox


def parse_options():
    p = control.sandbox_parser(__doc__)
    p.add_argument("--app", default="standin-app", help="app name, for from_name")
    p.add_argument("--timeout", type=int, default=0, help="GUESS: the time limit that a listing gives, if any")
    p.add_argument("--spawn-ms", type=float, default=0, help="extra time that each exec start takes")
    p.add_argument("--jwt-ttl", type=float, default=3600, help="router token lifetime, seconds")
    p.add_argument("--retain-secs", type=float, default=600, help="how long a finished exec stays readable")
    p.add_argument("--max-read", type=int, default=5 << 30, help="ReadFile size limit, bytes")
    p.add_argument("--coarse-mtime", action="store_true", help="fs-tools report whole seconds")
    opts = p.parse_args()
    if not opts.sandbox_id.startswith(("sb-", "sx-")):
        p.error("the SDK accepts only ids that start with sb- or sx-")
    return opts


async def serve(opts):
    listener = socket.socket(fileno=opts.listen_fd)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    opts.url = f"http://127.0.0.1:{opts.advertise_port}"
    box = Sandbox(opts)
    server = Server([ControlPlane(box), Router(box)])
    await server.start(sock=listener)
    env = {
        "MODAL_SERVER_URL": opts.url,
        "MODAL_STREAMS_URL": opts.url,  # the SDK's other public default
        "MODAL_TOKEN_ID": TOKEN_ID,
        "MODAL_TOKEN_SECRET": TOKEN_SECRET,
        "MODAL_CONFIG_PATH": "/nonexistent/modal.toml",  # keeps a real profile out
        "MODAL_DISABLE_API_PROXY": "1",
    }
    await control.become(opts.user)
    await control.serve(env, box.obey)
    box.stop()
    server.close()


if __name__ == "__main__":
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns on each write to a dropped client
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(ceiling, 65536), ceiling))
    sys.exit(asyncio.run(serve(parse_options())))
