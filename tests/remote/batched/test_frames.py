"""Damage is always noticed, and no input makes a parser fail in any way but its own."""

import contextlib
import errno
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxmount.remote import Change, Op, paths
from sandboxmount.remote.batched import replies
from sandboxmount.remote.batched.listings import Scan
from sandboxmount.remote.batched.script import frames, protocol
from sandboxmount.remote.errors import BadReply
from sandboxmount.remote.transport import Step
from tests.remote.batched.forgery import DIRECTORY, described, fields, listing, raw

quickly = settings(derandomize=True, max_examples=150, deadline=None, database=None)

scalars = st.sampled_from(
    [None, True, False, -1, 0, 1, 2, 2**32, 2**63, -(2**70), 0.5, float("nan"), "", "..", "/a/../b", "\0", "€", "error"]
)
junk = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"error": inner}))


def decode(*pieces):
    decoder = frames.Decoder(protocol.MAX_REPLY_HEAD, protocol.MAX_REPLY_BLOB)
    taken = []
    for piece in pieces:
        decoder.feed(piece)
        taken += iter(decoder.take, None)
    return taken


@quickly
@given(st.lists(st.builds(bytes.__mul__, st.binary(max_size=8), st.integers(0, 200)), max_size=4), st.integers(1, 99))
def test_frames_survive_any_cutting(blobs, size):
    sent = [({"number": number}, blob) for number, blob in enumerate(blobs)]
    stream = b"".join(frames.encode(*frame) for frame in sent)
    assert decode(*(stream[start : start + size] for start in range(0, len(stream), size))) == sent


@pytest.mark.parametrize("blob", [b"plain", b"compressed" * 100])
def test_no_flipped_bit_or_lost_end_yields_a_frame(blob):
    frame = frames.encode({"a": 1}, blob)
    flipped = [(int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame)) for bit in range(8 * len(frame))]
    cut = [piece for size in range(1, len(frame)) for piece in (frame[:size], frame[size:])]
    for damaged in flipped + cut:
        with contextlib.suppress(frames.FrameError):
            assert decode(damaged) == []


@pytest.mark.parametrize(
    "text", [b"[]", b"\xff", b"[" * 100_000, b'{"a":' + b"9" * 100_000 + b"}"], ids=["list", "bytes", "deep", "huge"]
)
def test_a_head_must_be_a_modest_object(text):
    with pytest.raises(frames.FrameError):
        decode(raw(len(text), 0, text))


@pytest.mark.parametrize("sizes", [(protocol.MAX_REPLY_HEAD + 1, 0), (2, protocol.MAX_REPLY_BLOB + 1)])
def test_an_oversize_frame_is_refused_on_its_header(sizes):
    with pytest.raises(frames.FrameError, match="oversize"):
        decode(raw(*sizes, b"{}")[: frames.HEADER_SIZE])


def test_a_compressed_bomb_is_not_unpacked():
    bomb = raw(2, 1 << 20, zlib.compress(b"{}" + bytes(32 << 20), 1))
    tracemalloc.start()
    try:
        with pytest.raises(frames.FrameError, match="another size"):
            decode(bomb)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@quickly
@given(st.integers(0, 40), st.integers(0, 40), st.binary(max_size=40), st.booleans())
def test_any_body_is_a_frame_or_a_frame_error(head_size, blob_size, body, compress):
    body = b"{}".ljust(head_size) + body
    with contextlib.suppress(frames.FrameError):
        [(head, blob)] = decode(raw(head_size, blob_size, zlib.compress(body) if compress else body))
        assert (head, len(blob)) == ({}, blob_size)


def places(value, path=()):
    """The way to every value within `value`."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in items:
        yield (*path, key)
        yield from places(inner, (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


def check_greeting(head, blob):
    root, user, _ = replies.greeting(head, "me")
    assert root.startswith(b"/") and b".." not in root and type(user.uid) is int


def check_chunk(head, blob):
    stat, data, _ = replies.chunk(head, blob, b"/f", 0, 10)
    assert stat.is_plausible and len(data) == min(stat.size, 10)


def check_usage(head, blob):
    assert all(type(count) is int and 0 <= count < 2**63 for count in replies.usage(head))


def check_pack(head, blob):
    for path, (stat, data, _) in replies.Pack([(b"/f", 10), (b"/g", 10)]).parse(head, blob):
        assert path in (b"/f", b"/g") and stat.is_plausible and len(data) == stat.size <= 10


def check_outcomes(head, blob):
    outcomes = replies.Outcomes([Step(Change(Op.MKDIR, b"/r/a")), Step(Change(Op.MKDIR, b"/r/b"))])
    outcomes.add(head, blob)
    for outcome in outcomes.gathered:
        assert outcome.error == 0 or outcome.error in errno.errorcode
        assert outcome.stat is None or outcome.stat.is_plausible
        assert all(path == b"/r" and stat.is_directory for path, stat in outcome.directories)


def check_scan(head, blob):
    for path, entries in Scan([b"/r"], 10, True).parse(head, blob):
        assert paths.within(path, b"/r") and all(map(paths.is_name, path[1:].split(b"/")))
        assert all(paths.is_name(name) and stat.is_plausible for name, stat in entries.items())


OUTCOME = {"stat": described(), "based": True, "conflict": False, "parents": [described(mode=DIRECTORY), None]}
SOUND = {
    check_greeting: ({"root": "/r", "user": [1, 2, 3], "staging": "/tmp/sandboxmount-1/me"}, b""),
    check_chunk: ({"stat": described(size=3)}, b"abc"),
    check_usage: ({"usage": [512, 5, 4, 3, 2, 1]}, b""),
    check_pack: ({"files": [[0, described(size=1), True], [1, described(size=2), None]]}, b"abc"),
    check_outcomes: ({"outcomes": [OUTCOME, {"error": errno.ENOENT}]}, b""),
    check_scan: (
        {"runs": [[None, 0, 1, True], [0, "d", 1, True]]},
        listing([(b"d", fields(DIRECTORY)), (b"f", fields())])[1],
    ),
}


@pytest.mark.parametrize("check", SOUND)
def test_a_mutated_reply_is_sound_or_a_bad_reply(check):
    head, blob = SOUND[check]
    check(head, blob)

    @quickly
    @given(st.sampled_from(list(places(head))), junk)
    def mutate_head(path, new):
        with contextlib.suppress(BadReply):
            check(replaced(head, path, new), blob)

    @quickly
    @given(st.integers(0, len(blob)), st.integers(0, 2), st.binary(max_size=2))
    def mutate_blob(start, length, new):
        with contextlib.suppress(BadReply):
            check(head, blob[:start] + new + blob[start + length :])

    mutate_head()
    if blob:
        mutate_blob()
