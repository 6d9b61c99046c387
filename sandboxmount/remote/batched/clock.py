"""The sandbox's clock, as far as replies reveal it."""

import math


class Clock:
    def __init__(self) -> None:
        self._offset = -math.inf  # The least that the sandbox's clock is ahead of trio's.

    def observe(self, theirs: float, sent_at: float, received_at: float) -> None:
        """The sandbox read `theirs` at some moment between the other two."""
        least, most = theirs - received_at, theirs - sent_at
        # A slow exchange says little, so an earlier, closer bound stands until it is contradicted.
        if not least <= self._offset <= most:
            self._offset = least

    def in_sandbox(self, moment: float) -> float:
        """Never later than the truth, so that a deadline cannot outlast its caller's."""
        return moment + self._offset
