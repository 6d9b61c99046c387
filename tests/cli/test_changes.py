"""`sandboxmount changes`"""

import contextlib
import json
import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import click

from sandboxmount.cli.changes import line_for
from tests.harness.mounts import mounted
from tests.harness.trees import make_files


@contextlib.contextmanager
def following(mount, *arguments, cwd="/"):
    """The command, once it says that it is watching."""
    command = ["timeout", "--foreground", "60", "env", f"--chdir={cwd}", "sandboxmount", "changes", *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=mount.env, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert "until Ctrl-C" in process.stderr.readline()
            yield process
        finally:
            process.terminate()


def test_json_on_a_read_only_mount_until_it_is_unmounted(make_box, tmp_path):
    box = make_box("daytona")
    make_files(box.backing, "top/deep/er/f")
    with (
        mounted(box, tmp_path, ["--read-only"]) as mount,
        following(mount, "--json", cwd=mount.path / "top") as process,
    ):
        assert json.loads(mount.cli("status", "--json", mount.path).stdout)[0]["watchers"] == 1
        (box.backing / "top/deep/er/f").rename(box.backing / "top/two\nlines")
        change = json.loads(process.stdout.readline())
        assert abs(datetime.fromisoformat(change.pop("time")) - datetime.now(UTC)) < timedelta(minutes=1)
        assert change == {"kind": "renamed", "path": "two\nlines", "old_path": "deep/er/f"}
        assert mount.cli("unmount", mount.path).returncode == 0
        assert process.wait() == 0
        assert "has been unmounted" in process.stderr.read()


def test_text_is_escaped_and_ctrl_c_or_a_closed_pipe_ends_it_quietly(make_box, tmp_path):
    box = make_box("local")
    with mounted(box, tmp_path) as mount:
        with following(mount, f"{mount.path}/") as process:
            (box.backing / os.fsdecode(b"\x1b[2J\xff")).mkdir()
            assert process.stdout.readline().split()[1:] == ["created", "\\x1b[2J\\xff"]
            process.send_signal(signal.SIGINT)
            assert process.wait() == 128 + signal.SIGINT
            assert "Traceback" not in process.stderr.read()
        with following(mount, mount.path) as process:
            process.stdout.close()
            (box.backing / "more").mkdir()
            assert process.wait() == 128 + signal.SIGPIPE
            assert "Error" not in process.stderr.read()


def test_a_path_that_cannot_be_followed_names_the_cause(make_box, tmp_path):
    box = make_box("local")
    make_files(box.backing, "file")
    with mounted(box, tmp_path, ["--local=.venv"]) as mount:
        causes = {"missing": "No such file", "file": "Not a directory", ".venv": "--local", "..": "not in a mounted"}
        for name, cause in causes.items():
            done = mount.cli("changes", mount.path / name)
            assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_the_kind_is_coloured_unless_no_color_is_set(monkeypatch):
    change = {"time": "2026-01-01T00:00:00+00:00", "kind": "renamed", "path": "new", "old_path": "old"}
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = line_for(change)
    monkeypatch.setenv("NO_COLOR", "1")
    assert coloured != click.unstyle(coloured) == line_for(change)
    assert line_for(change).endswith("renamed   old -> new")
