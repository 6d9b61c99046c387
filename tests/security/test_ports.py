"""A forwarded port answers only the mount's user and root."""

import os
import signal
import socket
import struct
import sys

import pytest

from sandboxmount.daemon.forwarding.peers import owner_of
from tests.harness.forwarding import forwarding
from tests.harness.marks import as_root
from tests.harness.mounts import mounted
from tests.harness.tcp import ask, local_server
from tests.harness.users import myself, ordinary_user

CLIENT = """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=30) as client:
    client.sendall(b"GET\\n")
    print(client.makefile().read())
"""


@as_root
def test_a_neighbour_is_reset_and_named(make_box):
    with (
        ordinary_user() as user,
        mounted(make_box("daytona"), user.home / "state", user=user) as mount,
        local_server() as (port, _),
        forwarding(mount, port) as (local, process),
    ):
        for address in ("127.0.0.1", "::ffff:127.0.0.1"):
            command = [sys.executable, "-Sc", CLIENT, address, str(local)]
            done = user.neighbour().run(*command)
            assert (done.stdout, "ConnectionResetError" in done.stderr) == ("", True), done.stderr
            assert f"refused a connection of user {user.neighbour().uid}" in process.stderr.readline()
            for admitted in (user, myself()):
                assert "front page" in admitted.run(*command).stdout


def test_what_a_client_sent_before_it_closed_goes_nowhere(make_box, tmp_path):
    with (
        mounted(make_box("local"), tmp_path / "state") as mount,
        local_server() as (port, server),
        forwarding(mount, port) as (local, process),
    ):
        mount.daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, mount.daemon.pid, os.WSTOPPED)
        with socket.create_connection(("127.0.0.1", local), timeout=60) as client:
            client.sendall(b"greet\nclosed")
        mount.daemon.send_signal(signal.SIGCONT)
        assert "whose user is unknown" in process.stderr.readline()
        assert ask(local, b"greet\nhalf closed") == b"hello"
        assert server.stdout.readline() == b"half closed\n"


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_closed_socket_is_not_taken_for_roots_or_for_a_listener_on_its_port(is_reset):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
        client.connect(server := listener.getsockname())
        peer = client.getsockname()
        assert owner_of(peer, server) == os.geteuid()
        client.close()
        assert owner_of(peer, server) is None
        assert owner_of(server, ("127.0.0.1", 1)) is None
