"""The relay's own workings: its numbered packets, the sandbox's Python, and a relay that lies."""

import asyncio
import random
import sys

import pytest
import trio

from sandboxmount import bundle
from sandboxmount.kit import ErrorKind, RunResult, Terminal
from sandboxmount.kit.relay import relay, script
from sandboxmount.kit.relay.script import packets
from sandboxmount.kit.relay.script.packets import Decoder, Packet
from sandboxmount.kit.relay.script.session import Session
from tests.kit.support import drain, fails
from tests.remote.batched.pythons import find_python

local = pytest.mark.on("local")


@pytest.mark.parametrize("seed", range(20))
def test_packets_arrive_once_and_in_order_however_carriers_are_cut(seed):
    rng = random.Random(seed)
    ends = [Session(1 << 20), Session(1 << 20)]
    sent, received = ([], []), ([], [])
    wires, decoders = [b"", b""], [Decoder(100), Decoder(100)]

    def carry(side, size):
        wires[side] += ends[side].output()
        data, wires[side] = wires[side][:size], wires[side][size:]
        received[side].extend(each.payload for each in decoders[side].feed(data) if ends[1 - side].accept(each))

    for _ in range(400):
        side, chance = rng.randrange(2), rng.random()
        if chance < 0.4:
            sent[side].append(rng.randbytes(rng.randrange(100)))
            ends[side].queue(packets.INPUT, 1, sent[side][-1])
        elif chance < 0.9:
            carry(side, rng.randrange(500))
        else:
            wires[:], decoders[:] = [b"", b""], [Decoder(100), Decoder(100)]
            for end in ends:
                end.change_carrier()
    for side in (0, 1, 0):
        carry(side, 1 << 30)
    assert received == sent
    assert [end.acknowledged for end in ends] == [len(each) for each in sent]


def test_the_script_fits_modals_command_line():
    assert sum(map(len, bundle.command(script))) < 32_768


@local
async def test_it_runs_on_the_oldest_python(sandbox, python3):
    version = ".".join(map(str, bundle.boot.OLDEST_PYTHON))
    python3(f'exec {find_python(version) or pytest.skip(f"no Python {version}")} "$@"')
    async with sandbox.spawn(["sh", "-c", "stty size; cat /proc/$PPID/comm"], terminal=Terminal(5, 6)) as process:
        assert await drain(process) == RunResult(0, b"5 6\r\nsandboxmount\r\n", b"")


@local
@pytest.mark.parametrize("wrapper", ["echo broken; exit 1", f'echo Welcome; ADDED=1 exec {sys.executable} "$@"'])
async def test_a_wrapper_around_python_changes_nothing(sandbox, python3, tmp_path, wrapper):
    python3(wrapper)
    argv = ["sh", "-c", "echo once >>log; cat log; echo ${ADDED-unset}"]
    async with sandbox.spawn(argv, cwd=str(tmp_path), resume_within=60) as process:
        assert await drain(process) == RunResult(0, b"once\nunset\n", b"")


@local
async def test_without_python_this_machine_has_no_terminal(sandbox, python3):
    python3("exit 127")
    with fails(ErrorKind.UNSUPPORTED):
        async with sandbox.spawn(["true"], terminal=Terminal()):
            pass


@local
async def test_a_stray_sigterm_does_not_end_it(sandbox):
    async with sandbox.spawn(["sh", "-c", "kill $PPID; sleep 0.5; echo still"], resume_within=60) as process:
        assert await drain(process) == RunResult(0, b"still\n", b"")


@pytest.mark.on_images("modal-python", "modal-coreutils")
async def test_output_from_the_sdks_own_thread_needs_no_timer_to_be_seen(sandbox):
    asyncio_loop = await sandbox.call_native(lambda _: running_loop())
    asyncio_loop.set_debug(True)  # asyncio then refuses a call from another thread, and does not just miss it.
    try:
        async with sandbox.spawn(["cat"], resume_within=60) as process:
            await process.send(b"x")
            await process.close_stdin()
            assert await drain(process) == RunResult(0, b"x", b"")
    finally:
        asyncio_loop.set_debug(False)


async def running_loop():
    return asyncio.get_running_loop()


@local
async def test_a_full_carrier_is_replaced(sandbox, python3, tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "_CARRIER_BYTES", 4 << 20)
    python3(f'echo >>{tmp_path}/starts; exec {sys.executable} "$@"')
    async with sandbox.spawn(["seq", "2000000"], resume_within=60) as process:
        assert (await drain(process)).stdout.split() == [b"%d" % number for number in range(1, 2_000_001)]
    assert len((tmp_path / "starts").read_text()) >= 4


FORGERIES = {
    "not packets": [b"Welcome to the sandbox!\n" * 9],
    "a gap": [Packet(packets.STDOUT, 1, 5, 0, b"x").encode()],
    "too large": [Packet(packets.STDOUT, 1, 2, 0, bytes(packets.CHUNK_BYTES + 1)).encode()],
    "not a status": [Packet(packets.EXITED, 1, 2, 0, b"x").encode()],
    "unsent acknowledged": [Packet(packets.HEARTBEAT, 0, 0, 99, b"").encode()],
    "a flood": [Packet(packets.STDOUT, 1, number, 0, bytes(packets.CHUNK_BYTES)).encode() for number in range(2, 200)],
}


@local
@pytest.mark.parametrize("forgery", FORGERIES)
async def test_a_relay_that_lies_is_an_error(sandbox, python3, tmp_path, forgery):
    (tmp_path / "reply").write_bytes(Packet(packets.OPENED, 1, 1, 0, b"").encode() + b"".join(FORGERIES[forgery]))
    python3(f'shift $(($# - 4)); printf "\\000%s" "$1"; cat {tmp_path}/reply')
    with fails(ErrorKind.FAILED) as caught:
        async with sandbox.spawn(["true"], resume_within=60) as process:
            await until_refused(process)
    assert "invalid packet" in caught.value.message


async def until_refused(process):
    """Nothing is read at first, since reading would give a flood the credit that it lacks."""
    with trio.move_on_after(1):
        await process.wait()
    await drain(process)
