"""`run` and `spawn`."""

import contextlib
import errno
import os

import pytest
import trio
import trio.testing

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, Output, RunResult
from tests.kit.support import drain, eventually, fails, until_exists


async def test_run_is_byte_exact(sandbox, scratch):
    content = os.urandom(1 << 20)
    await sandbox.filesystem.write_file(f"{scratch}/file", content)
    result = await sandbox.run(["sh", "-c", r"cat file; printf '\377\000' >&2; exit 3"], cwd=scratch)
    assert result == RunResult(3, content, b"\xff\0")


async def test_run_uses_no_shell_and_gives_no_input(sandbox):
    assert (await sandbox.run(["printf", "%s|", "$HOME", "a b", "", "*\n"])).stdout == b"$HOME|a b||*\n|"
    assert await sandbox.run(["cat"]) == RunResult(0, b"", b"")


async def test_a_program_may_print_the_command_lines_that_started_it(sandbox):
    result = await sandbox.run(["sh", "-c", "cat /proc/[0-9]*/cmdline; echo the end"])
    assert result.stdout.endswith(b"the end\n")


async def test_exit_codes_follow_the_shell(sandbox):
    assert (await sandbox.run(["sh", "-c", "kill -TERM $$"])).exit_code == 143
    missing = await sandbox.run(["no-such-program"])
    assert (missing.exit_code, missing.stdout) == (127, b"")
    async with sandbox.spawn(["no-such-program"]) as process:
        assert (await drain(process)).exit_code == 127


async def test_max_output_counts_both_streams(sandbox):
    argv = ["sh", "-c", "printf abc; printf de >&2"]
    assert await sandbox.run(argv, max_output=5) == RunResult(0, b"abc", b"de")
    with fails(ErrorKind.TOO_LARGE, field="max_output"):
        await sandbox.run(argv, max_output=4)


async def test_run_waits_for_two_round_trips(provider, box, sandbox):
    await sandbox.run(["true"])
    box.requests(reset=True)
    if provider == "daytona":
        await sandbox.run(["true"])
        assert box.requests() == {"POST /processes": 1, "GET /processes/{pid}/logs": 1}
        return
    # With one output stream unanswered, the rest still go out: none waits for another.
    box.control(stall={"route": "TaskExecStdioRead", "seconds": 30})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sandbox.run, ["cat"])
        expected = {"TaskExecStart": 1, "TaskExecStdioRead": 2, "TaskExecWait": 1, "TaskExecStdinWrite": 1}
        await eventually(lambda: box.requests() == expected)
        nursery.cancel_scope.cancel()


async def test_spawn_sends_and_receives_at_once(sandbox):
    content = os.urandom(3 << 20)

    async def feed():
        await process.send(content)
        await process.close_stdin()

    async with sandbox.spawn(["cat"]) as process, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        assert await drain(process) == RunResult(0, content, b"")
        assert await process.receive() is None


@pytest.mark.on("podman", "ssh", "local", "e2b")
async def test_input_that_is_left_unread_costs_no_output(sandbox):
    async def feed(process):
        with contextlib.suppress(kit.SandboxError):
            await process.send(bytes(500_000))

    async def ignore_input():
        async with sandbox.spawn(["sh", "-c", "echo said; exit 3"]) as process, trio.open_nursery() as nursery:
            nursery.start_soon(feed, process)
            assert await drain(process) == RunResult(3, b"said\n", b"")

    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(ignore_input)


async def test_concurrent_sends_keep_their_order(sandbox):
    order = []

    async def send(line):
        order.append(line)
        await process.send(line)

    async with sandbox.spawn(["cat"]) as process:
        async with trio.open_nursery() as nursery:
            for number in range(200):
                nursery.start_soon(send, b"%d\n" % number)
        await process.close_stdin()
        assert (await drain(process)).stdout == b"".join(order)


async def test_a_cancelled_receive_loses_nothing(sandbox):
    async with sandbox.spawn(["sh", "-c", "read line; echo $line"]) as process:
        with trio.move_on_after(0.01):
            await process.receive()
        await process.send(b"hello\n")
        assert await process.wait() == 0
        with trio.CancelScope() as scope:
            scope.cancel()
            await process.receive()
        assert await process.receive() == Output("stdout", b"hello\n")


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_cancelled_send_goes_whole_or_not_at_all(box, sandbox):
    async with sandbox.spawn(["cat"]) as process:
        box.link.hold()
        async with trio.open_nursery() as nursery:
            for data in (b"in flight,", b"queued,"):
                nursery.start_soon(process.send, data)
                await trio.testing.wait_all_tasks_blocked()
            nursery.cancel_scope.cancel()
        box.link.release()
        await process.send(b"later")
        await process.close_stdin()
        assert (await drain(process)).stdout == b"in flight,later"


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_message_costs_one_request_and_leaving_none(provider, box, sandbox):
    route = {"daytona": "POST /processes/{pid}/stdin", "modal": "TaskExecStdinWrite", "e2b": "SendInput"}[provider]
    async with sandbox.spawn(["cat"]) as process:
        for _ in range(3):
            box.requests(reset=True)
            await process.send(b"x")
            assert await process.receive() == Output("stdout", b"x")
        assert box.requests(reset=True) == {route: 1}
    await sandbox.state()
    assert box.requests().total() == 1
    with fails(ErrorKind.FAILED, operation="send"):
        await process.send(b"x")


@pytest.mark.on("daytona")
async def test_no_input_follows_a_send_of_unknown_outcome(box, sandbox):
    async with sandbox.spawn(["cat"]) as process:
        box.control(fail={"route": "POST /processes/{pid}/stdin", "status": 0})
        for data in (b"cut", b"after the gap"):
            with fails(ErrorKind.UNREACHABLE):
                await process.send(data)
        await process.close_stdin()
        assert (await drain(process)).stdout == b""


async def test_input_after_the_end_is_a_broken_pipe(sandbox):
    async with sandbox.spawn(["true"]) as process:
        await process.wait()
        with fails(ErrorKind.FAILED, errno=errno.EPIPE):
            await process.send(b"late")
        await process.close_stdin()


@pytest.mark.on("daytona", "local", "ssh", "podman", "daytona0", "e2b")
async def test_kill_ends_the_program(sandbox):
    async with sandbox.spawn(["sleep", "60"]) as process:
        await process.kill()
        assert await process.wait() == 137
        await process.kill()


@pytest.mark.on("modal")
async def test_modal_cannot_kill(sandbox):
    async with sandbox.spawn(["true"]) as process:
        with fails(ErrorKind.UNSUPPORTED, operation="kill"):
            await process.kill()


@pytest.mark.on("modal", "local", "ssh", "e2b")
async def test_a_slow_reader_gets_everything(provider, sandbox):
    size = 12 << 20
    async with sandbox.spawn(["head", "-c", str(size), "/dev/zero"]) as process:
        with trio.move_on_after(0.5) as held_back:
            await process.wait()
        assert held_back.cancelled_caught
        assert await drain(process) == RunResult(0, bytes(size), b"")


@pytest.mark.on("daytona")
async def test_output_that_daytona_dropped_is_an_error(sandbox, scratch):
    # Socket buffers alone can take up 36 MiB of it.
    script = f"head -c {16 * sandbox.traits.output_limit} /dev/zero; touch done"
    async with sandbox.spawn(["sh", "-c", script], cwd=scratch) as process:
        await until_exists(sandbox, f"{scratch}/done")
        with fails(ErrorKind.TOO_LARGE, operation="receive"):
            await drain(process)


@pytest.mark.on("daytona")
async def test_a_large_log_of_ours_is_not_left_to_evict_the_users(box, sandbox):
    box.requests(reset=True)
    async with kit.Client("daytona") as closed_at_once:
        await (await closed_at_once.get(sandbox.id)).run(["head", "-c", "300K", "/dev/zero"])
    await eventually(lambda: box.requests()["DELETE /processes/{pid}"] == 1)
