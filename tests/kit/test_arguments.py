"""Arguments that Kit refuses, and that the provider therefore never sees."""

import os

import pytest

from sandboxmount import kit
from sandboxmount.kit import ErrorKind
from tests.kit.support import fails

NOT_UTF8 = os.fsdecode(b"/\xff")


async def enter(context):
    async with context:
        raise AssertionError("the block was entered")


async def refuse_everything(sandbox, scratch, directory):
    files, local = sandbox.filesystem, directory / "file"
    remote = f"{scratch}/file"
    local.touch()
    path_calls = {
        "read_file": files.read_file,
        "write_file": lambda path: files.write_file(path, b""),
        "copy_from_local": lambda path: files.copy_from_local(local, path),
        "copy_to_local": lambda path: files.copy_to_local(path, local),
        "make_directory": files.make_directory,
        "list_directory": files.list_directory,
        "stat": files.stat,
        "remove": files.remove,
        "watch": lambda path: enter(sandbox.watch(path)),
        "download_url": sandbox.download_url,
    }
    for operation, call in path_calls.items():
        for path in ("", "  ", "relative", "./x", "/a\0b", NOT_UTF8, b"/bytes", None, f"{scratch}/{'é' * 2048}"):
            with fails(ErrorKind.INVALID_ARGUMENT, field="path", operation=operation, provider=sandbox.provider):
                await call(path)
    for call in (sandbox.run, lambda *args, **options: enter(sandbox.spawn(*args, **options))):
        for argv in ([], "ls", [""], ["echo", "a\0b"], ["echo", NOT_UTF8], ["echo", 1]):
            with fails(ErrorKind.INVALID_ARGUMENT, field="argv"):
                await call(argv)
        with fails(ErrorKind.INVALID_ARGUMENT, field="cwd"):
            await call(["true"], cwd="relative")
    others = [
        ("timeout", lambda: files.stat("/", timeout=-1)),
        ("timeout", lambda: files.stat("/", timeout=float("nan"))),
        ("path", lambda: files.write_file(f"{remote}/", b"")),
        ("path", lambda: files.copy_from_local(local, f"{remote}/")),
        ("path", lambda: files.remove(f"{scratch}/.", recursive=True)),
        ("path", lambda: files.remove(f"{scratch}/inner/../", recursive=True)),
        ("limit", lambda: files.read_file(remote, limit=-1)),
        ("max_output", lambda: sandbox.run(["true"], max_output=-1)),
        ("data", lambda: files.write_file(remote, "text")),
        ("expires_in", lambda: sandbox.download_url(remote, expires_in=0)),
        ("volume_ids", lambda: sandbox.refresh_volumes("vol_1")),
        ("local_path", lambda: files.copy_from_local(directory, remote)),
        ("local_path", lambda: files.copy_to_local(remote, directory)),
        ("local_path", lambda: files.copy_to_local(remote, f"{directory}/new/")),
        ("local_path", lambda: files.copy_to_local(remote, "")),
    ]
    for field, call in others:
        with fails(ErrorKind.INVALID_ARGUMENT, field=field):
            await call()
    with fails(ErrorKind.NOT_FOUND, field="local_path"):
        await files.copy_from_local(directory / "missing", remote)


async def test_bad_arguments_are_refused(sandbox, scratch, tmp_path):
    await refuse_everything(sandbox, scratch, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert await sandbox.filesystem.list_directory(scratch) == []


@pytest.mark.on("daytona", "modal", "e2b")
async def test_refused_arguments_send_no_request(box, sandbox, scratch, tmp_path):
    box.requests(reset=True)
    await refuse_everything(sandbox, scratch, tmp_path)
    assert not box.requests()


@pytest.mark.on("daytona", "modal", "e2b")
async def test_what_a_provider_lacks_is_unsupported_before_any_request(provider, box, sandbox):
    lacking = {
        "daytona": [sandbox.terminate, lambda: sandbox.filesystem.make_directory("/tmp/x", parents=False)],
        "modal": [sandbox.start, sandbox.stop, sandbox.delete, lambda: sandbox.download_url("/tmp/x")],
        "e2b": [sandbox.terminate, sandbox.refresh_volumes, lambda: sandbox.download_url("/tmp/x")],
    }
    box.requests(reset=True)
    for call in lacking[provider]:
        with fails(ErrorKind.UNSUPPORTED, provider=provider):
            await call()
    assert not box.requests()


@pytest.mark.on("daytona")
async def test_daytona_names_the_parents_field(files, scratch):
    with fails(ErrorKind.UNSUPPORTED, field="parents"):
        await files.make_directory(f"{scratch}/new", parents=False)


@pytest.mark.on("modal")
async def test_modal_refuses_a_long_command_before_any_request(box, sandbox):
    box.requests(reset=True)
    with fails(ErrorKind.INVALID_ARGUMENT, field="argv"):
        await sandbox.run(["echo", "x" * 70_000])
    assert not box.requests()


@pytest.mark.on("local")
async def test_this_machine_has_no_lifecycle(sandbox):
    for call in (sandbox.start, sandbox.stop, sandbox.terminate, sandbox.delete):
        with fails(ErrorKind.UNSUPPORTED, operation=call.__name__):
            await call()


@pytest.mark.on("daytona")
async def test_the_root_cannot_be_removed(box, files):
    box.control(fail={"route": "DELETE /files", "status": 500})  # Should the request ever be sent, it does nothing.
    with fails(ErrorKind.INVALID_ARGUMENT, field="path"):
        await files.remove("/")


def test_an_unknown_provider_is_refused():
    with fails(ErrorKind.INVALID_ARGUMENT, field="provider"):
        kit.Client("other")
