"""Serves OpenSSH's own sshd or Dropbear, one for each connection, on the socket that a stand-in would get.

It takes no orders, but each reply counts the `connections` so far, and those that are `open`.
"""

import asyncio
import os
import pwd
import shutil
import socket
import subprocess
from pathlib import Path

from tests.standins import control

# As Daytona's ssh gateway does, this passes on neither stderr, nor the exit status, nor the end of input.
GATEWAY = (
    'f=$(mktemp -u); mkfifo "$f"; exec 3<&0 4<>"$f" 2>/dev/null; rm "$f"; cat <&3 >&4 & '
    'sh -c "$SSH_ORIGINAL_COMMAND" <&4 3<&- 4<&-; kill $!; kill -9 $$'
)


def dropbear(keys):
    """It reads keys only from the user's home, which is on the jail's own tmpfs."""
    (own := Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")).mkdir(0o700, parents=True)
    own.parent.chmod(0o700)
    shutil.copy(f"{keys}/user.pub", own / "authorized_keys")
    convert = ["dropbearconvert", "openssh", "dropbear", f"{keys}/host", own / "host"]
    subprocess.run(convert, check=True, capture_output=True, timeout=30)
    return ["/usr/sbin/dropbear", "-i", "-s", "-r", own / "host"]


async def serve(options):
    listener, connections = socket.socket(fileno=options.listen_fd), []
    settings = [f"HostKey={options.keys}/host", f"AuthorizedKeysFile={options.keys}/user.pub", "StrictModes=no"]
    settings += ["PasswordAuthentication=no", f"SetEnv=PATH={options.path}", *options.setting]
    settings += [f"ForceCommand={GATEWAY}"] * options.gateway
    command = ["/usr/sbin/sshd", "-i", "-q", "-f", "/dev/null", *(f"-o{setting}" for setting in settings)]
    if options.dropbear:
        command = dropbear(options.keys)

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
    parser.add_argument("--dropbear", action="store_true")
    parser.add_argument("--gateway", action="store_true")
    os.umask(0o022)
    asyncio.run(serve(parser.parse_args()))
