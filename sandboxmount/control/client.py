"""A command's end of the control socket."""

import os
import select
import shlex
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.control import mount_table, protocol
from sandboxmount.control.mount_table import MountEntry
from sandboxmount.control.protocol import Message

_TIMEOUT_SECONDS = 30
_STATUS_SECONDS = 10


class NoDaemon(Failure):
    """Nothing listens for this mount."""


class _DaemonEnded(Failure):
    """The daemon closed the connection with no result."""


class Connection:
    """Carries one request. Every method raises `Failure` if the daemon ends, or sends nothing for `timeout` seconds."""

    def __init__(self, mount: MountEntry, timeout: float = _TIMEOUT_SECONDS) -> None:
        if mount.uid != os.getuid():
            raise Failure(f"{mount.path} was mounted by user {mount.uid}: run this as that user", ExitCode.USAGE)
        self._mount = mount
        self._timeout = timeout
        self._decoder = protocol.Decoder()
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._connect()
        except BaseException:
            self._socket.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def request(self, name: str, **arguments: Any) -> None:
        version = {} if name in protocol.UNVERSIONED else {"protocol": protocol.VERSION}
        self.send({"request": name, "arguments": arguments | version})

    def send(self, message: Message) -> None:
        try:
            self._socket.sendall(protocol.encode(message))
        except OSError as error:
            raise self._closed_error() from error

    def result(self, on_message: Callable[[Message], None] = lambda _: None) -> Any:
        while "result" not in (message := self._receive()):
            if "error" in message:
                raise self._failure(message)
            on_message(message)
        return message["result"]

    def wait_for(self, key: str) -> None:
        while key not in (message := self._receive()):
            if "error" in message:
                raise self._failure(message)

    def daemon_id(self) -> int:
        return protocol.peer_process(self._socket)

    def wait_closed(self) -> None:
        while self._read():
            pass

    def _connect(self) -> None:
        places = directories.runtime_candidates()
        if any(self._try_connect(place / protocol.socket_name(self._mount)) for place in places):
            return
        if self._mount.is_dead():
            raise NoDaemon(f"the daemon of {self._mount.path} has died: mount it again, or unmount it")
        raise Failure(
            f"{self._mount.path} has no control socket in {places[0]}: "
            "set XDG_RUNTIME_DIR as it was when mounting, or unmount with `fusermount3 -u`"
        )

    def _try_connect(self, path: Path) -> bool:
        self._socket.setblocking(False)
        try:
            with protocol.short_address(path) as address:
                self._socket.connect(address)
        except BlockingIOError:
            raise self._timeout_error() from None
        except (FileNotFoundError, NotADirectoryError, PermissionError, ConnectionRefusedError):
            return False
        self._socket.setblocking(True)
        if not protocol.peer_is_same_user(self._socket.fileno()):
            raise Failure(f"another user's program listens on {path}")
        return True

    def _receive(self) -> Message:
        while (message := self._decoder.take()) is None:
            if not (data := self._read()):
                raise self._closed_error()
            self._decoder.feed(data)
        return message

    def _read(self) -> bytes:
        # A socket timeout would also end a send that is waiting for a slow command to read its input.
        if not select.select([self._socket], [], [], self._timeout)[0]:
            raise self._timeout_error()
        try:
            return self._socket.recv(protocol.CHUNK_BYTES)
        except ConnectionResetError:
            return b""

    def _failure(self, message: Message) -> Failure:
        text, path = message["error"], self._mount.path
        if text.startswith("this mount was made by another release"):  # Every release says it in these words.
            if (directories.config() / f"{directories.label(path)}.env").exists():
                text += f" with `systemctl --user restart sandboxmount@{directories.label(path)}`"
            else:
                text += f" after `sandboxmount unmount {shlex.quote(str(path))}`"
            text += ", which loses no change; until then its files go on working"
        return Failure(text, message["code"])

    def _timeout_error(self) -> Failure:
        return Failure(f"the daemon of {self._mount.path} does not answer")

    def _closed_error(self) -> Failure:
        return _DaemonEnded(f"the daemon of {self._mount.path} ended before it answered")


def ask(
    mount: MountEntry, name: str, on_message: Callable[[Message], None] = lambda _: None, /, **arguments: Any
) -> Any:
    """Send one request, and return its result. `on_message` is given the progress and warnings that come first."""
    with Connection(mount) as connection:
        connection.request(name, **arguments)
        return connection.result(on_message)


def follow(mount: MountEntry, name: str, on_message: Callable[[Message], None], /, **arguments: Any) -> None:
    """As `ask`, for a request that lasts until the mount ends. A daemon that has unmounted may exit with no reply."""
    try:
        ask(mount, name, on_message, **arguments)
    except _DaemonEnded:
        if any(each.device == mount.device for each in mount_table.read()):  # A killed daemon leaves its mount.
            raise


def status_of(mount: MountEntry) -> Message:
    """The object that `status --json` prints. If the daemon does not answer, its `error` says why."""
    report = {"mountpoint": str(mount.path), "source": mount.source, "error": None}
    try:
        with Connection(mount, _STATUS_SECONDS) as connection:
            connection.request("status")
            return {**report, **connection.result()}
    except Failure as failure:
        return {**report, "error": str(failure)}


def journal_holder(source: str) -> MountEntry | None:
    """The live, writable mount of a source that is given by id."""
    for mount in mount_table.of_this_user():
        report = status_of(mount)
        if not report["error"] and not report["read_only"] and report["source"] == source:
            return mount
    return None


def clear_if_dead(mount: MountEntry) -> bool:
    """Remove the mount if its daemon has died, and return whether it had."""
    try:
        with Connection(mount):
            return False
    except NoDaemon:
        mount.clear()
        return True
    except Failure:
        return False
