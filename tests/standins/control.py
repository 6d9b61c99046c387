"""How a test drives a stand-in process: one JSON order a line on stdin, one JSON reply a line on stdout.

Orders do not travel over the link, so they work while it is down and are never counted as requests.
"""

import argparse
import asyncio
import json
import os
import pwd
import sys

ORDER_BYTES = 16 << 20


async def serve(greeting, obey):
    """Say `greeting`, then answer each order with `await obey(order)` until stdin closes."""
    orders = asyncio.StreamReader(limit=ORDER_BYTES)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    print(json.dumps(greeting), flush=True)
    while line := await orders.readline():
        print(json.dumps(await obey(json.loads(line))), flush=True)


def sandbox_parser(description):
    """The options that both providers' stand-ins take."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--listen-fd", type=int, required=True, help="an inherited listening socket")
    add("--advertise-port", type=int, required=True, help="the link's port, to put in every URL handed out")
    add("--sandbox-id", required=True)
    add("--allow", default="/", type=os.path.realpath, metavar="DIR", help="the only tree that file calls may touch")
    add("--name", default="standin", help="the sandbox's name")
    add("--user", help="when started as root, become this user so that permissions bite")
    add("--path", default="/usr/bin:/bin", help="PATH of the sandbox's processes")
    return parser


async def become(user):
    if user and os.geteuid() == 0:
        await asyncio.to_thread(int)  # Load the thread pool while every module is still readable.
        account = pwd.getpwnam(user)
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
