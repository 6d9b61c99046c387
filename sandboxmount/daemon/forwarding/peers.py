"""Asks the kernel which user made a TCP connection on loopback. See sock_diag(7)."""

import socket
import struct

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 0xFFFFFFFF
_NO_COOKIE = b"\xff" * 8
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BB2xI4s16s16sI8s")  # inet_diag_req_v2
_REPLY = struct.Struct("=4x4s56xII")  # The ports, owner and inode of an inet_diag_msg.


def owner_of(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """None if the client has closed its socket. An IPv6 socket that connected to an IPv4 address is found too."""
    ports = struct.pack("!HH", client[1], server[1])
    family = socket.AF_INET6 if ":" in server[0] else socket.AF_INET
    addresses = socket.inet_pton(family, client[0]), socket.inet_pton(family, server[0])
    loopback = socket.if_nametoindex("lo")  # Or a client that is bound to the interface would not be found.
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ports, *addresses, loopback, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        reply, (sender, _) = kernel.recvfrom(4096)
    if sender or _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    found_ports, owner, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # With no such connection the kernel may describe a listener on the client's port. It shows a closed socket as
    # root's, with no inode.
    return owner if found_ports == ports and inode else None
