"""The script's fit to the sandbox: its Python, its command line and its output."""

import ast
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from sandboxmount import bundle
from sandboxmount.bundle import boot
from sandboxmount.kit import relay
from sandboxmount.remote import MAX_READ, Version, batched
from sandboxmount.remote.batched import script
from sandboxmount.remote.batched.script import channel, frames, protocol
from sandboxmount.remote.batched.worker import WorkerContext
from sandboxmount.remote.batched.workers import MOST_WORKERS
from sandboxmount.remote.clock import Clock
from tests.remote.batched.pythons import find_python

PACKAGES = [Path(package.__file__).parent for package in (batched, relay, bundle)]
RUN_ROUTES = {"daytona": "POST /processes", "modal": "TaskExecStart"}
local = pytest.mark.remotes("python-local")


def imports(file, **options):
    for node in ast.walk(ast.parse(file.read_text(), **options)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_scripts_are_python_3_8_and_standard_library():
    files = [Path(boot.__file__), *(file for package in PACKAGES for file in package.glob("script/*.py"))]
    needed = {name for file in files for name in imports(file, feature_version=(3, 8))}
    assert {"os"} < needed <= sys.stdlib_module_names


def test_nothing_imports_a_decoder_that_can_run_code():
    needed = {name for package in PACKAGES for file in package.rglob("*.py") for name in imports(file)}
    assert "json" in needed
    assert needed.isdisjoint({"pickle", "_pickle", "marshal", "shelve", "ast"})


def test_the_bundle_fits_modals_command_line():
    assert sum(len(argument.encode()) + 1 for argument in bundle.command(script)) <= 65_536


@local
async def test_every_call_works_on_the_oldest_python(place, python3):
    version = ".".join(map(str, boot.OLDEST_PYTHON))
    python3(f'exec {find_python(version) or pytest.skip(f"no Python {version}")} "$@"')
    async with place.visit() as site:
        assert site.is_batched
        await site.do("mkdir", "d")
        written = await site.write(b"d/\xff", b"bytes", create=True)
        assert await site.listing("d") == {b"\xff": written.stat}
        assert (await site.read(b"d/\xff")).data == b"bytes"
        packed = {}
        await site.remote.pack([(site.path(b"d/\xff"), written.stat)], packed.__setitem__)
        assert [chunk[:2] for chunk in packed.values()] == [(written.stat, b"bytes")]
        assert (await site.remote.usage(site.path())).blocks == os.statvfs(site.files).f_blocks
        assert await site.remote.count_directories(site.path(), 10) == 2


@local
@pytest.mark.parametrize("command", ["exit 1", "kill -SEGV $$", "echo Welcome; exec cat", "3.7"])
async def test_a_python_that_cannot_run_it_leaves_the_work_to_direct(place, python3, command):
    if command == "3.7":
        command = f'exec {find_python("3.7") or pytest.skip("no Python 3.7")} "$@"'
    python3(f"ulimit -c 0; {command}")
    async with place.visit() as site:
        assert site.remote.profile.name == "direct"


@local
async def test_a_killed_script_is_replaced(place, python3, tmp_path):
    python3(f'echo $$ >{tmp_path}/pid; exec {sys.executable} "$@"')
    async with place.visit() as site:
        os.kill(int((tmp_path / "pid").read_text()), 9)
        assert not (await site.write("log", b"once", append=True)).error
        assert site.contents("log") == b"once"


@local
async def test_a_base_without_a_ctime_matches_any(site):
    site.put("a", b"old")
    base = Version(*(await site.version("a"))[:3], ctime_ns=0)
    outcome = await site.write("a", b"new", base=base, base_is_required=True, conflict_name=b"copy")
    assert (outcome.applied_on_base, outcome.conflict, site.contents("a")) == (True, False, b"new")


@pytest.mark.remotes("python-daytona", "python-modal")
async def test_calls_share_running_scripts(site):
    route = RUN_ROUTES[site.box.provider]
    site.box.requests(reset=True)
    for _ in range(5):
        await site.stat("")
    assert site.box.requests()[route] == 0
    async with trio.open_nursery() as nursery:
        for _ in range(30):
            nursery.start_soon(site.stat, "")
    assert site.box.requests()[route] <= MOST_WORKERS


@pytest.mark.remotes("python-daytona")
async def test_replies_beyond_daytonas_log_arrive_whole(site):
    contents = {f"f{number}": random.Random(number).randbytes(MAX_READ if number else 900_000) for number in range(6)}
    for name, data in contents.items():
        site.put(name, data)
    files = [(site.path(name), await site.stat(name)) for name in contents]
    site.box.requests(reset=True)
    moved = site.box.link.bytes_moved()
    packed = {}
    await site.remote.pack(files, packed.__setitem__)
    assert [chunk.data for chunk in packed.values()] == list(contents.values())
    assert site.box.requests()["GET /files/download"] == 2
    assert site.box.link.bytes_moved() - moved < 1.1 * sum(map(len, contents.values()))


@pytest.mark.remotes("python-daytona")
async def test_a_script_outlives_its_log(site):
    data = random.Random(0).randbytes(1 << 20)
    site.put("a", data)
    site.box.requests(reset=True)
    for _ in range(10):
        assert (await site.read("a")).data == data
    assert site.box.requests()[RUN_ROUTES["daytona"]] == 0


def test_staged_replies_wait_for_a_slow_client(tmp_path, capfdbinary):
    def seconds(count):
        reply = channel.Reply({"serial": 0, "staging": str(tmp_path / "a" / "b"), "spill": (1 << 20, 4 << 20)})
        for _ in range(count - 1):
            reply.send({}, blob)
        reply.finish({}, blob)
        reply.clean_up()
        return reply.fetch_seconds

    blob = random.Random(0).randbytes(MAX_READ)
    assert seconds(1) == 0  # The client fetches it at once, and an open file survives its removal.
    assert seconds(4) == 120
    assert capfdbinary.readouterr().out.count(b'"spilled"') == 3


def test_a_small_quick_request_does_not_hide_a_slow_connection():
    context = WorkerContext(None, Clock())
    context.record_send(8_000_000, seconds=8)
    context.record_send(20_000, seconds=0.06)
    assert context.slow_size == 1_000_000
    context.record_send(8_000_000, seconds=0.5)
    assert context.slow_size == 16_000_000


@pytest.mark.remotes("python-daytona")
async def test_a_large_batch_travels_as_one_staged_request(site):
    contents = {f"f{number}": random.Random(number).randbytes(400_000) for number in range(8)}
    site.box.requests(reset=True)
    await site.remote.apply([site.writing(name, data, create=True) for name, data in contents.items()])
    assert {name: site.contents(name) for name in site.names()} == contents
    requests = site.box.requests()
    assert (requests["POST /files/upload"], requests.total()) == (1, 2)
    assert not list(site.staging.glob("request.*"))


def test_the_script_exits_when_its_input_ends():
    command = [sys.executable, *bundle.command(script)[1:]]
    assert subprocess.run(command, input=b"", check=False).returncode == protocol.EXIT_UNASKED
    request = frames.encode({"call": "stat", "serial": 0, "path": "/"})
    assert subprocess.run(command, input=request, capture_output=True, check=False).returncode == 0


@pytest.mark.remotes("python-local")
async def test_the_greeting_brings_the_roots_stat(site):
    assert site.remote.profile.root_stat.identity == (await site.stat("")).identity
