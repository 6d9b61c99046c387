"""Deadlines, retries and the connection's state: on a virtual clock, and then through the stand-ins."""

import errno
import functools
import itertools

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, SandboxError
from sandboxmount.remote import Connection, ConnectionState, NoAnswer, background, backoff
from sandboxmount.remote.errors import BadReply, file_errno
from tests.harness.errnos import raises_errno

TIMEOUT = 30


class ControlPlane:
    """The three things that a Connection asks of a Kit sandbox. A `status` of None is silence."""

    def __init__(self):
        self.status = kit.State.RUNNING
        self.traits = kit.Traits()
        self.probes = 0

    async def state(self, *, timeout):
        self.probes += 1
        await trio.sleep(0.01 if self.status else timeout)
        if self.status is None:
            raise SandboxError(ErrorKind.TIMEOUT, "silent")
        return self.status

    async def start(self, *, timeout):
        await trio.sleep(1)
        self.status = kit.State.RUNNING


class Attempts:
    """Raises each of `failures` in turn, and then answers."""

    def __init__(self, *failures):
        self.failures = list(failures)
        self.times = []

    async def __call__(self):
        self.times.append(trio.current_time())
        await trio.sleep(0.01)
        if self.failures:
            raise self.failures.pop(0)
        return "answer"


def failure(kind, retry_after=None):
    return SandboxError(kind, "injected", retry_after=retry_after)


@pytest.fixture
def plane():
    return ControlPlane()


@pytest.fixture
async def make_connection(plane):
    async with background() as nursery:

        def make(idle=0, start=False):
            connection = Connection(plane, timeout=TIMEOUT, idle=idle, start=start)
            nursery.start_soon(connection.run)
            return connection

        yield make


async def failed(call, code):
    with pytest.raises(NoAnswer) as caught:
        await call
    assert caught.value.errno == code


def test_backoff_doubles_up_to_its_limit_with_jitter():
    for pause, most in zip(itertools.islice(backoff(1, 5), 5), (1, 2, 4, 5, 5), strict=True):
        assert 0.75 * most <= pause <= most


def test_only_harmless_errnos_reach_the_kernel():
    claims = (errno.ENOSPC, errno.ENOSYS, errno.ENOTCONN, 0, True, "2", [2])
    assert list(map(file_errno, claims)) == [errno.ENOSPC, errno.ENOTSUP, *[errno.EIO] * 5]


async def test_connection_trouble_is_retried_ever_more_slowly(autojump_clock, make_connection):
    attempts = Attempts(*[failure(ErrorKind.UNREACHABLE)] * 6)
    assert await make_connection().call(attempts) == "answer"
    gaps = [later - earlier for earlier, later in itertools.pairwise(attempts.times)]
    assert gaps == sorted(gaps)
    assert gaps[0] < 0.1 < 1 < gaps[-1]


async def test_the_filesystems_answer_is_final_and_nonsense_is_tried_three_times(autojump_clock, make_connection):
    connection = make_connection()
    refused, garbled = Attempts(FileNotFoundError()), Attempts(*[BadReply()] * 9)
    with pytest.raises(FileNotFoundError):
        await connection.call(refused)
    await failed(connection.call(garbled), errno.EIO)
    assert (len(refused.times), len(garbled.times), connection.state) == (1, 3, ConnectionState.UP)


async def test_silence_takes_the_connection_down_until_a_probe_is_answered(autojump_clock, make_connection, plane):
    connection, attempts = make_connection(), Attempts()
    plane.status = None
    await failed(connection.call(trio.sleep_forever), errno.ETIMEDOUT)
    await failed(connection.call(attempts), errno.EHOSTDOWN)
    assert (trio.current_time(), connection.state, attempts.times) == (TIMEOUT, ConnectionState.DOWN, [])
    plane.status = kit.State.RUNNING
    with trio.fail_after(10):
        await connection.wait_up()
    assert await connection.call(attempts) == "answer"


async def test_one_slow_call_among_answered_ones_is_no_outage(autojump_clock, make_connection):
    connection = make_connection()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(connection.call, Attempts())
        await failed(connection.call(trio.sleep_forever), errno.ETIMEDOUT)
    assert connection.state is ConnectionState.UP


async def test_a_transfer_gets_longer_but_only_while_the_sandbox_is_there(autojump_clock, make_connection, plane):
    connection = make_connection()
    await connection.call(functools.partial(trio.sleep, 10 * TIMEOUT), size=100 << 20)
    plane.status, began = None, trio.current_time()
    await failed(connection.call(trio.sleep_forever, size=100 << 20), errno.EHOSTDOWN)
    assert trio.current_time() - began < TIMEOUT + 10


async def test_a_rate_limit_holds_every_call_and_is_no_outage(autojump_clock, make_connection, plane):
    connection, limited, other = make_connection(), Attempts(failure(ErrorKind.RATE_LIMITED, 45)), Attempts()
    plane.status = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(failed, connection.call(limited), errno.ETIMEDOUT)
        await trio.sleep(1)
        await failed(connection.call(other), errno.ETIMEDOUT)
    assert connection.state is ConnectionState.UP
    await connection.call(other)
    assert (len(limited.times), other.times) == (1, [pytest.approx(45, abs=0.1)])


async def test_only_the_control_plane_can_say_that_the_sandbox_is_gone(autojump_clock, make_connection, plane):
    connection = make_connection()
    assert await connection.call(Attempts(failure(ErrorKind.SANDBOX_NOT_FOUND))) == "answer"
    plane.status = kit.State.GONE
    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(failed, connection.call(trio.sleep_forever), errno.EHOSTDOWN)
        await failed(connection.call(Attempts(failure(ErrorKind.SANDBOX_NOT_FOUND))), errno.EHOSTDOWN)
    plane.status, probes = kit.State.RUNNING, plane.probes
    await trio.sleep(100)
    await failed(connection.call(Attempts()), errno.EHOSTDOWN)
    assert (connection.state, plane.probes) == (ConnectionState.GONE, probes)


@pytest.mark.parametrize("start", [False, True])
async def test_a_stopped_sandbox_is_started_only_if_the_user_asked(autojump_clock, make_connection, plane, start):
    connection = make_connection(start=start)
    plane.status = kit.State.STOPPED
    call = connection.call(Attempts(failure(ErrorKind.SANDBOX_STOPPED)))
    await (call if start else failed(call, errno.EHOSTDOWN))
    await trio.sleep(100)
    assert (connection.state, plane.status.value) == (
        (ConnectionState.UP, "running") if start else (ConnectionState.STOPPED, "stopped")
    )


@pytest.mark.parametrize("status", [kit.State.STOPPED, None])
@pytest.mark.parametrize("quiet", [0, 6])
async def test_nothing_is_sent_that_might_wake_a_sandbox(autojump_clock, make_connection, plane, status, quiet):
    plane.traits = kit.Traits(wakes_on_request=True)
    connection, attempts = make_connection(), Attempts()
    if quiet:
        for _ in range(3):
            await connection.call(Attempts())
        assert plane.probes == 1
        await trio.sleep(quiet)
    plane.status = status
    with pytest.raises(NoAnswer):
        await connection.call(attempts)
    assert attempts.times == []


async def test_a_retry_after_a_long_hold_does_not_wake_a_sandbox(autojump_clock, make_connection, plane):
    plane.traits = kit.Traits(wakes_on_request=True)
    connection, attempts = make_connection(), Attempts(failure(ErrorKind.RATE_LIMITED, 20))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(failed, connection.call(attempts), errno.EHOSTDOWN)
        await trio.sleep(1)
        plane.status = kit.State.STOPPED
    assert len(attempts.times) == 1


async def test_an_idle_mount_stops_probing_until_it_is_used(autojump_clock, make_connection, plane):
    connection = make_connection(idle=60)
    plane.status = kit.State.STOPPED
    await failed(connection.call(Attempts(failure(ErrorKind.SANDBOX_STOPPED))), errno.EHOSTDOWN)
    await trio.sleep(70)
    plane.status, probes = kit.State.RUNNING, plane.probes
    await trio.sleep(1000)
    assert (connection.is_asleep, plane.probes) == (True, probes)
    connection.note_use()
    assert await connection.call(Attempts()) == "answer"


@pytest.mark.remotes("python-daytona", "coreutils-daytona")
async def test_a_stand_in_that_stops_and_returns(site):
    connection = site.remote.connection
    site.box.stop()
    with raises_errno(errno.EHOSTDOWN):
        await site.do("mkdir", "refused", mode=0o755)
    assert connection.state is ConnectionState.STOPPED
    site.box.control(status="running")
    with trio.fail_after(10):
        await connection.wait_up()
    assert await site.listing() == {}


@pytest.mark.remotes("python-daytona", options=["--wake-on-request"])
async def test_a_stand_in_that_would_wake_stays_stopped(place):
    async with place.visit() as site:
        site.box.stop()
        site.remote.connection.suspect_stopped()
        with raises_errno(errno.EHOSTDOWN):
            await site.stat("")
    with raises_errno(errno.EHOSTDOWN):
        async with place.visit():
            pass
    assert site.box.control()["status"] == "stopped"


@pytest.mark.parametrize(("kind", "most"), [(ErrorKind.UNAUTHENTICATED, 10), (ErrorKind.RATE_LIMITED, 4)])
async def test_a_control_plane_that_refuses_is_asked_seldom(kind, most, plane, make_connection, autojump_clock):
    async def refuse(*, timeout):
        plane.probes += 1
        raise failure(kind, retry_after=40)

    connection, plane.state = make_connection(), refuse
    await failed(connection.call(Attempts(failure(ErrorKind.UNAUTHENTICATED))), errno.EHOSTDOWN)
    await trio.sleep(120)
    assert 2 <= plane.probes <= most
    assert connection.error().strerror == "injected"
    del plane.state
    await connection.wait_up()
    assert connection.reason is None
