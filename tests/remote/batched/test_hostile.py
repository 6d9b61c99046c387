"""The sandbox's python3 greets us properly and then says whatever it likes."""

import contextlib
import errno
import logging

import pytest
import trio

from sandboxmount.remote import Change, NoAnswer, Op, Stat, background, batched
from sandboxmount.remote.batched.script import frames, protocol
from sandboxmount.remote.errors import BadReply
from sandboxmount.remote.patience import Patience
from sandboxmount.remote.pool import Pool
from sandboxmount.remote.transport import Step
from tests.harness.errnos import raises_errno
from tests.remote.batched.forgery import DIRECTORY, described, early, fields, last, listing

pytestmark = pytest.mark.remotes("python-local")

GREETING = {"serial": 0, "clock": 1.0, "root": "/r", "user": [0, 0], "staging": "/nonexistent/sandboxmount-0/me"}
GREETING["root_stat"] = described(mode=DIRECTORY)
FILE = Stat(0o100644, 3, 0)
ESCAPES = "\x1b]0;title\x07\x9b2J\r\n"
NEXT_REQUEST = "dd bs=65536 count=1 of=/dev/null 2>/dev/null"


@pytest.fixture
def forge(python3, tmp_path):
    """The second request gets `reply`, then `endless` over and over, and then the shell command `then`."""

    def install(reply=b"", endless=b"", then=""):
        for name, data in (("greeting", frames.encode(GREETING)), ("reply", reply), ("endless", endless * 50)):
            (tmp_path / name).write_bytes(data)
        loop = "while cat endless; do :; done" if endless else ""
        python3(f"cd {tmp_path}\n{NEXT_REQUEST}\ncat greeting\n{NEXT_REQUEST}\ncat reply\n{loop}\n{then}")

    return install


@pytest.fixture
def forged(place, forge):
    @contextlib.asynccontextmanager
    async def connect(*reply, **options):
        forge(*reply, **options)
        async with background() as nursery:
            with trio.fail_after(20):
                yield await batched.connect(Pool(place.sandbox), b"/r", "me", Patience(30), nursery)

    return connect


def ignore(*_):
    pass


CALLS = {
    "stat": lambda transport: transport.stat(b"/r"),
    "read": lambda transport: transport.read(b"/r/f", 0, 3, FILE),
    "scan": lambda transport: transport.scan([b"/r"], 3, True, ignore),
    "pack": lambda transport: transport.pack([(b"/r/f", FILE)], ignore),
    "count": lambda transport: transport.count_directories(b"/r", 10),
    "apply": lambda transport: transport.apply([Step(Change(Op.MKDIR, b"/r/d"))], 0, []),
}
STAT = last({"stat": described()})
PARENT = early(*listing([(b"d", fields(DIRECTORY)), (b"f", fields())]))
PACKED = [0, described(size=3), True]
DONE = {"stat": None, "based": True}

REFUSED = {
    "cut short": ("stat", STAT[:-1], "cut short"),
    "only the tail": ("stat", STAT[9:], "not a frame"),
    "lost middle": ("stat", STAT[:30] + STAT[31:] + STAT, "damaged"),
    "lost last frame": ("scan", PARENT, "cut short"),
    "another's reply": ("stat", last({"stat": described(), "serial": 0}), "another request"),
    "no time": ("stat", last({"stat": described(), "clock": float("nan")}), "does not end"),
    "absurd size": ("stat", last({"stat": described(size=2**63)}), "malformed"),
    "negative size": ("stat", last({"stat": described(size=-1)}), "implausible"),
    "absurd time": ("stat", last({"stat": described(mtime=10**30)}), "malformed"),
    "NUL in a target": ("stat", last({"stat": [*fields(0o120777), "a\0b"]}), "implausible"),
    "too many bytes": ("read", last({"stat": described(size=9)}, b"123456789"), "other bytes"),
    "too few bytes": ("read", last({"stat": described(size=3)}, b"1"), "other bytes"),
    "absurd count": ("count", last({"count": 11}), "out of range"),
    "listing of the parent": ("scan", PARENT + last(*listing([], 0, "..")), "not asked for"),
    "listing of a file": ("scan", PARENT + last(*listing([], 0, "f")), "not asked for"),
    "listing twice": ("scan", PARENT + last(*listing([])), "twice"),
    "over budget": ("scan", PARENT + last(*listing([(b"x", fields())] * 2, 0, "d")), "more entries"),
    "unfinished listing": ("scan", last(*listing([], complete=False)), "unfinished"),
    "unrequested file": ("pack", last({"files": [[1, described(size=3), True]]}, b"abc"), "out of range"),
    "file twice": ("pack", last({"files": [PACKED, PACKED]}, b"abcabc"), "twice"),
    "swollen file": ("pack", last({"files": [[0, described(size=1 << 20), True]]}, bytes(1 << 20)), "unlike"),
    "pointer elsewhere": ("read", early({"spilled": "../../etc/passwd"}), "outside the staging"),
    "pointer to nothing": ("read", early({"spilled": "reply." + "0" * 20}), "could not be fetched"),
    "no outcome": ("apply", last({"outcomes": []}), "no outcome"),
    "extra outcome": ("apply", last({"outcomes": [DONE, DONE]}), "malformed"),
    "invented conflict": ("apply", last({"outcomes": [DONE | {"conflict": True}]}), "conflict"),
    "errno for a whole batch": ("apply", last({"errno": errno.ENOENT}), "broke off"),
}
ENDLESS = {
    "noise": ("stat", b"y\n", "not a frame"),
    "frames": ("stat", early({}), "more than one frame"),
    "empty packs": ("pack", early({"files": []}), "longer than any answer"),
    "empty outcomes": ("apply", early({"outcomes": []}), "longer than any answer"),
    "compressed padding": ("scan", early({"runs": []}, bytes(protocol.MAX_REPLY_BLOB)), "longer than any answer"),
    "entries": ("scan", early(*listing([(b"x", fields())] * 20_000, complete=False)), "endless directory"),
}


@pytest.mark.parametrize("name", REFUSED)
async def test_a_forged_reply_is_refused(forged, name):
    call, reply, complaint = REFUSED[name]
    async with forged(reply) as transport:
        with pytest.raises(BadReply, match=complaint):
            await CALLS[call](transport)


@pytest.mark.parametrize("name", ENDLESS)
async def test_an_endless_reply_is_cut_off(forged, name):
    call, endless, complaint = ENDLESS[name]
    async with forged(endless=endless) as transport:
        with pytest.raises(BadReply, match=complaint):
            await CALLS[call](transport)


async def test_endless_stderr_is_cut_off(forged):
    async with forged(then="exec yes >&2") as transport:
        with pytest.raises(BadReply, match="stderr"):
            await transport.stat(b"/r")


async def test_impossible_entries_are_skipped(forged):
    entries = [(name, fields()) for name in (b"", b".", b"..", b"a/b", b"/etc", b"x" * 256)]
    entries += [(b"size", fields(size=-1)), (b"blocks", fields(blocks=-1)), (b"type", fields(mode=0o644))]
    entries += [(b"twice", fields(size=1)), (b"twice", fields(size=2)), (b"nul\0/etc", fields())]
    found = {}
    async with forged(last(*listing(entries))) as transport:
        await transport.scan([b"/r"], 0, False, found.__setitem__)
    assert {name: stat.size for name, stat in found[b"/r"].items()} == {b"twice": 1, b"nul": 0}


async def test_a_directory_that_contains_itself_ends(forged):
    itself = [(b"d", fields(DIRECTORY))]
    reply = early(*listing(itself)) + b"".join(early(*listing(itself, above, "d")) for above in range(200))
    found = {}
    async with forged(reply) as transport:
        with pytest.raises(BadReply, match="too far down"):
            await transport.scan([b"/r"], 1000, True, found.__setitem__)
    assert len(found) == 1 + protocol.MAX_DEPTH


@pytest.mark.parametrize(
    ("claimed", "told"), [(errno.ENOTCONN, errno.EIO), (errno.ENOSYS, errno.ENOTSUP), (0, errno.EIO)]
)
async def test_an_errno_that_would_steer_the_kernel_is_replaced(forged, claimed, told):
    async with forged(last({"errno": claimed})) as transport:
        with raises_errno(told):
            await transport.stat(b"/r")


@pytest.mark.parametrize("by", ["refusal", "stderr"])
async def test_the_user_gets_an_errno_and_no_terminal_escapes(place, forge, caplog, by):
    caplog.set_level(logging.DEBUG, "sandboxmount")
    forge(last({"refused": ESCAPES}) if by == "refusal" else STAT[:5], then=f"printf '{ESCAPES}' >&2; exit 1")
    async with place.visit(owner="me") as site:
        with pytest.raises(NoAnswer) as caught:
            await site.stat("")
    assert caught.value.errno == errno.EIO
    assert any("title" in message for message in caplog.messages)
    assert all(message.isprintable() for message in (*caplog.messages, str(caught.value)))
