"""The control socket's messages, and its check of the peer."""

import os
import socket

from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxmount.control import protocol


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.binary(max_size=20).map(os.fsdecode), max_size=4), st.integers(1, 9))
def test_messages_survive_any_split(names, step):
    wire = b"".join(protocol.encode({"path": name}) for name in names)
    decoder, received = protocol.Decoder(), []
    for start in range(0, len(wire), step):
        decoder.feed(wire[start : start + step])
        received += [message["path"] for message in iter(decoder.take, None)]
    assert received == names


def test_a_peer_is_known_by_its_user(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert protocol.peer_is_same_user(ours.fileno())
        other = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: other)
        assert not protocol.peer_is_same_user(ours.fileno())
