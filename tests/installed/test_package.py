"""What the .deb and the wheels hold, and an upgrade under a running mount."""

import re

from sandboxmount.cli.program import program
from tests.installed.machine import checked, eventually

TOP = "/usr/lib/sandboxmount"
# Its protocol differs, and nothing that a daemon starts or reads late would work for the old one.
_NEXT_RELEASE = r"""
dpkg-deb --raw-extract /root/dist/*.deb /root/next
cd /root/next
sed -i 's/^Version: .*/Version: 99/' DEBIAN/control
cd usr/lib/sandboxmount/files/lib/*/site-packages
rm -r daytona* modal* e2b* obstore* pyqwest* sandboxmount/control/__pycache__
sed -i 's/^VERSION = .*/VERSION = 99/' sandboxmount/control/protocol.py
find sandboxmount -path '*script*.py' -type f -exec truncate -s 0 {} +
dpkg-deb -Znone --build /root/next /root/next.deb
"""


def test_the_deb_brings_all_that_it_needs(machine):
    assert machine.root("for name in cc gcc c++ clang; do command -v $name || true; done") == ""
    machine.root("command -v fusermount3; command -v diff; command -v diff3")
    assert machine.root("dpkg --verify sandboxmount") == ""
    imports = "import modal, sandboxmount.kit.providers.e2b.backend, sandboxmount.kit.providers.daytona.v0"
    machine.user(f"{TOP}/current/bin/python -I -c '{imports}'")

    licences = (machine.files / "usr/share/doc/sandboxmount/copyright").read_text()
    bundled = [path.name for path in machine.files.glob(f"{TOP[1:]}/files/lib/*/site-packages/*.dist-info")]
    assert len(re.findall(r"(?m)^={79}\n\S+ \d\S*$", licences)) == len(bundled) - 1
    assert re.search(r"(?s)\npyfuse3 .*GNU (LESSER|LIBRARY) GENERAL PUBLIC", licences, re.I)


def test_the_manual_has_every_command_and_the_shells_their_completions(machine):
    manual = checked(["zcat", machine.files / "usr/share/man/man1/sandboxmount.1.gz"]).replace("\\-", "-")
    for name in set(program.list_commands(None)) - {"hook"}:
        assert f".SS sandboxmount {name} " in manual
    assert "--write-back" in manual
    assert ".SS sandboxmount unsent export " in manual

    offered = machine.user("""
        . /usr/share/bash-completion/completions/sandboxmount
        COMP_WORDS=(sandboxmount disa) COMP_CWORD=1
        _sandboxmount_completion sandboxmount
        echo "${COMPREPLY[@]}"
    """)
    assert offered == "disable"
    assert (machine.files / "usr/share/zsh/vendor-completions/_sandboxmount").read_text().startswith("#compdef")
    assert "fish_complete" in (machine.files / "usr/share/fish/vendor_completions.d/sandboxmount.fish").read_text()


def test_an_upgrade_under_a_running_mount_loses_nothing(machine, place):
    place.enable("--write-back")
    daemon = place.show("MainPID")
    machine.root(
        r"""
        cd "$1"; git init -q --template=; mkdir .git/hooks
        printf '#!/bin/sh\nid -un >hooked\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        chown -R box: .
        """,
        place.remote,
    )
    machine.user(f"sandboxmount refresh {place.path}; echo one >{place.path}/f; sandboxmount sync {place.path}")
    machine.root(_NEXT_RELEASE)
    try:
        with place.outage_with_a_change():
            assert "keep the earlier release" in machine.root("dpkg --install /root/next.deb")
        advice = machine.user(f"sandboxmount exec -C {place.path} -- true", code=125)
        assert f"systemctl --user restart {place.unit.removesuffix('.service')}" in advice
        eventually(lambda: (place.files / "f").read_text() == "unsent\n")
        machine.user(f"cd {place.path}; git -c user.name=User -c user.email=user@localhost commit --allow-empty -m one")
        assert (place.files / "hooked").read_text() == "box\n"
        assert place.show("MainPID") == daemon
        machine.user(f"echo last >{place.path}/g; sandboxmount unmount {place.path}")
        assert (place.files / "g").read_text() == "last\n"
        eventually(lambda: place.show("ActiveState") == "inactive")

        machine.root(f"dpkg --remove sandboxmount; test ! -e {TOP}")
    finally:
        machine.root("dpkg --install /root/dist/*.deb")
