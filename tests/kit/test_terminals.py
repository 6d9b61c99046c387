"""`spawn` with a terminal: through our relay, and on each provider's own where there is no Python."""

import re
import signal

import pytest

from sandboxmount.kit import ErrorKind, Terminal
from tests.kit.support import drain, fails, read_until, until_ended

everywhere = pytest.mark.on_images(
    *("daytona-python", "modal-python", "local-python", "ssh-python", "podman-python", "daytona0-python"),
    *("daytona-busybox", "modal-coreutils", "ssh-coreutils", "podman-busybox", "daytona0-coreutils"),
    *("e2b-python", "e2b-busybox"),
)


@everywhere
async def test_a_terminal_has_a_size_takes_keys_and_can_be_resized(sandbox, scratch):
    script = """
        test -t 0 -a -t 1 -a -t 2 && echo "$TERM $(stty size) $PWD"
        read -r name; echo "hello $name" >&2
        until [ "$(stty size)" = '40 120' ]; do sleep 0.1; done
        cat; exit 5
    """
    async with sandbox.spawn(["sh", "-c", script], cwd=scratch, terminal=Terminal(31, 97, "vt220")) as process:
        assert await read_until(process, b"\n") == f"vt220 31 97 {scratch}\r\n".encode()
        await process.send("é\x10~.\r".encode())
        await read_until(process, "hello é\x10~.\r\n".encode())
        await process.resize(40, 120)
        await process.close_stdin()
        rest = await drain(process)
        assert (rest.exit_code, rest.stderr) == (5, b"")
        await process.resize(24, 80)


@everywhere
async def test_ctrl_c_and_signals_reach_the_program_and_leaving_hangs_it_up(sandbox):
    script = "trap 'echo interrupted' INT; trap 'echo signalled' USR1; echo $$ ready; while :; do sleep 0.1; done"
    async with sandbox.spawn(["sh", "-c", script], terminal=Terminal()) as process:
        pid = int(re.search(rb"(\d+) ready", await read_until(process, b"ready"))[1])
        await process.send(b"\x03")
        await read_until(process, b"interrupted")
        await process.send_signal(signal.SIGUSR1)
        await read_until(process, b"signalled")
    await until_ended(sandbox, pid)


@pytest.mark.on("local")
async def test_a_background_job_does_not_keep_a_terminal_open_or_cost_its_last_words(sandbox):
    script = "(trap '' HUP; while echo noise; do :; done) & seq 20000; exit 3"
    async with sandbox.spawn(["sh", "-c", script], terminal=Terminal()) as process:
        result = await drain(process)
    assert (result.exit_code, b"20000\r\n" in result.stdout) == (3, True)


@pytest.mark.on("local")
async def test_what_needs_a_terminal_is_refused_without_one(sandbox):
    async with sandbox.spawn(["cat"]) as process:
        with fails(ErrorKind.INVALID_ARGUMENT, field="terminal"):
            await process.resize(24, 80)
        with fails(ErrorKind.UNSUPPORTED):
            await process.send_signal(signal.SIGINT)
        await process.close_stdin()
    for field, options in {"rows": {"terminal": Terminal(0, 80)}, "resume_within": {"resume_within": -1}}.items():
        with fails(ErrorKind.INVALID_ARGUMENT, field=field):
            async with sandbox.spawn(["true"], **options):
                pass
