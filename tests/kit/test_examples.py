"""Every example runs."""

import re
import runpy
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.tcp import local_server
from tests.kit.conftest import LIVE

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_work_together(provider, address, tmp_path, monkeypatch, capsys):
    sandbox_id, root = address
    directory, ran = f"{root}/kit-test-{secrets.token_hex(6)}", set()

    def run(name, *arguments):
        # In this process, which has already paid to import the SDK.
        ran.add(name)
        monkeypatch.setattr(sys, "argv", [name, provider, sandbox_id, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    run("make_directory", directory)
    assert "DIRECTORY" in run("stat_path", directory)
    run("write_file", f"{directory}/a", "hello")
    run("copy_to_local", f"{directory}/a", tmp_path / "a")
    run("copy_from_local", tmp_path / "a", f"{directory}/b")
    assert run("read_file", f"{directory}/b") == "hello"
    assert run("list_directory", directory).split() == ["file", "5", "a", "file", "5", "b"]
    for path in (f"{directory}/a", f"{directory}/b", directory):
        run("remove", path)
    assert run("stat_path", directory) == f"{directory} does not exist\n"
    assert run("terminal", "sh", "-c", "test -t 0 && echo shown") == "shown\r\nexit status 0\n"
    unreachable = {"connect"} if LIVE or provider == "podman" else set()  # Their loopback is not this machine's.
    if not unreachable:
        with local_server() as (port, _):
            assert run("connect", port).endswith("front page")
    assert ran == {path.stem for path in EXAMPLES.glob("*.py")} - unreachable


def test_the_manuals_first_program_runs(tmp_path, capsys):
    manual = (EXAMPLES.parent / "docs" / "internals" / "kit.md").read_text()
    program = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    exec(program.replace("/tmp/kit-demo", str(tmp_path / "demo")), {})
    assert capsys.readouterr().out == "b'6 hello.txt\\n'\n"


@pytest.mark.on("daytona", "modal")
def test_a_program_that_uses_kit_exits_quietly(provider, address):
    command = [sys.executable, EXAMPLES / "stat_path.py", provider, *address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert "DIRECTORY" in result.stdout
