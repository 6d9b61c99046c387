"""`spawn` with `resume_within`."""

import errno
import random
import signal

import pytest
import trio

from sandboxmount.kit import ErrorKind, RunResult
from tests.kit.support import drain, eventually, fails, read_until, until_ended, until_exists

on_images = pytest.mark.on_images
both_ways = on_images("local-python", "daytona-python", "daytona-busybox", "modal-coreutils", "podman-busybox")


def numbers(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


@pytest.mark.needs_python
async def test_streams_and_the_status_are_exact(sandbox, scratch):
    content = random.Random(0).randbytes(1 << 20)

    async def feed():
        await process.send(content)
        await process.close_stdin()

    argv = ["sh", "-c", 'cat; printf %s "$PWD$0" >&2; exit 9', "*;"]
    async with sandbox.spawn(argv, cwd=scratch, resume_within=60) as process, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        assert await drain(process) == RunResult(9, content, f"{scratch}*;".encode())


@both_ways
async def test_failures_to_start_and_signals_give_a_shells_status(sandbox):
    for argv, cwd in ((["no-such-program"], None), (["true"], "/no-such-directory")):
        async with sandbox.spawn(argv, cwd=cwd, resume_within=60) as process:
            result = await drain(process)
        assert (result.exit_code, b"no-such" in result.stderr) == (127, True)
    async with sandbox.spawn(["sh", "-c", "echo ready; exec sleep 100"], resume_within=60) as process:
        await read_until(process, b"ready")
        await process.send_signal(signal.SIGTERM)
        assert await drain(process) == RunResult(143, b"", b"")


@both_ways
async def test_leaving_ends_even_a_program_that_ignores_it(sandbox):
    async with sandbox.spawn(["sh", "-c", "trap '' TERM; echo $$; sleep 100; :"], resume_within=60) as process:
        pid = int(await read_until(process, b"\n"))
    await until_ended(sandbox, pid)


@on_images("modal-coreutils", "ssh-coreutils", "daytona-python")
async def test_leaving_at_once_ends_the_program_too(sandbox):
    name = f"left-{random.randbytes(8).hex()}"
    async with sandbox.spawn(["sh", "-c", "sleep 100; :", name], resume_within=60):
        pass
    await trio.sleep(1)
    with trio.fail_after(30):
        while name.encode() in (await sandbox.run(["sh", "-c", "cat /proc/[0-9]*/cmdline"])).stdout:  # noqa: ASYNC110
            await trio.sleep(0.2)


@on_images("daytona-coreutils")
async def test_a_killed_program_leaves_no_file(box, sandbox):
    before = set(box.tmp.iterdir())
    async with sandbox.spawn(["sh", "-c", "echo ready; sleep 100"], resume_within=60) as process:
        await read_until(process, b"ready")
        (directory,) = set(box.tmp.iterdir()) - before
        await process.kill()
        assert await process.wait() == 137
    await eventually(lambda: not directory.exists())


@on_images("daytona-python", "modal-python", "ssh-python", "daytona0-python", "e2b-python")
async def test_resets_drop_and_repeat_nothing_in_either_direction(box, sandbox):
    content, echoed = random.Random(0).randbytes(3 << 20), bytearray()

    async def feed():
        await process.send(content)
        await process.close_stdin()

    async with sandbox.spawn(["cat"], resume_within=60) as process, trio.open_nursery() as nursery:
        nursery.start_soon(feed)
        async for output in process:
            if len(echoed) >> 20 != (len(echoed) + len(output.data)) >> 20:
                box.link.reset()
            echoed += output.data
        assert (await process.wait(), echoed == content) == (0, True)


@on_images("daytona-coreutils", "modal-coreutils")
async def test_without_python_the_provider_resumes_the_output(box, sandbox):
    script = "for n in 1 2 3 4 5 6; do echo $n; sleep 0.2; done"
    async with sandbox.spawn(["sh", "-c", script], resume_within=60) as process:
        first = await read_until(process, b"1\n")
        box.link.reset()
        rest = await drain(process)
    assert (rest.exit_code, first + rest.stdout) == (0, numbers(6))


@on_images("daytona-python", "daytona-coreutils", "daytona0-python")
async def test_a_flood_waits_for_a_slow_reader(sandbox, scratch):
    count = 3_000_000
    async with sandbox.spawn(["sh", "-c", f"seq {count}; touch done"], cwd=scratch, resume_within=60) as process:
        with trio.move_on_after(2) as held_back:
            await until_exists(sandbox, f"{scratch}/done")
        assert held_back.cancelled_caught
        assert await drain(process) == RunResult(0, numbers(count), b"")


@on_images("daytona-python", "daytona-coreutils", "modal-python", "local-python")
async def test_a_background_job_holds_the_output_open_as_it_does_for_a_plain_program(sandbox, scratch, platform):
    argv = ["sh", "-c", "(until [ -e go ]; do sleep 0.1; done; echo late) & echo early"]
    async with sandbox.spawn(argv, cwd=scratch, resume_within=60) as process:
        await read_until(process, b"early\n")
        if platform == "daytona":
            assert await drain(process) == RunResult(0, b"", b"")
        await sandbox.filesystem.write_file(f"{scratch}/go", b"")
        if platform != "daytona":
            assert await drain(process) == RunResult(0, b"late\n", b"")


@pytest.mark.on("local")
async def test_input_that_the_program_does_not_take_is_a_broken_pipe(sandbox):
    async with sandbox.spawn(["true"], resume_within=60) as process:
        await process.wait()
        with fails(ErrorKind.FAILED, errno=errno.EPIPE):
            await process.send(b"late")
        await process.close_stdin()


@pytest.mark.on("daytona")
async def test_a_link_that_stays_down_is_an_error_and_the_program_ends_by_itself(box, sandbox):
    async with sandbox.spawn(["sh", "-c", "echo $$; exec sleep 100"], resume_within=1) as process:
        pid = int(await read_until(process, b"\n"))
        box.link.hold()
        box.link.reset()
        await eventually(lambda: process.is_reconnecting)
        with fails(ErrorKind.UNREACHABLE):
            await process.wait()
    box.link.release()
    await until_ended(sandbox, pid)


@pytest.mark.on("daytona", "e2b")
async def test_a_stopped_sandbox_ends_the_wait(box, sandbox):
    async with sandbox.spawn(["cat"], resume_within=600) as process:
        box.stop()
        box.link.reset()
        with fails(ErrorKind.SANDBOX_STOPPED):
            await process.wait()


@pytest.mark.on("local")
async def test_a_relay_that_is_killed_is_an_error_and_not_an_exit_status(sandbox):
    async with sandbox.spawn(["sh", "-c", "read go; kill -KILL $PPID"], resume_within=60) as process:
        await process.send(b"\n")
        with fails(ErrorKind.FAILED) as caught:
            await process.wait()
    assert "relay" in caught.value.message
