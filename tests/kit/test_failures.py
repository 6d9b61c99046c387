"""Dead links and failing services: never a hang, and never "not found"."""

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind
from tests.harness.environment import NOWHERE
from tests.kit.support import fails


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_silent_link_times_out_and_recovers(box, sandbox, scratch, tmp_path):
    files = sandbox.filesystem
    box.link.hold()
    for call in (
        lambda timeout: files.stat(scratch, timeout=timeout),
        lambda timeout: files.write_file(f"{scratch}/file", b"x", timeout=timeout),
        lambda timeout: files.copy_to_local(f"{scratch}/file", tmp_path / "file", timeout=timeout),
        lambda timeout: sandbox.run(["true"], timeout=timeout),
        lambda timeout: sandbox.state(timeout=timeout),
    ):
        with fails(ErrorKind.TIMEOUT), trio.fail_after(2):
            await call(0.1)
    box.link.release()
    assert (await files.stat(scratch)).path == scratch
    assert not list(tmp_path.iterdir())


@pytest.mark.on("daytona", "modal", "e2b")
async def test_leaving_and_closing_do_not_wait_on_a_silent_link(provider, own_box):
    box = own_box()
    async with kit.Client(provider) as client:
        sandbox = await client.get(box.id)
        async with sandbox.watch(box.root), sandbox.spawn(["cat"]):
            box.link.hold()
            began = trio.current_time()
    assert trio.current_time() - began < 5


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_refused_connection_is_never_sandbox_not_found(provider, box, sandbox, monkeypatch):
    monkeypatch.setenv("DAYTONA_V2_API_URL", NOWHERE)
    monkeypatch.setenv("MODAL_SERVER_URL", NOWHERE)
    monkeypatch.setenv("E2B_API_URL", NOWHERE)
    # Modal's SDK keeps trying to connect for a minute.
    with fails(ErrorKind.TIMEOUT if provider == "modal" else ErrorKind.UNREACHABLE):
        async with kit.Client(provider, timeout=0.5 if provider == "modal" else 10) as client:
            await client.get(box.id)


@pytest.mark.on("daytona")
async def test_daytonas_failures_are_classified_and_not_retried(box, files, scratch):
    route = "GET /files/info"
    for failure, kind in (
        ({"status": 0}, ErrorKind.UNREACHABLE),
        ({"status": 502}, ErrorKind.UNREACHABLE),
        ({"status": 503}, ErrorKind.UNREACHABLE),
        ({"status": 404, "source": None}, ErrorKind.UNREACHABLE),
        ({"status": 403, "code": "FORBIDDEN"}, ErrorKind.UNAUTHENTICATED),
        ({"status": 403, "code": "FILE_ACCESS_DENIED", "source": "DAYTONA_DAEMON"}, ErrorKind.PERMISSION_DENIED),
        ({"status": 429, "retry_after": 7}, ErrorKind.RATE_LIMITED),
    ):
        box.control(fail={"route": route, **failure}, reset=True)
        with fails(kind, retry_after=failure.get("retry_after")) as caught:
            await files.stat(scratch)
        assert type(caught.value.__cause__).__module__.startswith("daytona")
        assert box.requests() == {route: 1}


@pytest.mark.on("daytona")
async def test_a_404_that_is_not_daytonas_own_does_not_mean_gone(box, sandbox):
    box.control(fail={"route": "GET /sandboxes/{sid}", "status": 404, "source": None})
    with fails(ErrorKind.UNREACHABLE):
        await sandbox.state()


@pytest.mark.on("daytona", "e2b")
async def test_a_cut_stream_is_an_error_not_the_end_of_output(box, sandbox):
    async with sandbox.spawn(["cat"]) as process:
        await process.send(b"x")
        await process.receive()
        box.link.reset()
        for call in (process.receive, process.wait):
            with fails(ErrorKind.UNREACHABLE):
                await call()


@pytest.mark.on("modal")
async def test_modals_failures_are_classified(box, files, scratch):
    for status, kind in (
        ("NOT_FOUND", ErrorKind.UNREACHABLE),
        ("FAILED_PRECONDITION", ErrorKind.UNREACHABLE),
        ("RESOURCE_EXHAUSTED", ErrorKind.RATE_LIMITED),
        ("PERMISSION_DENIED", ErrorKind.UNAUTHENTICATED),
    ):
        box.control(fail={"route": "TaskExecStart", "status": status, "count": 2})
        with fails(kind) as caught:
            await files.stat(scratch)
        assert type(caught.value.__cause__).__module__.startswith("modal")
        with fails(ErrorKind.UNREACHABLE):
            await files.write_file(f"{scratch}/file", b"")


@pytest.mark.on("modal")
async def test_a_refused_lookup_is_not_a_missing_sandbox(box, client):
    box.control(fail={"route": "SandboxGetStatus", "status": "FAILED_PRECONDITION"})
    with fails(ErrorKind.UNREACHABLE):
        await client.get(box.id)


@pytest.mark.on("daytona")
async def test_an_id_with_an_unknown_region_names_no_sandbox(box, client):
    box.control(fail={"route": "*", "status": 400, "code": "UNKNOWN_REGION", "source": "DAYTONA_ROUTER"})
    with fails(ErrorKind.SANDBOX_NOT_FOUND):
        await client.get(box.id)


@pytest.mark.on("daytona")
async def test_a_wait_in_milliseconds_is_passed_on(box, files, scratch):
    box.control(fail={"route": "GET /files/info", "status": 429, "body": {"retryAfterMs": 1500}})
    with fails(ErrorKind.RATE_LIMITED, retry_after=1.5):
        await files.stat(scratch)
