"""The user's own terminal, while a program in the sandbox has the use of it."""

import contextlib
import os
import signal
import termios
import tty
from typing import Any, NoReturn, Self

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_DEFAULT_SIZE = (24, 80)
# What a program that was cut off could not undo: the second screen, colours, a hidden cursor, a scrolling region,
# and reports of the mouse, focus, pastes and special keys.
_RESET_MODES = (
    b"\x1b[?1047l\x1b[m\x1b[?25h\x1b7\x1b[r\x1b8\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l"
    b"\x1b[?1004l\x1b[?2004l\x1b[?1l\x1b>\x1b[>4m\r\n"
)


class _Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class LocalTerminal:
    """Leaving the block restores the terminal. A signal leaves the block, and then ends the process.

    Any of the standard streams may be a file or a pipe.
    """

    def __init__(self) -> None:
        term = os.environ.get("TERM", "")
        self.name = term if term.isascii() and term.isprintable() and term else "xterm-256color"
        self.resizes, self._resized = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        """Becomes readable when the size may have changed."""
        self._saved_modes: list[Any] | None = None
        self._is_lent = False
        self._caught = [number for number in _ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]

    def __enter__(self) -> Self:
        signal.signal(signal.SIGWINCH, self._note_resize)
        for number in self._caught:
            signal.signal(number, self._leave)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with contextlib.suppress(OSError, termios.error):  # After a hang-up there is no terminal to restore.
            if self._saved_modes:
                termios.tcsetattr(0, termios.TCSANOW, self._saved_modes)
            if error and self._is_lent and os.isatty(1):
                os.write(1, _RESET_MODES)
        for number in self._caught:
            signal.signal(number, signal.SIG_DFL)
        if isinstance(error, _Signalled):
            signal.raise_signal(error.number)

    def size(self) -> tuple[int, int]:
        """Rows and columns."""
        for descriptor in (0, 1, 2):
            with contextlib.suppress(termios.error):
                if all(size := termios.tcgetwinsize(descriptor)):
                    return size
        return _DEFAULT_SIZE

    def make_raw(self) -> None:
        """Every key now goes to the program, Ctrl-C included. What has been typed ahead is kept."""
        self._is_lent = True
        if os.isatty(0):
            self._saved_modes = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSADRAIN)

    def notice(self, text: str) -> None:
        if os.isatty(2):
            os.write(2, f"\r\nsandboxmount: {text}\r\n".encode())

    def _note_resize(self, *_: object) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._resized, b".")

    def _leave(self, number: int, _: object) -> NoReturn:
        for each in self._caught:  # A second signal must not cut the restoring short.
            signal.signal(each, lambda *_: None)
        raise _Signalled(number)
