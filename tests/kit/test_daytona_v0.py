"""Daytona 0.x, through the SDK's `v0` namespace."""

import os

import pytest
import trio
from daytona import AsyncDaytona

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, RunResult, State
from tests.harness.environment import NOWHERE
from tests.kit.support import eventually, fails, shell
from tests.kit.test_processes import drain

pytestmark = pytest.mark.on("daytona0")


@pytest.mark.parametrize("v2_status", [400, 401, 403, 404])
async def test_an_id_a_name_and_the_list_reach_it_however_v2_answers(v2_status, own_box):
    box = own_box(extra=[f"--v2-status={v2_status}"])
    async with kit.Client("daytona") as client:
        assert (
            await client.list()
            == await client.find("standin")
            == [kit.SandboxSummary(box.id, "standin", State.RUNNING)]
        )
        assert await (await client.get(box.id)).run(["echo", "a'b"]) == RunResult(0, b"a'b\n", b"")


async def test_it_stops_starts_and_goes(own_box):
    box = own_box()
    async with kit.Client("daytona") as client:
        sandbox = await client.get(box.id)
        await sandbox.stop()
        assert await sandbox.state() is State.STOPPED
        with fails(ErrorKind.UNREACHABLE):
            await sandbox.filesystem.read_file("/etc/passwd")
        await sandbox.start()
        assert (await sandbox.run(["true"])).exit_code == 0
        await sandbox.delete()
        for status in ("deleted", "gone"):
            box.control(status=status)
            assert await sandbox.state() is State.GONE
            with fails(ErrorKind.SANDBOX_NOT_FOUND):
                await client.get(box.id)


async def test_an_outage_of_0x_is_not_a_missing_sandbox(box, monkeypatch):
    monkeypatch.setenv("DAYTONA_V0_API_URL", NOWHERE)
    async with kit.Client("daytona") as client:
        with fails(ErrorKind.UNREACHABLE):
            await client.get(box.id)
        assert await client.list() == []  # V2's part of the list is still given.


async def test_a_refusal_by_0x_is_not_a_missing_sandbox(box, client):
    box.control(fail={"route": "GET /api/sandbox/{sid}", "status": 401})
    with fails(ErrorKind.UNAUTHENTICATED):
        await client.get(box.id)


async def test_a_terminal_carries_every_byte_on_all_three_streams(sandbox):
    content = bytes(range(256)) * 40 + os.urandom(10_000) + b"\x1f"
    async with sandbox.spawn(["sh", "-c", "test ! -t 0 -a ! -t 1 && tee /dev/stderr; exit 3"]) as process:
        await process.send(content)
        await process.close_stdin()
        assert await drain(process) == RunResult(3, content, content)


async def test_a_reply_that_ends_like_a_frame_is_not_held_back(sandbox):
    async with sandbox.spawn(["cat"]) as process:
        await process.send(b"\x1f")
        with trio.fail_after(20):
            assert await process.receive() == kit.Output("stdout", b"\x1f")


async def test_a_cut_is_an_error_and_leaving_leaves_no_terminal(own_box):
    box = own_box()
    async with kit.Client("daytona") as client:
        sandbox = await client.get(box.id)
        async with sandbox.spawn(["cat"]):
            assert box.control()["terminals"] == 1
        await eventually(lambda: box.control()["terminals"] == 0)
        async with sandbox.spawn(["cat"]) as process:
            box.link.reset()
            with fails(ErrorKind.UNREACHABLE):
                await process.wait()


async def test_a_read_works_even_if_signed_links_are_refused(own_box):
    box = own_box()
    (box.backing / "f").write_bytes(content := os.urandom(1000))
    box.control(fail={"route": "GET /api/sandbox/{sid}/signing-key", "status": 403})
    async with kit.Client("daytona") as client:
        assert await (await client.get(box.id)).filesystem.read_file(f"{box.root}/f") == content
    assert "GET /files/download" not in box.requests()


async def read_both_ways(files, path, local):
    content = await files.read_file(path)
    await files.copy_to_local(path, local)
    assert local.read_bytes() == content
    return content


async def test_a_file_that_claims_to_be_empty_is_read_whole(sandbox, files, scratch, tmp_path):
    version = await shell(sandbox, scratch, "ln -s /proc/version link; touch empty; cat /proc/version")
    assert version.startswith(b"Linux")
    for path, content in {"/proc/version": version, f"{scratch}/link": version, f"{scratch}/empty": b""}.items():
        assert await read_both_ways(files, path, tmp_path / "copy") == content


async def test_a_file_that_claims_another_size_is_read_whole(box, sandbox, files, scratch, tmp_path):
    await shell(sandbox, scratch, "echo up >attribute")
    box.control(sizes={f"{scratch}/attribute": 4096, "/proc/sys/kernel/ostype": 2})
    assert await read_both_ways(files, f"{scratch}/attribute", tmp_path / "copy") == b"up\n"
    assert await files.read_file("/proc/sys/kernel/ostype") == b"Linux\n"


async def test_an_ordinary_file_is_read_with_no_command(box, sandbox, files, scratch):
    await shell(sandbox, scratch, "echo plain >f")
    box.control(reset=True)
    assert await files.read_file(f"{scratch}/f") == b"plain\n"
    requests = box.requests()
    assert (requests["GET /files/info"], requests["GET /files/download"], requests["POST /process/execute"]) == (
        1,
        1,
        0,
    )


async def test_an_empty_reply_is_not_believed(box, sandbox, files, scratch):
    await shell(sandbox, scratch, "echo plain >f")
    box.control(forge={"route": "GET /files/download", "text": ""})
    assert await files.read_file(f"{scratch}/f") == b"plain\n"
    assert box.control()["faults_pending"] == 0


async def test_a_fifo_is_never_opened(box, sandbox, files, scratch, tmp_path):
    await shell(sandbox, scratch, "mkfifo fifo; ln -s fifo link")
    box.control(reset=True)
    with fails(ErrorKind.INVALID_ARGUMENT, field="path"):
        await files.copy_to_local(f"{scratch}/link", tmp_path / "copy")
    assert "GET /files/download" not in box.requests()


async def test_a_missing_terminal_route_is_no_outage_but_a_missing_sandbox_may_be(own_box):
    box = own_box()
    box.control(has_terminals=False)
    async with kit.Client("daytona") as client:
        sandbox = await client.get(box.id)
        with fails(ErrorKind.UNSUPPORTED) as caught:
            async with sandbox.spawn(["cat"]):
                pass
        assert "/process/pty/create-connect" in caught.value.message
        with fails(ErrorKind.UNSUPPORTED):
            await sandbox.filesystem.write_file(f"{box.root}/f", b"x")
        box.control(status="gone")
        with fails(ErrorKind.UNREACHABLE):
            await sandbox.filesystem.write_file(f"{box.root}/f", b"x")


@pytest.mark.filterwarnings("ignore:.*was ignored")
async def test_a_dotenv_file_redirects_nothing(box, tmp_path, monkeypatch):
    names = ("DAYTONA_API_URL", "DAYTONA_SERVER_URL", "DAYTONA_V0_API_URL", "DAYTONA_API_KEY", "HTTP_PROXY")
    for file in (".env", ".env.local"):
        (tmp_path / file).write_text("".join(f"{name}={NOWHERE}\n" for name in names))
    monkeypatch.chdir(tmp_path)
    async with kit.Client("daytona") as client:
        assert (await (await client.get(box.id)).run(["true"])).exit_code == 0
    # With no address of ours to win, the file's would show. This client makes no call.
    monkeypatch.delenv("DAYTONA_V0_API_URL")
    assert AsyncDaytona().v0._api_url != NOWHERE
    monkeypatch.delenv("DAYTONA_API_KEY")
    with fails(ErrorKind.UNAUTHENTICATED, operation="open"):
        async with kit.Client("daytona"):
            pass
