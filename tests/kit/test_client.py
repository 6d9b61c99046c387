"""Opening a client, finding sandboxes, and their lifecycle."""

import os
import subprocess
import sys
import urllib.request
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import trio
import trio.testing

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, State
from tests.kit.support import fails

UNKNOWN_IDS = {"daytona": "sbx_" + "1" * 22, "modal": "sb-01K" + "0" * 23, "daytona0": str(uuid.UUID(int=1))}


def test_importing_kit_loads_no_sdk_and_starts_no_thread():
    script = "import sys, threading, sandboxmount.kit\n"
    script += "print({'daytona', 'e2b', 'modal'} & {*sys.modules}, threading.active_count())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "set() 1\n"


async def test_a_handle_describes_its_sandbox(platform, provider, address, client, sandbox):
    assert (sandbox.provider, sandbox.id.partition("#")[0], await sandbox.state()) == (
        provider,
        address[0],
        State.RUNNING,
    )
    assert sandbox.traits.output_limit == {"daytona": 8 << 20, "daytona0": 1 << 20}.get(platform)
    assert sandbox.traits.watch_confirms_start == (provider != "modal")
    listed = [(found.id, found.state) for found in await client.list()]
    assert listed == [] if provider == "ssh" else (sandbox.id, State.RUNNING) in listed


@pytest.mark.on("daytona", "modal", "local", "podman", "daytona0", "e2b")
async def test_an_unknown_id_is_sandbox_not_found(platform, client):
    for sandbox_id in (UNKNOWN_IDS.get(platform, "--all"), "nonsense"):
        with fails(ErrorKind.SANDBOX_NOT_FOUND, operation="get", field="id"):
            await client.get(sandbox_id)


async def test_find_matches_the_name(provider, box, client):
    name = "standin-app/standin" if provider == "modal" else "standin"
    assert await client.find(name) == [kit.SandboxSummary(box.id, name, State.RUNNING)]
    assert await client.find(f"{name}-not") == []
    assert [found.name for found in await client.list()] == ["standin"]


@pytest.mark.on("modal")
async def test_a_modal_name_needs_its_app(client):
    with fails(ErrorKind.INVALID_ARGUMENT, field="name"):
        await client.find("no-app")


@pytest.mark.on("daytona", "modal", "daytona0", "e2b")
async def test_missing_or_wrong_credentials_say_what_to_set(provider, box, monkeypatch):
    variable = {"daytona": "DAYTONA_API_KEY", "modal": "MODAL_TOKEN_SECRET", "e2b": "E2B_API_KEY"}[provider]

    async def refused(words):
        with fails(ErrorKind.UNAUTHENTICATED, provider=provider) as caught:
            async with kit.Client(provider) as client:
                await client.get(box.id)
        assert variable in str(caught.value)
        assert words in str(caught.value)
        assert "hunter2" not in str(caught.value)

    box.requests(reset=True)
    monkeypatch.delenv(variable)
    await refused(f"no {provider.title()} credentials")
    assert not box.requests()
    monkeypatch.setenv(variable, "hunter2")
    await refused("is wrong or")


@pytest.mark.on("daytona", "modal")
async def test_native_is_the_sdks_own_object(provider, sandbox):
    assert type(sandbox.native).__module__.startswith(provider)
    ask = {"daytona": lambda native: native.fs.stat("/"), "modal": lambda native: native.filesystem.stat.aio("/")}
    assert (await sandbox.call_native(ask[provider])).path == "/"


async def test_closing_ends_calls_but_not_the_sandbox(provider, sandbox):
    async def outlive(handle):
        with fails(ErrorKind.FAILED):
            await handle.run(["sleep", "3"])

    async with trio.open_nursery() as nursery, kit.Client(provider) as second:
        handle = await second.get(sandbox.id)
        nursery.start_soon(outlive, handle)
        await trio.testing.wait_all_tasks_blocked()
    with fails(ErrorKind.FAILED, operation="stat"):
        await handle.filesystem.stat("/")
    assert await sandbox.state() is State.RUNNING


@pytest.mark.on("daytona", "modal", "e2b")
async def test_clients_keep_their_own_environments_and_deletion_is_gone(provider, box, sandbox, own_box):
    doomed = own_box()
    (doomed.backing / "only-here").touch()
    async with kit.Client(provider) as client:
        used, fresh = await client.get(doomed.id), await client.get(doomed.id)
        await used.filesystem.stat(f"{doomed.root}/only-here")
        with fails(ErrorKind.NOT_FOUND):
            await sandbox.filesystem.stat(f"{box.root}/only-here")
        await (used.terminate() if provider == "modal" else used.delete())
        for status in ("deleted", "gone"):
            doomed.control(status=status)
            for handle in (used, fresh):
                assert await handle.state() is State.GONE
                with pytest.raises(kit.SandboxError) as caught:
                    await handle.filesystem.stat(f"{doomed.root}/only-here")
                assert caught.value.kind in (ErrorKind.SANDBOX_NOT_FOUND, ErrorKind.UNREACHABLE)
            with fails(ErrorKind.SANDBOX_NOT_FOUND):
                await client.get(doomed.id)
    assert await sandbox.state() is State.RUNNING


@pytest.mark.on("daytona", "modal", "e2b")
async def test_a_stopped_sandbox_says_so_and_starts_again(provider, own_box):
    box = own_box(sandbox_id="sx-standin" if provider == "modal" else None)
    async with kit.Client(provider) as client:
        sandbox, bystander = await client.get(box.id), await client.get(box.id)
        await bystander.filesystem.stat(box.root)
        await sandbox.stop()
        for handle in (sandbox, bystander):
            assert await handle.state() is State.STOPPED
            with fails(ErrorKind.SANDBOX_STOPPED):
                await handle.filesystem.stat(box.root)
        await sandbox.start()
        for handle in (sandbox, bystander):
            assert await handle.state() is State.RUNNING
            assert (await handle.run(["true"])).exit_code == 0


@pytest.mark.on("daytona")
async def test_daytona_traits_namesakes_pausing_and_volumes(provider, own_box):
    box = own_box(extra=["--wake-on-request", "--expires-in=600", "--volume=vol_1", "--namesake=sbx_twin"])
    async with kit.Client(provider) as client:
        sandbox = await client.get(box.id)
        assert [found.id for found in await client.find("standin")] == [box.id, "sbx_twin"]
        assert sandbox.traits.wakes_on_request
        assert timedelta(minutes=8) < sandbox.traits.deletes_at - datetime.now(UTC) <= timedelta(minutes=10)
        box.control(status="paused")
        assert await sandbox.state() is State.STOPPED
        assert box.control(reset=True)["status"] == "paused"
        await sandbox.start()
        await sandbox.refresh_volumes(["vol_1"])
        assert box.requests()["POST /sandboxes/{sid}/resume"] == box.requests()["POST /volumes/{volume}/pull"] == 1
        with fails(ErrorKind.FAILED):
            await sandbox.refresh_volumes(["vol_2"])
        with fails(ErrorKind.INVALID_ARGUMENT, field="volume_ids"):
            await sandbox.refresh_volumes()


@pytest.mark.on("modal")
async def test_modal_refreshes_every_volume(box, sandbox):
    box.requests(reset=True)
    await sandbox.refresh_volumes()
    assert box.requests()["TaskReloadVolumes"] == 1


@pytest.mark.on("daytona", "daytona0")
async def test_a_download_url_works_without_credentials(sandbox, scratch):
    content = os.urandom(100)
    await sandbox.filesystem.write_file(f"{scratch}/a b", content)
    url = await sandbox.download_url(f"{scratch}/a b", expires_in=60)
    with await trio.to_thread.run_sync(urllib.request.urlopen, url) as reply:
        assert reply.read() == content


@pytest.mark.on("daytona")
@pytest.mark.parametrize("status", ["stopped", "lost"])
async def test_a_sandbox_that_cannot_come_back_is_gone(status, provider, own_box):
    box = own_box(extra=["--ephemeral"])
    async with kit.Client(provider) as client:
        sandbox = await client.get(box.id)
        box.control(status=status)
        assert await sandbox.state() is State.GONE
        with fails(ErrorKind.SANDBOX_NOT_FOUND) as caught:
            await client.get(box.id)
    assert f"({status})" in caught.value.message


@pytest.mark.on("modal")
async def test_modals_time_limit_is_the_time_of_deletion_if_it_is_told(sandbox, provider, own_box):
    assert sandbox.traits.deletes_at is None
    box = own_box(extra=["--timeout=300"])
    async with kit.Client(provider) as client:
        limited = await client.get(box.id)
        await limited.state()
        assert timedelta(minutes=3) < limited.traits.deletes_at - datetime.now(UTC) <= timedelta(minutes=5)
        box.control(fail={"route": "SandboxListV2", "status": "UNIMPLEMENTED"})
        assert (await client.get(box.id)).traits.deletes_at is None


@pytest.mark.on("modal")
async def test_a_persistent_sandbox_is_listed_by_its_own_id(provider, own_box):
    box = own_box(sandbox_id="sx-standin")
    async with kit.Client(provider) as client:
        assert await client.list() == [kit.SandboxSummary(box.id, "standin", State.RUNNING)]
        box.stop()
        assert await client.list() == [kit.SandboxSummary(box.id, None, State.STOPPED)]
