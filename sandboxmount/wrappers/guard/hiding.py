"""The files in which something was hidden when git last read them, for `sandboxmount status`."""

import logging
import os

import cachetools

from sandboxmount.remote import paths
from sandboxmount.wrappers.guard.view import MOST_REMEMBERED

log = logging.getLogger(__name__)


class Hiding:
    def __init__(self) -> None:
        self._paths = cachetools.FIFOCache[bytes, None](MOST_REMEMBERED)

    @property
    def paths(self) -> list[bytes]:
        return sorted(self._paths)

    def note(self, path: bytes, *, hides: bool) -> None:
        if not hides:
            self._paths.pop(path, None)
        elif path not in self._paths:
            log.warning("git is not shown all of %s: see `sandboxmount trust`", os.fsdecode(path))
            self._paths[path] = None

    def forget_within(self, top: bytes) -> None:
        for path in [each for each in self._paths if paths.within(each, top)]:
            del self._paths[path]
