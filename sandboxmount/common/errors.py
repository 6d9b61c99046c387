"""Failures that a user is told about."""

import enum


class ExitCode(enum.IntEnum):
    """docs/commands.md lists these, and the systemd unit names the ones that a restart cannot fix."""

    FAILED = 1
    USAGE = 2
    GONE = 3
    CREDENTIALS = 4
    UNREACHABLE = 5
    STOPPED = 6
    UNSENT = 7
    EXEC_FAILED = 125


class Failure(Exception):
    """The message is one line, and says what to do where there is something to do."""

    def __init__(self, message: str, code: int = ExitCode.FAILED) -> None:
        super().__init__(message)
        self.code = code
