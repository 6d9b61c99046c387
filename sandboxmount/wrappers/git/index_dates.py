"""The mtime of a private index.

Git compares times in whole seconds, so it reads any file that is not older than the index. It takes an older one
for unchanged if its stat is. So a copy must be dated before the moment that git's view of the files dates from.
"""

from collections.abc import Callable
from typing import NamedTuple

_SECOND = 10**9
_LOST_EVENT_SECONDS = 30  # How old the mount's view can be under a watch.


class Dates(NamedTuple):
    """All are on the sandbox's clock. At `recheck_ns` the mtime moves back, so that git reads recent files again."""

    likely_ns: int  # Git has seen all that happened before this, unless an event was lost.
    sure_ns: int  # It has seen all that happened before this in any case.
    recheck_ns: int


class IndexClock:
    def __init__(self, now_ns: Callable[[], int], is_offline: Callable[[], bool], ttl: float) -> None:
        self._now_ns = now_ns
        self._is_offline = is_offline
        self._likely_lag_ns = int((max(ttl, 1) + 1) * _SECOND)
        self._longest_lag_ns = int((max(ttl, _LOST_EVENT_SECONDS) + 1) * _SECOND)

    def mtime_for_looking(self, dates: Dates) -> int:
        return dates.likely_ns if self._now_ns() < dates.recheck_ns else dates.sure_ns

    def for_refresh_of(self, index: Dates) -> Dates:
        """For the copy that a git will write, which is now starting to read an index with these dates."""
        now = self._now_ns()
        if now < index.recheck_ns:  # This git will not read the files that are still in doubt.
            return index._replace(likely_ns=now - self._likely_lag_ns)
        sure = now - self._longest_lag_ns
        if self._is_offline():
            sure = min(sure, index.sure_ns)
        return Dates(now - self._likely_lag_ns, sure, now + self._longest_lag_ns)
