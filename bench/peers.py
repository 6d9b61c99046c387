"""Mounts sshfs and rclone behind the slow link.

They speak SFTP without SSH, which spares them its cost. That port on 127.0.0.1 asks for no
password, so its server is jailed with the benchmark's own files.
"""

import contextlib
import functools
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from tests.harness.jail import WORKSPACE, jail
from tests.harness.links import slow_link
from tests.harness.mounts import is_mounted
from tests.harness.servers import listen
from tests.harness.users import run_bounded

HOST = "127.0.0.1"
SFTP_SERVER = "/usr/lib/openssh/sftp-server"
OPTIONS = {
    "sshfs": "",
    "sshfs tuned": (
        "-o kernel_cache,max_conns=4,reconnect,no_rofd_flush"
        " -o dcache_timeout=300,entry_timeout=300,attr_timeout=300,negative_timeout=300"
    ),
    "rclone tuned": (
        "--vfs-cache-mode full --vfs-write-back 100ms --transfers 16 --vfs-fast-fingerprint --attr-timeout 300s"
    ),
}
PEERS = tuple(OPTIONS)
WAITING_PEERS = ("sshfs", "sshfs tuned")  # Their calls return only once the server has the change.


def versions():
    sshfs = next(line for line in run_bounded(["sshfs", "-V"]).stdout.splitlines() if line.startswith("SSHFS"))
    rclone = run_bounded(["rclone", "version"]).stdout.splitlines()[0]
    return [sshfs, rclone if _rclone_can_skip_ssh() else f"{rclone} (over SSH, to `rclone serve sftp`)"]


@functools.cache
def _rclone_can_skip_ssh():
    """Releases before 1.64, Debian's among them, have only their built-in SSH."""
    return "--sftp-ssh " in run_bounded(["rclone", "help", "flags"]).stdout


@contextlib.contextmanager
def _running(command, **streams):
    process = subprocess.Popen(command, **streams)
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        process.kill()
        process.wait(30)


@contextlib.contextmanager
def _sftp_server(backing):
    """One sftp-server for each connection, as inetd would run them. Yields the port."""

    def accept_all():
        with contextlib.ExitStack() as servers:
            while True:
                try:
                    connection, _ = listener.accept()
                except OSError:
                    return
                with connection:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    command = [*jail(backing), SFTP_SERVER]
                    servers.enter_context(_running(command, stdin=connection, stdout=connection))

    with listen() as listener:
        acceptor = threading.Thread(target=accept_all)
        acceptor.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()


@contextlib.contextmanager
def _rclone_server(backing, state, password):
    with listen() as probe:
        port = probe.getsockname()[1]
    command = ["rclone", "serve", "sftp", backing, "--config=", f"--cache-dir={state / 'server'}"]
    command += [f"--addr={HOST}:{port}", "--user=bench", f"--pass={password}", "--dir-cache-time=0"]
    log = state / "server.log"
    with log.open("w") as output, _running(command, stderr=output) as server:
        _await(lambda: "listening" in log.read_text(), server, log)
        yield port


def _await(ready, process, log):
    deadline = time.monotonic() + 60
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args[0]} did not start: {log.read_text()}")
        time.sleep(0.05)


def _connect(stack, peer, backing, state, link_to):
    """Start the peer's server and link, and return the start of the command that mounts it."""
    if peer.startswith("sshfs"):
        port = link_to(stack.enter_context(_sftp_server(backing)))
        return ["sshfs", "-f", "-o", f"directport={port}", f"{HOST}:{WORKSPACE}"]
    command = ["rclone", "mount", "--config=", f"--cache-dir={state / 'cache'}"]
    command += ["--sftp-shell-type=none", "--sftp-disable-hashcheck"]
    if _rclone_can_skip_ssh():
        port = link_to(stack.enter_context(_sftp_server(backing)))
        relay = f'"{sys.executable}" -IS "{Path(__file__).with_name("relay.py")}" {port}'
        return [*command, f"--sftp-ssh={relay}", "--sftp-chunk-size=255k", f":sftp:{WORKSPACE}"]
    password = secrets.token_hex(16)
    port = link_to(stack.enter_context(_rclone_server(backing, state, password)))
    obscured = run_bounded(["rclone", "obscure", password]).stdout.strip()
    login = [f"--sftp-host={HOST}", f"--sftp-port={port}", "--sftp-user=bench", f"--sftp-pass={obscured}"]
    return [*command, *login, ":sftp:/"]


@contextlib.contextmanager
def mounted_peer(peer, backing, rtt_ms, mbit):
    """A fresh server, link and mount. Yields the mountpoint."""
    with contextlib.ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peer-"))).resolve()
        path, log = state / "mnt", state / "daemon.log"
        path.mkdir()
        command = _connect(
            stack, peer, backing, state, lambda port: stack.enter_context(slow_link(port, rtt_ms, mbit)).port
        )
        output = stack.enter_context(log.open("w"))
        command += [path, *OPTIONS[peer].split()]
        daemon = stack.enter_context(_running(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output))
        stack.callback(run_bounded, ["fusermount3", "-uz", path])
        _await(lambda: is_mounted(path), daemon, log)
        # One request that caches no entries, so that connecting is not billed to a workload.
        run_bounded(["stat", "-f", path])
        yield path
