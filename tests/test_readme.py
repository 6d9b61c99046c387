"""Types the README's sitting into a shell, with an sshd on loopback as `devbox`, and compares what it prints."""

import re
import shlex
from pathlib import Path

from tests.daemon.support import place  # noqa: F401
from tests.harness.servers import REPOSITORY
from tests.harness.ssh import HOST


def sitting():
    return re.search(r"```console\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1]


def script_for(text):
    """Each command is echoed before it runs, so the output is a transcript like the README's."""
    typed = [line for line in text.splitlines() if line.startswith("$ ")]
    return "\n".join(["exec 2>&1; umask 022", *(f"printf '%s\\n' {shlex.quote(line)}\n{line[2:]}" for line in typed)])


def with_devbox(environment, config):
    *_, original = shlex.split(environment["SANDBOXMOUNT_SSH_COMMAND"])
    config.write_text(Path(original).read_text().replace(f"Host {HOST}\n", "Host devbox\n"))
    return environment | {"SANDBOXMOUNT_SSH_COMMAND": f"ssh -F {shlex.quote(str(config))}"}


def test_the_sitting_prints_what_the_readme_shows(place, tmp_path):  # noqa: F811
    mount = place("ssh")
    (home := tmp_path / "home").mkdir()
    environment = with_devbox(mount.env, tmp_path / "ssh_config") | {"HOME": str(home)}
    try:
        done = mount.user.run("bash", "-ec", script_for(sitting()), env=environment)
    finally:
        left = list(home.glob("sandboxes/*"))
        for path in left:
            mount.cli("unmount", "--force", "--keep", path)
    assert done.stdout.replace(str(home), "/home/you").splitlines() == sitting().splitlines()
    assert (done.returncode, left) == (0, [])
    assert (mount.box.backing / "greet.sh").read_text() == "echo hello\n"
    logs = "".join(file.read_text() for file in mount.state.glob("state/sandboxmount/logs/*"))
    assert logs
    assert "Traceback" not in logs


def test_the_readme_names_the_command_that_ci_tests_with():
    command = (REPOSITORY / ".ci/run").read_text().splitlines()[-1]
    assert f"`{command}`" in (REPOSITORY / "README.md").read_text()
