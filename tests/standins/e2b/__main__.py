"""Start the E2B stand-in."""

import asyncio
import os
import socket
import sys

from aiohttp import web

from tests.standins import control
from tests.standins.e2b.server import StandIn


async def serve(options):
    standin = StandIn(options)
    runner = web.AppRunner(standin.application(), access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=options.listen_fd), backlog=1024).start()
    await control.become(options.user)
    await control.serve(standin.environment(), standin.obey)
    standin.set_status("gone")
    await runner.cleanup()


if __name__ == "__main__":
    if not os.path.isdir("/.standin"):
        sys.exit("this stand-in freezes and kills every process that it can see, so it runs only in its jail")
    parser = control.sandbox_parser(__doc__)
    parser.add_argument("--auto-resume", action="store_true")
    parser.add_argument("--on-timeout", choices=("kill", "pause"), default="kill")
    parser.add_argument("--envd-version", default="0.6.13")
    parser.add_argument("--others", type=int, default=0, help="paused sandboxes that come first in the listing")
    os.umask(0o022)
    os.setsid()  # Its commands share this group, which must not be that of the tests.
    asyncio.run(serve(parser.parse_args()))
