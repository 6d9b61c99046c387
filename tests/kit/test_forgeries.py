"""A sandbox that answers with nonsense, or at any length: always an error, and the handle still works."""

import json

import pytest

from sandboxmount.kit import ErrorKind, EventKind, WatchEvent
from tests.kit.support import fails

ROUTES = {
    "daytona": {"stat": "GET /files/info", "list": "GET /files", "watch": "GET /files/watch"},
    "modal": {"stat": "Stat", "list": "ListFiles", "watch": "Watch"},
}
ENTRY = {
    "daytona": {"isDir": False, "mode": "-rw-r--r--", "modifiedAt": "2024-01-01T00:00:00Z", "modTime": ""},
    "modal": {"type": "file"},
}
PAST_EVERY_BOUND = {"text": "x" * (1 << 16), "repeat": 1100}


@pytest.fixture
def forge(provider, box):
    return lambda call, **reply: box.control(forge={"route": ROUTES[provider][call], **reply})


def listing(provider, *names):
    common = {"path": "/elsewhere", "size": 1, "permissions": "0644", "owner": "0", "group": "0"}
    return json.dumps([{"name": name, **common, **ENTRY[provider]} for name in names])


def event(provider, name):
    if provider == "modal":
        return json.dumps({"event_type": "Create", "paths": [name]}) + "\n"
    body = json.dumps({"type": "create", "name": name, "isDir": False, "timestamp": 1})
    return f"event: start\ndata: {{}}\n\nevent: fs\ndata: {body}\n\n"


async def test_a_garbled_reply_is_a_plain_failure(forge, files):
    for text in ("", "{", "7", "[7]", "[{}]", '{"size": "big"}', "[" * 20_000):
        for name, call in (("stat", files.stat), ("list", files.list_directory)):
            forge(name, text=text)
            with fails(ErrorKind.FAILED):
                await call("/")
    assert (await files.stat("/")).path == "/"


async def test_a_listing_holds_each_name_once_and_only_below_its_directory(provider, forge, files):
    forge("list", text=listing(provider, "b", "a", "b"))
    assert [entry.path for entry in await files.list_directory("/work")] == ["/work/a", "/work/b"]
    forge("list", text=listing(provider, "a", "../a"))
    with fails(ErrorKind.FAILED):
        await files.list_directory("/work")


async def test_an_oversized_reply_is_cut_off(forge, files):
    forge("list", **PAST_EVERY_BOUND)
    with fails(ErrorKind.TOO_LARGE):
        await files.list_directory("/")
    assert (await files.stat("/")).path == "/"


async def test_an_event_outside_the_watch_is_lost(provider, forge, sandbox):
    forge("watch", text=event(provider, "/work/../../etc/passwd"))
    async with sandbox.watch("/work") as watch:
        assert await watch.receive() == [WatchEvent(EventKind.LOST, "/work")]


async def test_an_oversized_event_ends_the_watch(forge, sandbox):
    forge("watch", **PAST_EVERY_BOUND)
    with fails(ErrorKind.FAILED, operation="watch"):
        async with sandbox.watch("/work") as watch:
            await watch.receive()
