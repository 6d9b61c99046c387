"""Runs a command in the sandbox on this process's streams, for `exec` and `shell`."""

import base64
import contextlib
import locale
import os
import select
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from sandboxmount.cli import options
from sandboxmount.cli.escapes import EscapeFilter
from sandboxmount.cli.output import say_error, show_warning
from sandboxmount.cli.terminal import LocalTerminal
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import describe
from sandboxmount.control import client, mount_table, protocol
from sandboxmount.control.mount_table import MountEntry

_DESCRIPTORS = {"stdout": 1, "stderr": 2}
_LINK_NOTICES = {"down": "the link is down, and the command waits for it", "up": "the link is back"}
_LEAVE_KEY = b"\x1d"  # Ctrl-]


def run(argv: Sequence[str], directory: str, variables: Sequence[str] = (), *, with_terminal: bool) -> int:
    """Return the exit status. An empty `argv` runs the user's shell."""
    try:
        mount, path = mount_table.locate(directory, advice=options.NAME_A_DIRECTORY)
        # Kit would refuse these too, but only after a delivery, and without saying which word is wrong.
        for word in (path, *argv):
            if os.fsencode(word).decode(errors="replace") != word:
                raise Failure(f"a command's directory and arguments must be UTF-8, and {word} is not")
        request = {"job": os.urandom(8).hex(), "argv": argv, "path": path, "variables": variables}
        with client.Connection(mount) as connection:
            status = (
                _run_with_terminal(connection, request) if with_terminal else _run_plain(mount, connection, request)
            )
    except Failure as failure:
        raise Failure(str(failure), ExitCode.EXEC_FAILED) from failure
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        raise Failure(describe(error), ExitCode.EXEC_FAILED) from error
    return status if 0 <= status <= 255 else 255


def _run_plain(mount: MountEntry, connection: client.Connection, request: protocol.Message) -> int:
    interrupted, output = False, _Output()

    def interrupt(*_: object) -> None:
        """Pass Ctrl-C on, and keep showing output. A second one exits at once, and the daemon ends the command."""
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Unread input may be blocking the command's own connection.
        if not client.ask(mount, "interrupt", job=request["job"]):
            signal.raise_signal(signal.SIGINT)

    def show(message: protocol.Message) -> None:
        output.show(message)
        if "link" in message and os.isatty(2):
            say_error(_LINK_NOTICES[message["link"]])

    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    connection.request("exec", **request)
    threading.Thread(target=_forward_input, args=(connection,), daemon=True).start()
    status: int = connection.result(show)
    if interrupted and status > 128:
        signal.raise_signal(signal.SIGINT)  # A shell leaves its loop only if we die of the signal.
    return status


def _forward_input(connection: client.Connection) -> None:
    with contextlib.suppress(Failure):
        with contextlib.suppress(OSError):
            # Reading the terminal from the background would stop us.
            while not os.isatty(0) or os.tcgetpgrp(0) == os.getpgrp():
                select.select([0], [], [])
                if not (data := os.read(0, protocol.CHUNK_BYTES)):
                    break
                connection.send(_input(data))
        connection.send(_input(b""))


def _run_with_terminal(connection: client.Connection, request: protocol.Message) -> int:
    link_is_down, output = threading.Event(), _Output()

    def show(message: protocol.Message) -> None:
        output.show(message)
        if "started" in message:  # Until now, Ctrl-C has been free to end a slow delivery.
            terminal.make_raw()
            threading.Thread(target=_forward_keys, args=(connection, terminal, link_is_down), daemon=True).start()
        elif message.get("link") == "down":
            link_is_down.set()
            terminal.notice(f"{_LINK_NOTICES['down']}; Ctrl-] leaves")
        elif message.get("link") == "up":
            link_is_down.clear()
            terminal.notice(_LINK_NOTICES["up"])

    def leave(*_: object) -> NoReturn:
        raise Failure("left while the link was down; the program is hung up when it returns")

    signal.signal(signal.SIGUSR1, leave)  # Only a signal lets the keys' thread interrupt this one.
    with LocalTerminal() as terminal:
        rows, columns = terminal.size()
        wanted = {"rows": rows, "columns": columns, "term": terminal.name}
        connection.request("exec", **request, is_utf8=locale.getencoding() == "UTF-8", terminal=wanted)
        return int(connection.result(show))


def _forward_keys(connection: client.Connection, terminal: LocalTerminal, link_is_down: threading.Event) -> None:
    sources = [0, terminal.resizes]
    with contextlib.suppress(Failure, OSError):
        while True:
            ready = select.select(sources, [], [])[0]
            if terminal.resizes in ready:
                os.read(terminal.resizes, 4096)
                connection.send({"resize": terminal.size()})
            if 0 in ready:
                keys = os.read(0, protocol.CHUNK_BYTES)
                if _LEAVE_KEY in keys and link_is_down.is_set():
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                    return
                connection.send(_input(keys))
                if not keys:
                    sources.remove(0)


def _input(data: bytes) -> protocol.Message:
    return {"stdin": base64.b64encode(data).decode()}


class _Output:
    """A terminal gets only what is harmless, and anything else gets every byte."""

    def __init__(self) -> None:
        encoding = sys.getfilesystemencoding()  # The locale's, except that the C locale counts as UTF-8.
        self._filters = {each: EscapeFilter(encoding) for each in _DESCRIPTORS.values() if os.isatty(each)}

    def show(self, message: protocol.Message) -> None:
        show_warning(message)
        for stream, descriptor in _DESCRIPTORS.items():
            data = base64.b64decode(message.get(stream, ""))
            left = memoryview(self._filters[descriptor].feed(data) if descriptor in self._filters else data)
            while left:
                select.select([], [descriptor], [])  # Another program may have made it non-blocking.
                left = left[os.write(descriptor, left) :]
