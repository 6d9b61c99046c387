"""Start the Daytona stand-in."""

import asyncio
import os
import socket

from aiohttp import web

from tests.standins import control
from tests.standins.daytona.server import StandIn


async def serve(options):
    standin = StandIn(options, options.advertise_port)
    runner = web.AppRunner(
        standin.application(), access_log=None, handler_cancellation=True, shutdown_timeout=1, max_line_size=65536
    )
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=options.listen_fd), backlog=1024).start()
    await control.become(options.user)
    await control.serve(standin.environment(), standin.obey)
    await standin.set_status("stopped")
    await runner.cleanup()


def main():
    parser = control.sandbox_parser(__doc__)
    add = parser.add_argument
    add("--namesake", action="append", default=[], metavar="ID", help="also list a sandbox of the same name")
    add("--unlabelled", action="append", default=[], metavar="ID", help="a search by label does not find this one")
    add("--no-search", action="store_true", help="be a deployment that has only the plain listing")
    add("--sandbox-class", default="linux")
    add("--volume", action="append", default=[], metavar="ID", help="an attached volume, which can be pulled")
    add("--expires-in", type=float, metavar="SECONDS", help="report that the sandbox is due to be deleted")
    add("--ephemeral", action="store_true", help="refuse stop, start, pause and resume")
    add("--wake-on-request", action="store_true")
    add("--no-atomic-under", type=os.path.realpath, metavar="DIR", help="treat DIR as a volume: no atomic uploads")
    add("--max-watch-dirs", type=int, default=4096)
    add("--max-watches", type=int, default=16, help="GUESS: the real limit is unpublished")
    add("--mtime-digits", type=int, default=0, choices=range(10), help="GUESS: whole seconds unless told")
    add("--atomic-keeps-mode", action="store_true", help="GUESS: without this an atomic upload resets the mode")
    add("--uncapped-flat-list", action="store_true", help="cap only recursive listings at 10,000 entries")
    options = parser.parse_args()
    os.umask(0o022)
    asyncio.run(serve(options))


if __name__ == "__main__":
    main()
