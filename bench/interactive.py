"""Times a key's echo in a terminal, and a download through a forwarded port."""

import socket
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.product import LINK, mounted_product
from bench.workloads import expect
from tests.harness.forwarding import forwarding
from tests.harness.tcp import ask, local_server
from tests.harness.terminals import on_terminal

TARGET_ROUND_TRIPS = 1.5
TARGET_MB_PER_S = 20
KEYS = 41
KEY_PAUSE_S = 0.15
DOWNLOAD_BYTES = 128 << 20


@dataclass(frozen=True)
class Interaction:
    provider: str
    echo_s: float
    download_mb_per_s: float
    reply_during_download_s: float

    @property
    def round_trips(self):
        return self.echo_s * 1000 / LINK["rtt_ms"]

    @property
    def met(self):
        return self.round_trips < TARGET_ROUND_TRIPS and self.download_mb_per_s >= TARGET_MB_PER_S


def interactions(providers):
    return [_measure(provider) for provider in providers]


def _measure(provider):
    with tempfile.TemporaryDirectory() as backing, mounted_product(provider, Path(backing)) as mount:
        result = Interaction(provider, _echo(mount), *_download(mount))
    print(result, file=sys.stderr)
    return result


def _echo(mount):
    times = []
    with on_terminal(mount, "exec", "-t", "sh", "-c", "echo ready; cat") as console:
        console.expect("ready")
        for _ in range(KEYS):
            time.sleep(KEY_PAUSE_S)
            started = time.monotonic()
            console.type("k")
            console.expect("k")
            times.append(time.monotonic() - started)
    return statistics.median(times)


def _download(mount):
    """Its speed, and how long a byte takes to come back on another connection meanwhile."""
    with local_server() as (port, _), forwarding(mount, port) as (local, _), ThreadPoolExecutor(1) as pool:
        with socket.create_connection(("127.0.0.1", local), timeout=60) as other:
            other.sendall(b"echo\n")
            _exchange(other)
            download, replies = pool.submit(_timed_download, local), []
            while not (replies and download.done()):
                time.sleep(KEY_PAUSE_S)
                replies.append(_exchange(other))
        return DOWNLOAD_BYTES / 1e6 / download.result(), statistics.median(replies)


def _timed_download(port):
    started = time.monotonic()
    expect(len(ask(port, b"send %d\n" % DOWNLOAD_BYTES)) == DOWNLOAD_BYTES, "the download was cut short")
    return time.monotonic() - started


def _exchange(connection):
    started = time.monotonic()
    connection.sendall(b".")
    expect(connection.recv(1) == b".", "no echo came")
    return time.monotonic() - started
