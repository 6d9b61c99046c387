"""Start the Daytona 0.x stand-in."""

import asyncio
import os
import socket

from aiohttp import web

from tests.standins import control
from tests.standins.daytona_v0.server import StandIn


async def serve(options):
    standin = StandIn(options)
    runner = web.AppRunner(standin.application(), access_log=None, shutdown_timeout=1, max_line_size=65536)
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=options.listen_fd), backlog=1024).start()
    await control.become(options.user)
    await control.serve(standin.environment(), standin.obey)
    standin.set_status("stopped")
    await runner.cleanup()


if __name__ == "__main__":
    parser = control.sandbox_parser(__doc__)
    parser.add_argument("--sandbox-class", default="container")
    parser.add_argument("--v2-status", type=int, default=404, help="GUESS: how V2 answers a key that it does not know")
    os.umask(0o022)
    asyncio.run(serve(parser.parse_args()))
