"""`sandboxmount forward`"""

import contextlib
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxmount.cli.values import PortPair, ports_in
from sandboxmount.daemon.forwarding import listeners
from sandboxmount.daemon.forwarding.forwarder import MOST_CONNECTIONS
from tests.daemon.support import refused, status_of, succeeds
from tests.harness.forwarding import forwarding
from tests.harness.tcp import ask, closed_port, local_server
from tests.harness.waiting import wait_for


@pytest.fixture
def port():
    with local_server() as (port, _):
        yield port


def echoing(port):
    client = socket.create_connection(("127.0.0.1", port), timeout=60)
    client.sendall(b"echo\n.")
    try:
        assert client.recv(1) == b"."
    except BaseException:
        client.close()
        raise
    return client


@pytest.mark.parametrize("provider", ["daytona", "modal", "ssh"])
def test_connections_share_the_link_and_outlast_an_outage(place, provider, port):
    mount = place(provider)
    mount.start()
    with forwarding(mount, port) as (local, _), echoing(local) as open_before, ThreadPoolExecutor(20) as pool:
        moved = mount.box.link.bytes_moved()
        download = pool.submit(ask, local, b"send 20000000\n")
        counts = pool.map(lambda size: int(ask(local, b"count\n" + bytes(size))), range(0, 400_000, 10_000))
        assert (list(counts), len(download.result())) == (list(range(0, 400_000, 10_000)), 20_000_000)
        assert mount.box.link.bytes_moved() - moved > 20_000_000
        with mount.box.link.down():
            open_before.sendall(b"!")
        assert open_before.recv(1) == b"!"
        assert ask(local, b"count\nabc") == b"3"


def test_it_listens_on_loopback_only_and_frees_its_port_when_it_ends(started, port):
    with forwarding(started, port) as (local, process), echoing(local) as client:
        rows = [line.split() for line in succeeds(started.cli("forward", cwd=started.path)).splitlines()]
        assert [address for number, address in rows if number == str(local)] == ["127.0.0.1", "::1"]
        assert [str(port), "127.0.0.1"] in rows
        refused(started.cli("forward", f"{local}:{port}", cwd=started.path), 2, f"port {local} is taken")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    with forwarding(started, port, local) as (_, process):
        succeeds(started.cli("unmount", started.path))
        assert (process.wait(30), "unmounted" in process.stderr.read()) == (0, True)


@pytest.mark.parametrize("is_unmounted", [False, True])
def test_a_daemon_that_ends_with_no_reply_is_a_failure_only_if_its_mount_remains(started, port, is_unmounted):
    with forwarding(started, port) as (_, process):
        if is_unmounted:
            started.daemon.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, started.daemon.pid, os.WSTOPPED)
            succeeds(started.user.run("fusermount3", "-uz", started.path))
        started.crash()
        assert process.wait(30) == (0 if is_unmounted else 1)
        assert ("has been unmounted" if is_unmounted else "ended before") in process.stderr.read()


def test_a_port_with_no_listener_is_named_once(started):
    with closed_port() as port, forwarding(started, port) as (local, process):
        assert f"nothing is listening on localhost:{port}" in process.stderr.readline()
        for _ in range(3):
            with (
                socket.create_connection(("127.0.0.1", local), timeout=60) as client,
                pytest.raises(ConnectionResetError),
            ):
                client.recv(1)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == ""


def test_a_connection_past_the_limit_is_reset_and_named(started, port):
    with forwarding(started, port) as (local, process), contextlib.ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS):
            stack.enter_context(echoing(local))
        with pytest.raises(ConnectionError):
            echoing(local)
        assert f"{MOST_CONNECTIONS} connections are open" in process.stderr.readline()


def test_only_an_open_connection_counts_as_use(place, port):
    mount = place("local", "--idle=2")
    mount.start()
    with forwarding(mount, port) as (local, _):
        with echoing(local):
            time.sleep(3)
            assert status_of(mount)["freshness"] != "asleep"
        wait_for(lambda: mount.ask("status")["freshness"] == "asleep")


def test_what_cannot_work_is_refused_at_the_start(started, place):
    with closed_port() as free:
        pass
    refused(started.cli("forward", str(free), cwd=started.path), 2, "shares this machine's network")
    for wrong in ("0", "70000", "db:5432", "53/udp", "3000-3005"):
        refused(started.cli("forward", wrong, cwd=started.path), 2, wrong)
    refused(started.cli("forward", "3000"), 2, "-C DIR")
    mount = place("modal", name="other", image="coreutils")
    mount.start()
    refused(mount.cli("forward", "0:3000", cwd=mount.path), 1, "python3")


@pytest.mark.parametrize(
    ("text", "pair"),
    {
        **dict.fromkeys(("3000", ":3000", "localhost:3000", "http://localhost:3000/", "3000/tcp"), (3000, 3000)),
        **dict.fromkeys(("8080:80", "8080:localhost:80", "127.0.0.1:8080:80"), (8080, 80)),
        "0:80": (0, 80),
    }.items(),
)
def test_ports_as_people_write_them(text, pair):
    assert ports_in(PortPair().convert(text, None, None)) == pair


def test_the_kernels_table_is_read_and_nonsense_skipped():
    rest = "00000000:0000 0A 00000000:00000000 00:00000000 00000000  1000        0"
    table = f"   0: 0100007F:0BB8 {rest} 71 1\n\x1b[2J\n"
    table += f"   1: {'0' * 24}01000000:0050 {rest} 72 1\n   2: 01:0050 {rest} 73\n"
    assert listeners.parse(table.encode()) == [(80, "::1", 72), (3000, "127.0.0.1", 71)]


def test_both_loopbacks_are_served_and_a_port_that_either_has_is_taken(started, port):
    with forwarding(started, port) as (local, _), socket.create_connection(("::1", local), timeout=60) as client:
        client.sendall(b"echo\n.")
        assert client.recv(1) == b"."
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as other:
        taken = other.getsockname()[1]
        refused(started.cli("forward", f"{taken}:{port}", cwd=started.path), 2, f"port {taken} is taken")
