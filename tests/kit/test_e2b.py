"""What is particular to E2B: a sandbox that any request may wake, and commands that outlive their streams."""

import time
from datetime import UTC, datetime, timedelta

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, State
from tests.kit.support import drain, eventually, fails, read_until, until_exists

pytestmark = pytest.mark.on("e2b")

GET = "GET /sandboxes/{sid}"
# Each `sleep` in the sandbox lasts until the test makes the file "tick".
SLEEP = "#!/bin/sh\nuntil /bin/rm /workspace/tick 2>/dev/null; do /bin/sleep 0.02; done\n"


def life(box):
    report = box.control()
    return report["status"], report["resumes"], report["ends_at"]


async def until_nothing_runs(box):
    await eventually(lambda: not box.control()["processes"])


async def run_after_cut(sandbox, argv, cwd):
    """The SDK may pick an idle connection before it has seen that it was cut, and Kit does not retry."""
    with trio.fail_after(20):
        while True:
            try:
                return await sandbox.run(argv, cwd=cwd)
            except kit.SandboxError as error:
                if error.kind is not ErrorKind.UNREACHABLE:
                    raise


@pytest.mark.parametrize("status", ["running", "stopped"])
async def test_looking_neither_resumes_nor_extends(own_box, status):
    box = own_box(extra=["--auto-resume", "--others=150"])
    box.control(ends_in=200, status=status)
    before = life(box)
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        assert await sandbox.state() is (State.RUNNING if status == "running" else State.STOPPED)
        assert (sandbox.was_running, sandbox.traits.wakes_on_request) == (status == "running", True)
        assert sandbox.native.sandbox_id == box.id
        listed = await client.list()
        assert (len(listed), listed[-1]) == (151, kit.SandboxSummary(box.id, None, await sandbox.state()))
        assert await client.find("standin") == []
    assert (life(box), set(box.requests())) == (before, {GET, "GET /v2/sandboxes"})


async def test_only_starting_a_paused_sandbox_moves_its_end(own_box):
    box = own_box()
    box.control(ends_in=200)
    before = life(box)
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        await sandbox.start()
        await sandbox.filesystem.write_file("/workspace/file", b"kept")
        assert life(box) == before
        await sandbox.stop()
        await sandbox.stop()
        paused = await client.get(box.id)
        assert paused.traits.deletes_at > datetime.now(UTC) + timedelta(days=29)
        await sandbox.start()
        assert sandbox.traits.deletes_at.timestamp() == box.control()["ends_at"] > before[2]
        assert await paused.filesystem.read_file("/workspace/file") == b"kept"


@pytest.mark.parametrize(("action", "state"), [("kill", State.GONE), ("pause", State.STOPPED)])
async def test_its_end_is_its_deletion_unless_it_pauses_then(own_box, action, state):
    box = own_box(extra=[f"--on-timeout={action}"])
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        end = datetime.fromtimestamp(box.control(ends_in=500)["ends_at"], UTC)
        await sandbox.state()
        assert sandbox.traits.deletes_at == (end if action == "kill" else None)
        box.control(ends_in=0)
        with fails(ErrorKind.SANDBOX_NOT_FOUND if action == "kill" else ErrorKind.SANDBOX_STOPPED):
            await sandbox.run(["true"])
        assert await sandbox.state() is state


async def test_noticing_a_pause_does_not_undo_it(own_box):
    box = own_box(extra=["--auto-resume"])
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        async with (
            sandbox.watch(box.root) as watch,
            sandbox.spawn(["cat"]) as plain,
            sandbox.spawn(["cat"], resume_within=60) as relayed,
        ):
            # A request that is on its way during a pause does undo it, so the last one must have arrived.
            await relayed.send(b"echo")
            await read_until(relayed, b"echo")
            box.control(status="stopped", reset=True)
            for receive in (plain.receive, watch.__anext__):
                with fails(ErrorKind.UNREACHABLE):
                    await receive()
            for call in (relayed.wait, lambda: plain.send(b"x"), plain.close_stdin, lambda: sandbox.run(["true"])):
                with fails(ErrorKind.SANDBOX_STOPPED):
                    await call()
    assert (life(box)[:2], set(box.requests())) == (("stopped", 0), {GET})


async def test_a_heartbeat_does_not_undo_a_pause_that_broke_no_stream(own_box):
    box = own_box(extra=["--auto-resume"])
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        async with sandbox.spawn(["sh", "-c", "echo ready; cat"], resume_within=60) as process:
            await read_until(process, b"ready")
            box.control(mute_streams=True, status="stopped")
            with fails(ErrorKind.SANDBOX_STOPPED):
                await process.wait()
    assert life(box)[:2] == ("stopped", 0)


async def test_the_sdks_own_calls_do_what_we_avoid(own_box):
    """Otherwise the tests above would prove nothing."""
    box = own_box(extra=["--auto-resume"])
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        box.control(ends_in=100)
        await sandbox.call_native(lambda native: native.connect())
        assert box.control()["ends_at"] > time.time() + 200
        command = await sandbox.call_native(lambda native: native.commands.run("sleep 100", background=True))
        box.stop()
        with fails(ErrorKind.FAILED):
            await sandbox.call_native(lambda _: command.wait())
    assert (life(box)[:2], box.requests()["GET /health"]) == (("running", 1), 1)


async def test_a_command_costs_one_request_and_a_write_three(box, sandbox, scratch):
    box.requests(reset=True)
    await sandbox.run(["true"])
    assert box.requests(reset=True) == {"Start": 1}
    await sandbox.filesystem.write_file(f"{scratch}/file", b"x")
    assert box.requests() == {"Start": 1, "SendInput": 1, "CloseStdin": 1}


async def test_closing_the_input_while_it_is_being_closed_costs_no_request(box, sandbox):
    async with sandbox.spawn(["cat"]) as process, trio.open_nursery() as nursery:
        box.control(stall={"route": "CloseStdin", "seconds": 0.5}, reset=True)
        nursery.start_soon(process.close_stdin)
        nursery.start_soon(process.close_stdin)
    assert box.requests() == {"CloseStdin": 1}


async def test_failures_are_classified_and_not_retried(box, sandbox):
    for call, route, fault, kind in (
        (sandbox.state, GET, {"status": 404, "text": "<html>Log in</html>"}, ErrorKind.UNREACHABLE),
        (sandbox.state, GET, {"status": 503}, ErrorKind.UNREACHABLE),
        (sandbox.state, GET, {"status": 0}, ErrorKind.UNREACHABLE),
        (sandbox.state, GET, {"status": 200, "text": "{}"}, ErrorKind.FAILED),
        (lambda: sandbox.run(["true"]), "Start", {"status": 429}, ErrorKind.RATE_LIMITED),
        # The sandbox itself could send any of these.
        *((lambda: sandbox.run(["true"]), "Start", {"status": n}, ErrorKind.UNREACHABLE) for n in (401, 404, 409, 502)),
    ):
        box.control(fail={"route": route, **fault}, reset=True)
        with fails(kind):
            await call()
        assert box.requests()[route] == 1
    box.control(fail={"route": GET, "status": 429, "text": "slow down", "headers": {"Retry-After": "7"}})
    with fails(ErrorKind.RATE_LIMITED, retry_after=7):
        await sandbox.state()


async def test_a_forged_stream_is_an_error(box, sandbox):
    def message(text):
        return f"\0\0\0\0{chr(len(text))}{text}"

    for text in ("", message("{}"), message("[7"), message('{"event": {"start": {"pid": 1}}}'), "\0\x7f\0\0\0"):
        box.control(forge={"route": "Start", "text": text})
        with pytest.raises(kit.SandboxError) as caught:
            await sandbox.run(["true"])
        assert caught.value.kind in (ErrorKind.FAILED, ErrorKind.UNREACHABLE, ErrorKind.RATE_LIMITED)


async def test_an_id_cannot_name_another_route(box, client):
    box.requests(reset=True)
    for sandbox_id in ("../v2/sandboxes", f"{box.id}/connect", f"{box.id}?x"):
        with fails(ErrorKind.SANDBOX_NOT_FOUND, field="id"):
            await client.get(sandbox_id)
    assert not box.requests()


async def test_an_envd_that_cannot_end_input_is_refused(own_box):
    box = own_box(extra=["--envd-version=0.5.1"])
    async with kit.Client("e2b") as client:
        with fails(ErrorKind.UNSUPPORTED):
            await (await client.get(box.id)).run(["true"])


@pytest.mark.parametrize("route", ["Start", "SendInput", "CloseStdin"])
async def test_cancelling_is_not_taken_for_an_outage(box, route):
    async def outlive(call):
        with fails(ErrorKind.FAILED, message="used after it was closed"):
            await call()

    async with trio.open_nursery() as nursery, kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        async with sandbox.spawn(["timeout", "5", "cat"]) as process:
            box.control(stall={"route": route, "seconds": 30}, reset=True)
            calls = {"Start": lambda: sandbox.run(["true"]), "CloseStdin": process.close_stdin}
            nursery.start_soon(outlive, calls.get(route, lambda: process.send(b"x")))
            await eventually(lambda: box.requests()[route])


async def test_kill_reaches_the_programs_children_and_no_other(own_box):
    box = own_box()
    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        async with (
            sandbox.spawn(["cat"]) as other,
            sandbox.spawn(["sh", "-c", "sleep 100 & echo ready; wait"]) as doomed,
        ):
            await read_until(doomed, b"ready")
            await doomed.kill()
            assert await doomed.wait() == 137
            await other.close_stdin()
            assert await other.wait() == 0
    await until_nothing_runs(box)


async def test_a_program_that_is_left_never_sees_its_input_end(box, sandbox, scratch):
    script = "echo $$; cat >part; touch whole"
    async with sandbox.spawn(["sh", "-c", script], cwd=scratch) as process:
        pid = int(await read_until(process, b"\n"))
        await process.send(b"half")
        await until_exists(sandbox, f"{scratch}/part")
        box.link.reset()
        with fails(ErrorKind.UNREACHABLE):
            await drain(process)
    assert (await run_after_cut(sandbox, ["sh", "-c", f"ls; kill {pid}"], scratch)).stdout == b"part\n"


@pytest.mark.parametrize("ending", ["done", "closed", "reset"])
async def test_a_write_leaves_nothing_running(own_box, ending):
    box = own_box()

    async def write(files):
        with fails(ErrorKind.UNREACHABLE if ending == "reset" else ErrorKind.FAILED):
            await files.write_file("/workspace/file", b"data")

    async with trio.open_nursery() as nursery, kit.Client("e2b") as client:
        files = (await client.get(box.id)).filesystem
        if ending == "done":
            for number in range(10):
                await files.write_file(f"/workspace/{number}", b"")
        else:
            box.control(stall={"route": "SendInput", "seconds": 100})
            nursery.start_soon(write, files)
            await eventually(lambda: box.requests()["SendInput"] and "cat" in box.control()["processes"])
        if ending == "reset":
            box.link.reset()
            await until_nothing_runs(box)
    await until_nothing_runs(box)


async def test_a_command_whose_start_was_cancelled_is_killed(own_box):
    box = own_box()

    async def spawn():
        async with sandbox.spawn(["cat"]):
            pytest.fail("it should have been cancelled")

    async with kit.Client("e2b") as client:
        sandbox = await client.get(box.id)
        box.link.hold()
        with trio.move_on_after(0.2):
            await spawn()
        box.link.release()
        await eventually(lambda: box.requests()["Start"] == 2)
        await until_nothing_runs(box)


@pytest.mark.parametrize("system", ["python", "busybox"])
async def test_a_write_that_we_cannot_end_ends_by_itself_and_is_no_success(own_box, tmp_path, system):
    box = own_box(image=system, extra=["--path=/workspace/bin:/usr/bin:/bin"])
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sleep").write_text(SLEEP)
    (tmp_path / "bin/sleep").chmod(0o755)
    if system == "busybox":  # Its shell prefers its own applets to the PATH, but dash runs with its tools.
        (tmp_path / "bin/sh").symlink_to("/.standin/usr/bin/dash")

    async def write():
        with fails(ErrorKind.UNREACHABLE):
            await files.write_file("/workspace/file", b"data")

    async def tick():
        (tmp_path / "tick").touch()
        await eventually(lambda: not (tmp_path / "tick").exists())

    async with kit.Client("e2b") as client, trio.open_nursery() as nursery:
        files = (await client.get(box.id)).filesystem
        box.control(stall={"route": "CloseStdin", "seconds": 100})
        nursery.start_soon(write)
        await eventually(lambda: box.requests()["CloseStdin"] and (tmp_path / "file").exists())
        await eventually(lambda: (tmp_path / "file").read_bytes() == b"data")
        box.link.hold()
        await tick()
        await tick()
        await until_nothing_runs(box)
        box.link.release()
