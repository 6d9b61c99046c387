"""The user unit under systemd itself, for a user who is not root."""

import hashlib
import re
import shlex
from pathlib import Path

from tests.installed.machine import HOME, eventually

ODD_NAME = """a b %h $HOME ${X} "q" 'é' \\n `id`"""
OLD_TEMPLATE = Path(__file__).with_name("template-of-0.1.0.service")
OWN_TEMPLATE = "~/.config/systemd/user/sandboxmount@.service"


def test_enable_restart_stop_while_busy_and_disable(machine, place):
    place.enable("--write-back -o noexec")
    assert place.show("FragmentPath").endswith("/lib/systemd/user/sandboxmount@.service")
    assert "link up" in place.show("StatusText")
    assert "noexec" in machine.user(f"findmnt -no OPTIONS {place.path}")
    assert machine.user("stat -c %a ~/.config/sandboxmount/*.env") == "600"

    machine.user(f"echo one >{place.path}/f; systemctl --user restart {place.unit}")
    assert (place.files / "f").read_text() == "one\n"
    machine.user(f"cd {place.path}; exec 3>>f; echo two >&3; systemctl --user stop {place.unit}")
    assert ((place.files / "f").read_text(), place.show("Result")) == ("one\ntwo\n", "success")
    place.assert_refuses_writes()
    assert re.search(rf"{place.path} +{place.source} +stopped", machine.user("sandboxmount status"))

    machine.user(f"sandboxmount {place.source} {place.path}; sandboxmount unmount {place.path}")
    place.assert_refuses_writes()
    machine.user(f"sandboxmount disable {place.path}")
    assert machine.user(f"stat -c %a {place.path}; ls -A {place.path}; find ~/.config ! -type d") == "750"
    assert "no mount is enabled" in machine.user(f"sandboxmount disable {place.path}", code=2)


def test_what_a_user_typed_stays_data(machine, place):
    path = shlex.quote(f"{HOME}/{ODD_NAME}")
    machine.user(f"mkdir {path}; touch {path}/stray")
    assert "hides 1 local file" in machine.user(f"sandboxmount enable {place.source} {path} '--local=a $b'")
    machine.user(f"cd {path}; echo one >f; mkdir 'a $b'")
    assert [each.name for each in place.files.iterdir()] == ["f"]
    assert machine.user(f"sandboxmount disable {path} >/dev/null; ls {path}") == "stray"


def test_a_killed_daemon_comes_back_and_delivers_its_change(machine, place):
    place.enable("--write-back")
    machine.user(f"echo one >{place.path}/f; sandboxmount sync {place.path}; cat {place.path}/f")
    with place.outage_with_a_change():
        eventually(lambda: re.search("link reconnecting, [1-9] unsent", place.show("StatusText")))
        machine.user(f"kill -9 {place.show('MainPID')}")
        eventually(lambda: "cannot reach ssh" in machine.root("journalctl -t sandboxmount -n 1"))
        place.assert_refuses_writes()
        status = machine.user("sandboxmount status")
        assert re.search(r"retrying +[1-9]\s.*cannot reach ssh", status, re.S), status
    place.wait_until_active()
    eventually(lambda: (place.files / "f").read_text() == "unsent\n")
    warnings = machine.root("journalctl -o cat -t sandboxmount -p warning")
    assert "sandboxmount: cannot reach ssh" in warnings
    assert "info:" not in warnings


def test_logout_unmounts_and_login_mounts(machine, place):
    place.enable("--write-back")
    machine.user(f"echo one >{place.path}/f")
    machine.root("pgrep -u user -f sandboxmount")
    machine.log_out()
    try:
        assert (place.files / "f").read_text() == "one\n"
        assert place.path not in machine.root("cat /proc/mounts")
        assert machine.root("pgrep -u user -f sandboxmount", code=1) == ""
        machine.root("systemctl stop box")
    finally:
        machine.log_in()
    with machine.outage():
        place.assert_refuses_writes()
    place.wait_until_active()
    assert machine.user(f"cat {place.path}/f") == "one"


def test_a_key_that_an_agent_gets_after_login_mounts(machine, place):
    place.source = place.source.replace("box", "agent-box", 1)
    said = place.enable(before='eval "$(ssh-agent)"; ssh-add ~/.ssh/key; trap "ssh-agent -k" EXIT')
    assert "temporary path" in said
    assert "SSH_AUTH_SOCK=" not in machine.user("cat ~/.config/sandboxmount/*.env")
    machine.log_out()
    machine.log_in()

    # After the second refusal it waits for minutes, unless an agent gets a key.
    eventually(lambda: place.show("NRestarts") == "1" and "Permission denied" in place.show("StatusText"))
    place.assert_refuses_writes()
    assert re.search("retrying .*Permission denied.*import-environment", machine.user("sandboxmount status"), re.S)
    doctor = machine.user("sandboxmount doctor", code=1)
    assert re.search("FAIL +service .*Permission denied", doctor)
    assert "agent-box" not in doctor
    assert place.show("NRestarts") == "1"
    machine.user('eval "$(ssh-agent)"; systemctl --user import-environment SSH_AUTH_SOCK; ssh-add ~/.ssh/key')
    place.wait_until_active()
    machine.user("pkill -x -u user ssh-agent")


def test_a_failed_unit_says_why_and_is_forgotten_once_disabled(machine, place):
    place.enable()
    place.files.rmdir()
    machine.user(f"systemctl --user restart {place.unit}", code=1)
    assert (place.show("ActiveState"), place.remote in place.show("StatusText")) == ("failed", True)
    assert "has given up" in machine.user(f"sandboxmount status {place.path}", code=2)
    place.assert_refuses_writes()
    machine.user(f"sandboxmount disable {place.path}")
    assert "sandboxmount" not in machine.user("systemctl --user list-units --all --plain 'sandboxmount@*'")
    assert "absent" in machine.user(f"sandboxmount enable local:/absent {place.path}", code=2)
    assert machine.user(f"stat -c %a {place.path}; find ~/.config ! -type d") == "750"


def test_the_service_gets_the_variables_that_enable_checked_with(machine, place):
    machine.user(r"""
        mkdir tools
        printf '#!/bin/sh\n[ "$AWS_PROFILE $TICKET" = "work 7" ] && exec ssh -W localhost:2222 box\n' >tools/gate
        chmod +x tools/gate
        printf 'Host gated-box\nProxyCommand gate\nIdentityFile ~/.ssh/key\n' >>.ssh/config
        umask 077; echo TICKET=7 >ticket.env
    """)
    place.source = place.source.replace("box", "gated-box", 1)
    shell = f"export PATH={place.path}/bin:~/tools:$PATH AWS_PROFILE=work TICKET=7 MODAL_TOKEN_ID=other"
    said = machine.user(f"{shell}; sandboxmount enable {place.source} {place.path} --timeout=10", code=2)
    assert re.search("not as a service.* lacks .*TICKET.*--env-file", said)
    place.enable("--env-file ticket.env", before=shell)
    assert place.is_mounted()
    settings = machine.user("cat ~/.config/sandboxmount/*.env")
    assert "MODAL" not in settings
    assert f"{place.path}/bin" not in settings


def test_a_made_mountpoint_outlasts_unmount_all_and_goes_with_disable(machine, place):
    enable = f"sandboxmount enable local:{place.path}"
    machine.user(f"{enable}; {enable} --read-only")
    name = machine.user("ls sandboxes")
    assert name == Path(place.path).name
    with machine.outage():
        machine.user(f"mkdir waits; sandboxmount enable {place.source} waits --timeout=1", code=1)
        machine.user("sandboxmount unmount --all")
    states = machine.user("systemctl --user list-units --plain --state=active,activating 'sandboxmount@*'")
    assert "sandboxmount" not in states
    assert "Permission denied" in machine.user(f"touch sandboxes/{name}/lost", code=1)
    assert machine.user(f"cd /; sandboxmount disable {name} >/dev/null; ls ~/sandboxes") == ""


def test_settings_and_a_template_of_an_earlier_release_keep_working(machine, place):
    """They are as release 0.1.0 wrote them, with the path of an agent that has ended."""
    digest = hashlib.sha256(place.path.encode()).hexdigest()[:8]
    instance = f"{Path(place.path).name}-{digest}"
    place.unit = f"sandboxmount@{instance}.service"
    settings = (
        f'SOURCE="{place.source.replace("box", "agent-box", 1)}"\nMOUNTPOINT="{place.path}"\n'
        'OPTIONS="write_back,ttl=0.25,cache_size=1073741824"\nPROGRAM="/usr/bin/sandboxmount"\n'
        'SSH_AUTH_SOCK="/tmp/ssh-XXXXXXgone/agent.1"\n'
    )
    machine.user(f"""
        mkdir -p ~/.config/systemd/user ~/.config/sandboxmount other
        printf %s {shlex.quote(OLD_TEMPLATE.read_text())} >{OWN_TEMPLATE}
        printf %s {shlex.quote(settings)} >~/.config/sandboxmount/{instance}.env
        eval "$(ssh-agent)"; ssh-add ~/.ssh/key; systemctl --user import-environment SSH_AUTH_SOCK
        systemctl --user daemon-reload; systemctl --user enable --now {place.unit}
        echo one >{place.path}/f; systemctl --user stop {place.unit}
    """)
    assert (place.files / "f").read_text() == "one\n"
    place.assert_refuses_writes()

    machine.user(f"sandboxmount enable local:/etc other; test ! -e {OWN_TEMPLATE}")
    assert machine.user("find ~/.config/systemd -xtype l") == ""
    machine.user(f"systemctl --user start {place.unit}; pkill -x -u user ssh-agent")
    assert (place.show("SyslogIdentifier"), place.show("UnitFileState")) == ("sandboxmount", "enabled")
    assert machine.user(f"sandboxmount disable {place.path} >/dev/null; stat -c %a {place.path}") == "750"


def test_enable_warns_of_a_credential_that_will_lapse(machine, place):
    variables = "DAYTONA_JWT_TOKEN=a.b.c DAYTONA_PROJECT_ID=project DAYTONA_V2_API_URL=http://127.0.0.1:9"
    said = machine.user(f"{variables} sandboxmount enable sbx_1 {place.path} --timeout=1", code=1)
    assert "DAYTONA_JWT_TOKEN expires" in said
    # A sandbox that cannot be reached yet is still enabled.
    assert "enabled, but has not started" in said
    assert 'DAYTONA_JWT_TOKEN="a.b.c"' in machine.user("cat ~/.config/sandboxmount/*.env")


def test_an_fstab_mount_has_delivered_and_ended_when_it_has_stopped(machine, place):
    machine.root(
        """
        mkdir /mnt/box
        echo "$1 /mnt/box fuse.sandboxmount noauto,_netdev,write_back 0 0" >>/etc/fstab
        systemctl daemon-reload
        systemctl start mnt-box.mount
        head -c 20000000 /dev/zero >/mnt/box/f
        pgrep -u root -x sandboxmount
        systemctl stop mnt-box.mount
        test "$(stat -c %s "$2/f")" = 20000000
        test -z "$(pgrep -u root -x sandboxmount)"
        """,
        place.source,
        place.remote,
    )
    assert "remains running" not in machine.root("journalctl -o cat -u mnt-box.mount")
    machine.user(f"sandboxmount {place.source} {place.path}; umount {place.path}")
    assert not place.is_mounted()
