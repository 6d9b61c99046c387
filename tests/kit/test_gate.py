"""One call at a time on a handle, and deadlines."""

import contextlib

import pytest
import trio
import trio.testing

from sandboxmount import kit
from sandboxmount.kit import ErrorKind
from tests.kit.support import exists, fails, until_exists


@contextlib.asynccontextmanager
async def busy(sandbox, scratch):
    """Hold the handle's gate with a command that runs until the block ends."""
    other = sandbox.clone()
    script = "touch started; for _ in $(seq 2000); do [ -e release ] && break; sleep 0.01; done"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: sandbox.run(["sh", "-c", script], cwd=scratch))
        await until_exists(other, f"{scratch}/started")
        yield nursery
        await other.filesystem.write_file(f"{scratch}/release", b"")


async def test_a_call_waits_its_turn_but_a_second_handle_does_not(client, sandbox, scratch):
    async with busy(sandbox, scratch) as nursery:
        nursery.start_soon(sandbox.filesystem.write_file, f"{scratch}/queued", b"")
        await trio.testing.wait_all_tasks_blocked()
        for other in (sandbox.clone(), await client.get(sandbox.id)):
            assert not await exists(other, f"{scratch}/queued")
        with fails(ErrorKind.TIMEOUT, operation="state"):
            await sandbox.state(timeout=0.1)
    assert await exists(sandbox, f"{scratch}/queued")


async def test_a_cancelled_queued_call_has_no_effect(sandbox, scratch):
    async with busy(sandbox, scratch), trio.open_nursery() as queue:
        queue.start_soon(sandbox.filesystem.write_file, f"{scratch}/cancelled", b"")
        await trio.testing.wait_all_tasks_blocked()
        queue.cancel_scope.cancel()
    assert not await exists(sandbox, f"{scratch}/cancelled")


async def test_a_cancelled_queued_call_sends_no_request(box, sandbox, scratch):
    async with busy(sandbox, scratch), trio.open_nursery() as queue:
        box.requests(reset=True)
        queue.start_soon(sandbox.state)
        await trio.testing.wait_all_tasks_blocked()
        queue.cancel_scope.cancel()
    assert {"GET /sandboxes/{sid}", "SandboxGetStatus"}.isdisjoint(box.requests())
    await sandbox.state()
    assert not {"GET /sandboxes/{sid}", "SandboxGetStatus"}.isdisjoint(box.requests())


async def test_a_clone_costs_no_request(box, sandbox, scratch):
    box.requests(reset=True)
    await sandbox.clone().filesystem.stat(scratch)
    cloned = box.requests(reset=True)
    await sandbox.filesystem.stat(scratch)
    assert box.requests() == cloned


@pytest.mark.needs_python
async def test_an_open_watch_or_process_does_not_hold_the_gate(sandbox, scratch):
    async with sandbox.watch(scratch), sandbox.spawn(["cat"]) as process:
        assert await sandbox.filesystem.list_directory(scratch, timeout=10) == []
        await process.close_stdin()


@pytest.mark.needs_python
async def test_a_watch_starts_while_the_gate_is_held(sandbox, scratch):
    async with busy(sandbox, scratch), sandbox.watch(scratch, timeout=10) as watch:
        assert isinstance(watch, kit.Watch)


async def test_a_deadline_is_the_calls_or_the_clients_or_none(provider, box, mock_clock):
    async def answer_after(seconds):
        for step in (0, seconds):
            mock_clock.jump(step)
            await trio.testing.wait_all_tasks_blocked()
        box.link.release()

    async def times_out(timeout, seconds):
        box.link.hold()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(answer_after, seconds)
            try:
                await files.stat(box.root, timeout=timeout)
            except kit.SandboxError as error:
                if error.kind is not ErrorKind.TIMEOUT:
                    raise
                return True
        return False

    async with kit.Client(provider, timeout=7) as client:
        files = (await client.get(box.id)).filesystem
        for timeout, deadline in ((1.5, 1.5), (None, 7), (9, 9)):
            assert not await times_out(timeout, deadline - 0.01)
            assert await times_out(timeout, deadline + 0.01)
        assert not await times_out(0, 1e6)


async def test_a_call_that_times_out_frees_the_gate(sandbox):
    with fails(ErrorKind.TIMEOUT, operation="run"):
        await sandbox.run(["sleep", "3"], timeout=0.1)
    assert (await sandbox.run(["true"])).exit_code == 0


async def test_lifecycle_calls_wait_for_the_gate_too(provider, box, sandbox, scratch):
    async with busy(sandbox, scratch):
        with fails(ErrorKind.TIMEOUT):
            await (sandbox.stop if provider == "daytona" else sandbox.terminate)(timeout=0.1)
    assert box.control()["status"] == "running"
