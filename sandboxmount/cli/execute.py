"""`sandboxmount exec`"""

import base64
import contextlib
import os
import select
import signal
import threading

import click

from sandboxmount.cli.output import show_warning
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.common.text import describe
from sandboxmount.control import client, mount_table, protocol

_DESCRIPTORS = {"stdout": 1, "stderr": 2}


@click.command("exec", context_settings={"allow_interspersed_args": False}, short_help="Run a command in the sandbox.")
@click.argument("argv", metavar="[--] COMMAND...", nargs=-1, required=True)
def command(argv: tuple[str, ...]) -> int:
    """Deliver unsent changes, then run COMMAND in the sandbox, in the directory that matches this one.

    The exit status is the command's own, or 125 if it could not be run. There is no shell and no
    terminal: for a pipeline, run `sh -c '...'`.
    """
    try:
        return _run(argv)
    except Failure as failure:
        raise Failure(str(failure), ExitCode.EXEC_FAILED) from failure
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        raise Failure(describe(error), ExitCode.EXEC_FAILED) from error


def _run(argv: tuple[str, ...]) -> int:
    mount, directory = mount_table.locate(".")
    # Kit would refuse these too, but only after a delivery, and without saying which word is wrong.
    for word in (directory, *argv):
        if os.fsencode(word).decode(errors="replace") != word:
            raise Failure(f"a command's directory and arguments must be UTF-8, and {word} is not")
    job = os.urandom(8).hex()
    interrupted = False

    def interrupt(*_: object) -> None:
        """Pass Ctrl-C on, and keep showing output. A second one exits at once, and the daemon ends the command."""
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Unread input may be blocking the command's own connection.
        if not client.ask(mount, "interrupt", job=job):
            signal.raise_signal(signal.SIGINT)

    with client.Connection(mount) as connection:
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, interrupt)
        connection.request("exec", job=job, argv=argv, path=directory)
        threading.Thread(target=_forward_input, args=(connection,), daemon=True).start()
        status: int = connection.result(_show)
    if interrupted and status > 128:
        signal.raise_signal(signal.SIGINT)  # A shell leaves its loop only if we die of the signal.
    return status if 0 <= status <= 255 else 255


def _forward_input(connection: client.Connection) -> None:
    with contextlib.suppress(Failure):
        with contextlib.suppress(OSError):
            # Reading the terminal from the background would stop us.
            while not os.isatty(0) or os.tcgetpgrp(0) == os.getpgrp():
                select.select([0], [], [])
                if not (data := os.read(0, protocol.CHUNK_BYTES)):
                    break
                connection.send({"stdin": base64.b64encode(data).decode()})
        connection.send({"stdin": ""})


def _show(message: protocol.Message) -> None:
    show_warning(message)
    for stream, descriptor in _DESCRIPTORS.items():
        data = memoryview(base64.b64decode(message.get(stream, "")))
        while data:
            select.select([], [descriptor], [])  # Another program may have made it non-blocking.
            data = data[os.write(descriptor, data) :]
