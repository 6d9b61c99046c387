"""The base class of a wrapper."""

from collections.abc import Callable
from typing import Any

from sandboxmount.vfs.api import Filesystem

REQUESTS = [name for name in vars(Filesystem) if not name.startswith("_")]


class Forwarding(Filesystem):
    """Passes every request to another filesystem. A subclass overrides those that it has a use for."""

    def __init__(self, inner: Filesystem) -> None:
        self._inner = inner
        # A method that is not overridden goes straight to the inner one, which saves a call on every request.
        for name in REQUESTS:
            if getattr(type(self), name) is getattr(Forwarding, name):
                setattr(self, name, getattr(inner, name))


def _forwarded(name: str) -> Callable[..., Any]:
    """What an override reaches through `super`."""
    return lambda self, *arguments, **keywords: getattr(self._inner, name)(*arguments, **keywords)


for _name in REQUESTS:
    setattr(Forwarding, _name, _forwarded(_name))
