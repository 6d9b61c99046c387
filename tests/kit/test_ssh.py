"""The ssh provider, against OpenSSH's own sshd."""

import asyncio
import errno
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, RunResult, State
from sandboxmount.kit.providers.commands import ssh_login
from sandboxmount.kit.providers.commands.ssh_command import SshCommand
from sandboxmount.kit.relay import link, relay
from tests.harness.ssh import make_keys
from tests.harness.users import run_bounded
from tests.harness.waiting import until, wait_for
from tests.kit.support import drain, eventually, fails, read_until

pytestmark = pytest.mark.on("ssh")


def keys_of(box):
    return Path(shlex.split(box.env["SANDBOXMOUNT_SSH_COMMAND"])[-1]).parent


async def echo_through(sandbox, count):
    """Holds this many programs open at once."""
    running = 0

    async def echo(number):
        nonlocal running
        async with sandbox.clone().spawn(["cat"]) as process:
            await process.send(b"%d" % number)
            assert await process.receive() == kit.Output("stdout", b"%d" % number)
            running += 1
            await eventually(lambda: running == count)
            await process.close_stdin()
            assert (await process.receive(), await process.wait()) == (None, 0)

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(echo, number)


async def test_commands_share_connections_within_sshds_limit_and_closing_ends_them(own_box):
    box = own_box()
    async with kit.Client("ssh") as client:
        sandbox = await client.get(box.id)
        await echo_through(sandbox, 9)
        assert box.control()["connections"] == 1
        await echo_through(sandbox, 20)
        assert box.control()["connections"] == 3
    await eventually(lambda: box.control()["open"] == 0)


async def test_a_host_that_allows_fewer_sessions_still_gives_exact_output(own_box):
    box = own_box(extra=["--setting=MaxSessions=2"])
    async with kit.Client("ssh") as client:
        await echo_through(await client.get(box.id), 3)


async def test_when_another_login_is_refused_commands_wait_their_turn(own_box):
    box = own_box()
    async with kit.Client("ssh") as client, trio.open_nursery() as nursery:
        sandbox = await client.get(box.id)
        (keys_of(box) / "user.pub").write_text("")
        results = []

        async def run():
            results.append(await sandbox.clone().run(["sleep", "1"]))

        for _ in range(12):
            nursery.start_soon(run)
        await eventually(lambda: len(results) == 12)
    assert (set(results), box.control()["connections"]) == ({RunResult(0, b"", b"")}, 2)


async def test_a_cut_is_never_an_exit_status_and_the_next_call_reconnects(own_box):
    box = own_box()
    async with kit.Client("ssh") as client:
        sandbox = await client.get(box.id)
        assert (await sandbox.run(["sh", "-c", "exit 255"])).exit_code == 255
        async with sandbox.spawn(["cat"]) as process:
            await process.send(b"x")
            await process.receive()
            box.link.reset()
            with fails(ErrorKind.UNREACHABLE):
                await process.wait()
        assert await sandbox.state() is State.RUNNING


async def test_a_connection_that_dies_before_its_idle_session_begins_is_replaced(own_box, monkeypatch):
    """That session then logs in by itself, so its end says nothing. Every later command would log in too."""
    box = own_box()
    delay = 'case "$*" in *"exec cat") while [ -e "${1#-oControlPath=}" ]; do sleep 0.05; done;; esac'
    monkeypatch.setenv("SANDBOXMOUNT_SSH_COMMAND", f"{delay}; exec {box.env['SANDBOXMOUNT_SSH_COMMAND']}")
    async with kit.Client("ssh") as client:
        sandbox = await client.get(box.id)
        box.link.reset()
        await eventually(lambda: box.control()["connections"] == 2)
        for _ in range(3):
            assert await sandbox.state() is State.RUNNING
        assert box.control()["connections"] == 3


async def test_an_ssh_that_is_told_to_share_nothing_logs_in_once_for_each_command(own_box, monkeypatch):
    box = own_box()
    monkeypatch.setenv("SANDBOXMOUNT_SSH_COMMAND", f"{box.env['SANDBOXMOUNT_SSH_COMMAND']} -oControlPath=none")
    async with kit.Client("ssh") as client:
        assert await (await client.get(box.id)).state() is State.RUNNING
        await eventually(lambda: box.control()["connections"] == 3)  # With the first login and the idle session.


async def test_a_silent_connection_is_given_up(own_box, monkeypatch):
    box = own_box()
    monkeypatch.setenv("SANDBOXMOUNT_SSH_COMMAND", f"{box.env['SANDBOXMOUNT_SSH_COMMAND']} -oServerAliveInterval=1")
    async with kit.Client("ssh") as client:
        sandbox = await client.get(box.id)
        async with sandbox.spawn(["cat"]) as process:
            await process.send(b"x")
            await process.receive()
            with box.link.down(), fails(ErrorKind.UNREACHABLE), trio.fail_after(30):
                await process.wait()
        assert await sandbox.state() is State.RUNNING


async def test_a_host_that_is_slow_to_greet_is_given_longer(own_box, monkeypatch):
    box = own_box()
    monkeypatch.setattr(ssh_login, "_CONNECT_SECONDS", 1)
    async with kit.Client("ssh") as client, trio.open_nursery() as nursery:
        sandbox = await client.get(box.id)
        box.link.hold()
        box.link.reset()
        with trio.fail_after(30):
            said = ""
            while not re.fullmatch("Connection to [^ ]+ port [0-9]+ timed out", said):  # As a login fails.
                with fails(ErrorKind.UNREACHABLE) as caught:
                    await sandbox.state()
                said = caught.value.message
        nursery.start_soon(sandbox.state)
        await trio.sleep(2)
        box.link.release()


async def test_a_program_resumes_although_each_login_is_slow(own_box, monkeypatch):
    box = own_box(extra=['--setting=ForceCommand=sleep 1; eval "$SSH_ORIGINAL_COMMAND"'])
    monkeypatch.setattr(link, "_ATTEMPT_SECONDS", 0.5)
    monkeypatch.setattr(relay, "_SILENCE_SECONDS", 0.9)
    async with kit.Client("ssh") as client:
        sandbox = await client.get(box.id)
        async with sandbox.spawn(["sh", "-c", "echo ready; exec cat"], resume_within=60) as process:
            await read_until(process, b"ready\n")
            box.link.reset()
            await process.send(b"x")
            await process.close_stdin()
            assert await drain(process) == RunResult(0, b"x", b"")


async def test_what_a_login_script_prints_is_not_the_programs(own_box):
    box = own_box(extra=['--setting=ForceCommand=echo hello; echo oops >&2; eval "$SSH_ORIGINAL_COMMAND"'])
    async with kit.Client("ssh") as client:
        assert await (await client.get(box.id)).run(["echo", "x"]) == RunResult(0, b"x\n", b"")


@pytest.mark.parametrize("shell", ["bash", "tcsh"])
async def test_arguments_survive_the_login_shell(shell, own_box):
    box = own_box(extra=[f'--setting=ForceCommand=exec {shell} -c "$SSH_ORIGINAL_COMMAND"'])
    arguments = ["".join(map(chr, range(1, 128))), "é😀", "", "\n", "a\\", "\\0101\\c", "!!", "%s", "-n"]
    async with kit.Client("ssh") as client:
        sandbox = await client.get(box.id)
        result = await sandbox.run(["printf", "%s\\0", *arguments])
        assert result == RunResult(0, "".join(f"{each}\0" for each in arguments).encode(), b"")
        with fails(ErrorKind.INVALID_ARGUMENT, field="argv", errno=errno.E2BIG):
            await sandbox.run(["echo", "x" * (128 << 10)])


@pytest.mark.parametrize("host", ["-oProxyCommand=true", "-v", "me@-v", "-l@box", "a b", "$(true)", "box:-v"])
async def test_a_host_is_never_an_option_or_a_command(host, client):
    with fails(ErrorKind.INVALID_ARGUMENT, field="id"):
        await client.get(host)


async def test_a_changed_host_key_a_refused_key_and_a_dead_port_are_told_apart(own_box, tmp_path_factory):
    async def get(host):
        async with kit.Client("ssh") as client:
            await client.get(host)

    box, other = own_box(), tmp_path_factory.mktemp("keys")
    make_keys(other)
    with fails(ErrorKind.UNREACHABLE) as caught:
        await get("elsewhere")
    assert "Connection refused" in caught.value.message
    for name, words in (("user.pub", "Permission denied"), ("known_hosts", "Host key verification failed")):
        (keys_of(box) / name).write_text((other / name).read_text())
        with fails(ErrorKind.UNAUTHENTICATED) as caught:
            await get(box.id)
        assert words in caught.value.message


def test_a_killed_client_leaves_no_connection(own_box):
    box = own_box()
    program = """
import os, trio
from sandboxmount import kit
async def main():
    async with kit.Client("ssh") as client:
        await (await client.get("box")).state()
        os._exit(0)
trio.run(main)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert box.control()["open"] == 1
    wait_for(lambda: box.control()["open"] == 0)


@pytest.mark.parametrize("option", ["-n", "-oNoSuchOption=1"])
async def test_an_ssh_that_could_not_carry_a_write_is_refused(option, own_box, monkeypatch):
    box = own_box()
    monkeypatch.setenv("SANDBOXMOUNT_SSH_COMMAND", f"{box.env['SANDBOXMOUNT_SSH_COMMAND']} {option}")
    async with kit.Client("ssh") as client:
        with fails(ErrorKind.INVALID_ARGUMENT):
            await client.get(box.id)


def test_nothing_of_ours_is_lent_to_the_host_whatever_the_config_says(tmp_path):
    lent = ("forwardagent", "forwardx11", "gssapidelegatecredentials")
    (config := tmp_path / "config").write_text("".join(f"{name} yes\n" for name in lent))
    settings = asyncio.run(SshCommand(f"ssh -F {config} -AKX", "box").settings())
    assert [settings[name] for name in lent] == ["no"] * 3


async def test_a_login_that_is_given_up_does_not_go_on(own_box):
    box = own_box()
    box.link.hold()
    async with kit.Client("ssh") as client:
        with fails(ErrorKind.TIMEOUT):
            await client.get(box.id, timeout=1)
    await until(lambda: run_bounded(["pgrep", "-f", f"ssh -F {keys_of(box)}/config"]).returncode, seconds=10)
