"""Serves OpenSSH's own sshd, one for each connection, on the socket that a stand-in would get.

It takes no orders, but each reply counts the `connections` so far, and those that are `open`.
"""

import asyncio
import os
import socket
import subprocess

from tests.standins import control


async def serve(options):
    listener, connections = socket.socket(fileno=options.listen_fd), []
    settings = [f"HostKey={options.keys}/host", f"AuthorizedKeysFile={options.keys}/user.pub", "StrictModes=no"]
    settings += ["PasswordAuthentication=no", f"SetEnv=PATH={options.path}", *options.setting]
    command = ["/usr/sbin/sshd", "-i", "-q", "-f", "/dev/null", *(f"-o{setting}" for setting in settings)]

    def accept():
        with listener.accept()[0] as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connections.append(subprocess.Popen(command, stdin=peer, stdout=peer, env={}))

    async def obey(order):
        return {"connections": len(connections), "open": sum(each.poll() is None for each in connections)}

    os.makedirs("/run/sshd", mode=0o755, exist_ok=True)
    asyncio.get_running_loop().add_reader(listener, accept)
    await control.serve({}, obey)


if __name__ == "__main__":
    parser = control.sandbox_parser(__doc__)
    parser.add_argument("--keys", required=True, help="a directory with the files `host` and `user.pub`")
    parser.add_argument("--setting", action="append", default=[], help="one more line of sshd_config")
    os.umask(0o022)
    asyncio.run(serve(parser.parse_args()))
