"""Sends a request to the sandbox or the disk, by its inode or handle number."""

import errno
import inspect
from collections.abc import Callable
from typing import Any

from sandboxmount.remote import os_error
from sandboxmount.vfs.api import Filesystem
from sandboxmount.wrappers.forwarding import REQUESTS, Forwarding
from sandboxmount.wrappers.local.disk import Disk
from sandboxmount.wrappers.local.inodes import LOCAL_BIT


class Routing(Forwarding):
    """To a link or a rename, the two sides are different devices. `mv` and package managers then copy."""

    def __init__(self, inner: Filesystem, disk: Disk) -> None:
        super().__init__(inner)
        self._disk = disk


def _routed(name: str, first: int, last: int) -> Callable[..., Any]:
    """The arguments at these two positions are the numbers that decide."""

    def route(self: Routing, *arguments: Any, **keywords: Any) -> Any:
        if (arguments[first] ^ arguments[last]) & LOCAL_BIT:
            raise os_error(errno.EXDEV)
        return getattr(self._disk if arguments[first] & LOCAL_BIT else self._inner, name)(*arguments, **keywords)

    return route


for _name in REQUESTS:
    _, *_parameters = inspect.signature(getattr(Filesystem, _name)).parameters
    _deciding = {"ino", "parent", "new_parent"}.intersection(_parameters) or {"handle"}.intersection(_parameters)
    if _positions := sorted(map(_parameters.index, _deciding)):
        setattr(Routing, _name, _routed(_name, _positions[0], _positions[-1]))
