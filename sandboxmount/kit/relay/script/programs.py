"""A channel to a program, which leads a session of its own and has either pipes or a terminal."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

from . import packets
from .channels import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .session import Session

_GRACE_SECONDS = 3.0
_IUTF8 = 0o40000
_MOST_READS_AFTER_EXIT = 256  # More than a pipe or terminal holds. A background job could go on writing for ever.


class Program(Channel):
    """It ends when it has exited and its pipes have closed, as a command in a pipeline does.

    With `ends_at_exit` it ends once what it wrote has been read, even if a background job holds its output open.
    """

    _closing_signal = signal.SIGTERM

    def __init__(self, session: Session, number: int, window: int, request: dict[str, Any]) -> None:
        super().__init__(session, number, window)
        self._child: subprocess.Popen[bytes] | None = None
        self._has_ended = False
        self._ends_at_exit = request["ends_at_exit"]
        self._reads_after_exit = 0
        self._send(packets.OPENED)
        try:
            self._child = self._start(request)
        except OSError as error:
            self._close_descriptors()
            reason = f"{error.filename or request['argv'][0]}: {error.strerror}\n"
            self._send(packets.STDERR, reason.encode(errors="replace")[-packets.CHUNK_BYTES :])
        for descriptor in (self._input, *self._outputs.values()):
            if descriptor is not None:
                os.set_blocking(descriptor, False)

    def handle(self, kind: bytes, payload: bytes) -> None:
        if kind == packets.SIGNAL:
            self._signal(signal.Signals[payload.decode()])
            self._session.acknowledge_soon()
        super().handle(kind, payload)

    def advance(self) -> bool:
        code = self._child.poll() if self._child else 127
        while self._is_draining and self._outputs and self._may_read:
            self._reads_after_exit += 1
            for kind in list(self._outputs):
                if self._reads_after_exit > _MOST_READS_AFTER_EXIT:
                    self._found_nothing(kind)
                self._read(kind)
        if code is not None and not self._outputs and not self._has_ended:
            self._has_ended = True
            self._close_descriptors()
            self._send(packets.EXITED, b"%d" % (code if code >= 0 else 128 - code))
        if self.closed_at is not None and time.monotonic() - self.closed_at >= _GRACE_SECONDS:
            self._signal(signal.SIGKILL)
            self._close_descriptors()
            return False
        return self.closed_at is None or not self._has_ended

    def close(self) -> None:
        """Its input stays open, or it might take a part for the whole."""
        super().close()
        self._signal(self._closing_signal)
        self._signal(signal.SIGCONT)

    @property
    def _is_draining(self) -> bool:
        return bool(self._ends_at_exit and self._child and self._child.returncode is not None)

    def _found_nothing(self, kind: bytes) -> None:
        if self._is_draining:
            self._discard_rest(self._outputs[kind])
            self._end_output(kind, None)

    def _discard_rest(self, output: int) -> None:
        """A background job would die of a broken pipe. This reader ends when that job does."""
        os.set_blocking(output, True)
        nowhere = subprocess.DEVNULL
        with suppress(OSError):
            subprocess.Popen(["cat"], stdin=output, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True)

    def _start(self, request: dict[str, Any]) -> subprocess.Popen[bytes]:
        stdin, self._input = os.pipe()
        self._outputs[packets.STDOUT], stdout = os.pipe()
        self._outputs[packets.STDERR], stderr = os.pipe()
        try:
            return _popen(request, {}, stdin=stdin, stdout=stdout, stderr=stderr)
        finally:
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)

    def _signal(self, number: int) -> None:
        """What a program has left running in the background, once it has ended, is not ours to stop."""
        if self._child and not self._has_ended:
            with suppress(OSError):
                os.killpg(self._child.pid, number)


class TerminalProgram(Program):
    _closing_signal = signal.SIGHUP

    def handle(self, kind: bytes, payload: bytes) -> None:
        if kind == packets.RESIZE and packets.STDOUT in self._outputs:
            _resize(self._outputs[packets.STDOUT], *json.loads(payload))
        super().handle(kind, payload)

    def _discard_rest(self, output: int) -> None:
        """Closing a terminal hangs it up, which is what its background jobs expect."""

    def _start(self, request: dict[str, Any]) -> subprocess.Popen[bytes]:
        rows, columns, term = request["terminal"]
        self._outputs[packets.STDOUT], theirs = os.openpty()
        try:
            self._input = os.dup(self._outputs[packets.STDOUT])
            _resize(theirs, rows, columns)
            modes = termios.tcgetattr(theirs)
            modes[0] |= _IUTF8
            termios.tcsetattr(theirs, termios.TCSANOW, modes)
            streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
            return _popen(request, {"TERM": term}, preexec_fn=_take_terminal, **streams)
        finally:
            os.close(theirs)


def _popen(request: dict[str, Any], variables: dict[str, str], **options: Any) -> subprocess.Popen[bytes]:
    env = {**os.environ, **variables}
    return subprocess.Popen(request["argv"], cwd=request["cwd"], env=env, start_new_session=True, **options)


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):  # We may have been started with them ignored.
        signal.signal(number, signal.SIG_DFL)


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
