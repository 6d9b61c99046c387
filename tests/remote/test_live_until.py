"""When a change that got no answer can no longer happen, which is when its caller may be told that it failed."""

import errno
import math

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind
from sandboxmount.remote import Change, Connection, NoAnswer, Op, Outcome, Profile, Remote, User, background
from sandboxmount.remote.errors import BadReply, RequestEnded, StagingLost
from tests.remote.test_connection import TIMEOUT, ControlPlane, failure

CLOCK_ERROR = 2
EXPIRY, NEVER = TIMEOUT + CLOCK_ERROR, -math.inf
SILENCE = object()
UNEXPLAINED, UNAUTHENTICATED = failure(ErrorKind.FAILED), failure(ErrorKind.UNAUTHENTICATED)
STALE = Outcome(errno.ESTALE)


class Scripted:
    """A transport that gives each of `replies` in turn, and the last one for ever."""

    profile = Profile("direct", b"/", User(0, 0), None, 0, 1, 1, deadline_error=CLOCK_ERROR)

    def __init__(self):
        self.replies = []
        self.ids = []

    def translate_ns(self, local_ns):
        return local_ns

    async def apply(self, steps, expires, forget):
        self.ids.append(steps[0].change.id)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        await trio.sleep(math.inf if reply is SILENCE else 0)
        if isinstance(reply, Exception):
            raise reply
        return [reply]


@pytest.fixture
def plane():
    return ControlPlane()


@pytest.fixture
def transport():
    return Scripted()


@pytest.fixture
async def remote(plane, transport):
    connection = Connection(plane, timeout=TIMEOUT, idle=0, start=False)
    async with background() as nursery:
        nursery.start_soon(connection.run)
        yield Remote(transport, connection, None)


def rename():
    return Change(Op.RENAME, b"/a", destination=b"/b", conflict_name=b"copy")


async def no_answer(remote, change):
    with pytest.raises(NoAnswer) as caught:
        await remote.apply([(change, None)])
    return caught.value


@pytest.mark.parametrize(
    ("replies", "live_until"),
    [
        pytest.param([SILENCE], EXPIRY, id="silence"),
        pytest.param([UNEXPLAINED], EXPIRY, id="unexplained"),
        pytest.param([BadReply()], EXPIRY, id="garbled"),
        pytest.param([failure(ErrorKind.UNREACHABLE)], EXPIRY, id="cut"),
        pytest.param([KeyError()], EXPIRY, id="a fault of ours", marks=pytest.mark.logs_errors),
        pytest.param([UNEXPLAINED, UNAUTHENTICATED], EXPIRY, id="unanswered, then refused"),
        pytest.param([UNEXPLAINED, StagingLost()], EXPIRY, id="unanswered, then parts lost"),
        pytest.param([STALE, UNEXPLAINED, UNAUTHENTICATED], EXPIRY, id="conflict rename unanswered"),
        pytest.param([UNEXPLAINED, STALE, UNAUTHENTICATED], NEVER, id="conflict rename refused"),
        pytest.param([UNAUTHENTICATED], NEVER, id="unauthenticated"),
        pytest.param([failure(ErrorKind.RATE_LIMITED, 5)], NEVER, id="rate limited"),
        pytest.param([StagingLost()], NEVER, id="parts lost"),
        pytest.param([RequestEnded()], NEVER, id="process exited"),
    ],
)
async def test_only_an_unanswered_attempt_is_live(autojump_clock, remote, transport, replies, live_until):
    transport.replies = list(replies)
    assert (await no_answer(remote, rename())).live_until == live_until


@pytest.mark.parametrize("status", [kit.State.STOPPED, kit.State.GONE])
async def test_nothing_is_live_in_a_sandbox_that_is_not_running(autojump_clock, remote, transport, plane, status):
    transport.replies, plane.status = [failure(ErrorKind.UNREACHABLE)], status
    assert (await no_answer(remote, rename())).live_until == NEVER
    assert trio.current_time() < 1


async def test_an_earlier_calls_attempt_counts_for_its_own_change_only(autojump_clock, remote, transport):
    transport.replies, change = [UNEXPLAINED, UNAUTHENTICATED], rename()
    await no_answer(remote, change)
    assert (await no_answer(remote, change)).live_until == EXPIRY
    assert (await no_answer(remote, rename())).live_until == NEVER
    assert len(transport.ids) == 2


async def test_a_local_error_waits_for_an_earlier_attempt_to_expire(autojump_clock, remote, transport):
    local_error = Outcome(errno.EIO, reached_sandbox=False)
    transport.replies = [local_error, UNEXPLAINED, local_error]
    for returns_at in (0, EXPIRY):
        assert await remote.apply([(rename(), None)]) == [local_error]
        assert trio.current_time() == returns_at


async def test_unexplained_errors_are_retried_under_one_id_while_the_caller_must_wait_anyway(
    autojump_clock, remote, transport
):
    transport.replies, change = [*[UNEXPLAINED] * 8, Outcome()], rename()
    assert await remote.apply([(change, None)]) == [Outcome()]
    assert transport.ids == [change.id] * 9

    transport.replies = [UNEXPLAINED]
    error = await no_answer(remote, rename())
    assert error.errno == errno.EIO
    assert 0 < error.live_until - trio.current_time() < CLOCK_ERROR + 5


async def test_a_request_that_is_known_to_have_ended_is_tried_three_times(autojump_clock, remote, transport):
    transport.replies = [RequestEnded()]
    assert (await no_answer(remote, rename())).errno == errno.EIO
    assert len(transport.ids) == 3
