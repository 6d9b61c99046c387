"""Listens on both of this machine's loopbacks, since a program that is given "localhost" may choose either."""

import contextlib
import errno
import socket
from collections.abc import Iterable, Iterator

from sandboxmount.common.errors import ExitCode, Failure

MOST_CONNECTIONS = 256
Ports = dict[socket.socket, int]  # Each socket that listens here, with its port in the sandbox.

_NO_IPV6 = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_REASONS = {errno.EADDRINUSE: "is taken", errno.EACCES: "is only for root"}


@contextlib.contextmanager
def listening(pairs: Iterable[tuple[int, int]]) -> Iterator[Ports]:
    """Each pair is a local port, where 0 means any, and a port in the sandbox."""
    with contextlib.ExitStack() as stack:
        yield {stack.enter_context(each): remote for local, remote in pairs for each in _listen(local, remote)}


def pairs_of(ports: Ports) -> list[tuple[int, int]]:
    return list(dict.fromkeys((each.getsockname()[1], remote) for each, remote in ports.items()))


def _listen(local: int, remote: int) -> list[socket.socket]:
    try:
        first = socket.create_server(("127.0.0.1", local), backlog=MOST_CONNECTIONS)
        try:
            address = "::1", first.getsockname()[1]
            return [first, socket.create_server(address, family=socket.AF_INET6, backlog=MOST_CONNECTIONS)]
        except OSError as error:
            if error.errno in _NO_IPV6:
                return [first]
            with first:  # It stays open meanwhile, so that the kernel picks another.
                if not local and error.errno == errno.EADDRINUSE:
                    return _listen(local, remote)
            raise
    except OSError as error:
        if error.errno not in _REASONS:
            raise
        other = local + 8000 if local < 1024 else local + 1 if local < 65_535 else local - 1
        message = f"port {local} {_REASONS[error.errno]} on this machine: choose another, as in {other}:{remote}"
        raise Failure(message, ExitCode.USAGE) from error
