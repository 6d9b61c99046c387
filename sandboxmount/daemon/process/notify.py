"""Tells systemd how a `Type=notify` service is doing."""

import functools
import logging
import os
import socket

from sandboxmount.common.text import printable

log = logging.getLogger(__name__)


@functools.cache
def _take_address() -> str:
    """The variable is removed so that no child process can report in our name."""
    return os.environ.pop("NOTIFY_SOCKET", "")


class Notifier:
    def __init__(self) -> None:
        self._address = _take_address()

    @property
    def has_listener(self) -> bool:
        return bool(self._address)

    def send(self, **fields: object) -> None:
        if not self._address:
            return
        message = "".join(f"{name}={printable(str(value))}\n" for name, value in fields.items())
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(1)
                sender.sendto(message.encode(), address)
        except OSError as error:
            log.debug("cannot notify systemd: %s", error)
