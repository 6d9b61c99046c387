"""A container that boots systemd, with the .deb installed, a user who logs in by ssh, and a host for them to mount."""

import contextlib
import os
import shutil
import subprocess

from tests.harness.environment import AUTHORITIES
from tests.harness.servers import REPOSITORY
from tests.harness.waiting import wait_for

HOME = "/home/user"
_SET_UP = r"""
useradd -m -p '*' -s /bin/bash user
useradd -m -p '*' box
for name in root user; do
    home=$(getent passwd $name | cut -d: -f6)
    mkdir -p $home/.ssh
    ssh-keygen -q -t ed25519 -N '' -f $home/.ssh/key
    echo "[localhost]:2222,localhost $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >$home/.ssh/known_hosts
    printf '%s\n' 'Host box' 'IdentityFile ~/.ssh/key' 'Host box agent-box gated-box' \
        'HostName localhost' 'Port 2222' 'User box' >$home/.ssh/config
done
cp /root/.ssh/key.pub /home/user/.ssh/authorized_keys
mkdir /home/box/.ssh
cat /root/.ssh/key.pub /home/user/.ssh/key.pub >/home/box/.ssh/authorized_keys
chown -R user: /home/user
chown -R box: /home/box

cat >/etc/systemd/system/box.service <<END
[Unit]
After=ssh.service
StartLimitIntervalSec=0
[Service]
Type=notify
ExecStart=/usr/sbin/sshd -D -p 2222 -o UsePAM=no -o PidFile=none
END
mkdir -p /etc/systemd/user/sandboxmount@.service.d /etc/systemd/logind.conf.d
printf '[Service]\nRestartSec=1\n' >/etc/systemd/user/sandboxmount@.service.d/sooner.conf
printf '[Login]\nUserStopDelaySec=0\n' >/etc/systemd/logind.conf.d/sooner.conf
rm -f /etc/systemd/system/timers.target.wants/*
"""


def checked(command, code=0, seconds=120, **options):
    """Returns both streams together. `code` may be None, for any."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=seconds,
        check=False,
        **options,
    )
    assert code in (None, done.returncode), f"{command} gave {done.returncode}:\n{done.stdout}"
    return done.stdout.strip()


def eventually(condition):
    return wait_for(condition, seconds=90, pause=0.25)


class Machine:
    def __init__(self, directory):
        self.files = directory / "root"
        store = [f"--{name}={directory}/{name}-of-podman" for name in ("root", "runroot", "tmpdir")]
        options = ["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=runc"]
        self._podman = ["env", "-u", "CONTAINER_HOST", "podman", *store, *options]

    def root(self, script, *arguments, code=0):
        return checked([*self._podman, "exec", "machine", "sh", "-ec", script, "sh", *arguments], code)

    def user(self, script, code=0):
        """Runs in the user's login session. The socket is all that ssh may use."""
        ssh = ["ssh", "-F/dev/null", "-Slogin", "-oProxyCommand=false", "machine"]
        return checked([*ssh, f"set -e\n{script}"], code, cwd=self.files / "root")

    def log_in(self):
        self.root("ssh -i /root/.ssh/key -M -S /root/login -fN user@localhost >/dev/null 2>&1")
        eventually(lambda: "/run/user/" in self.user("systemctl --user show-environment", code=None))

    def log_out(self):
        self.root("ssh -S /root/login -O exit machine")
        eventually(lambda: self.root("systemctl is-active user@1000.service", code=None) in ("inactive", "failed"))

    @contextlib.contextmanager
    def outage(self):
        self.root("systemctl stop box")
        try:
            yield
        finally:
            self.root("systemctl start box")

    @contextlib.contextmanager
    def booted(self):
        run = ["run", "--detach", "--name=machine", "--systemd=always", "--network=none", "--http-proxy=false"]
        run += ["--cap-add=SYS_ADMIN", "--device=/dev/fuse", "--security-opt=apparmor=unconfined"]
        run += ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
        try:
            checked([*self._podman, *run, "--rootfs", self.files, "/sbin/init"])
            eventually(lambda: self.root("systemctl is-system-running", code=None) in ("running", "degraded"))
            self.root("systemctl start ssh box")
            self.log_in()
            yield
        finally:
            checked([*self._podman, "rm", "--force", "--all", "--time=0"])


@contextlib.contextmanager
def installed(directory):
    """Builds the package, and yields a running machine that has it. Its /root/dist holds all that was built."""
    machine = Machine(directory)
    # The tests' own settings trust no certificate, and building needs the package indexes.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SSL_CERT_")}
    env |= AUTHORITIES | {"COMPRESSION": "-Zzstd -z1"}
    try:
        if built := os.environ.get("SANDBOXMOUNT_DIST"):
            shutil.copytree(built, directory / "dist")
        else:
            checked([REPOSITORY / "packaging/build", directory / "dist"], seconds=600, env=env)
        (package,) = directory.glob("dist/*.deb")
        checked([REPOSITORY / "scripts/make-test-root", package, machine.files], seconds=600, env=env)
        shutil.move(directory / "dist", machine.files / "root/dist")
        shutil.copy(shutil.which("git"), machine.files / "usr/bin")  # Its package would bring Perl.
        checked(["chroot", machine.files, "sh", "-ec", _SET_UP], env={"PATH": "/usr/sbin:/usr/bin"})
        with machine.booted():
            yield machine
    finally:
        checked(["rm", "-rf", "--one-file-system", machine.files])
