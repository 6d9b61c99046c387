"""Files on this machine that git is sent to in place of the sandbox's. Nothing else is ever in their directory."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cachetools

# Two are left out, since git acts differently if they so much as exist. Both need config that is hidden.
HOOK_NAMES = (
    b"applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg "
    b"post-commit pre-rebase post-checkout post-merge pre-push pre-receive update post-receive post-update "
    b"reference-transaction pre-auto-gc post-rewrite sendemail-validate post-index-change "
    b"p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit"
).split()
_MOST = 1000
# The paths are the sandbox's to choose, so they are read from a file. Most hooks do not exist, and that is found here.
_OF_DIRECTORY = b"""{ IFS= read -r here; IFS= read -r there; } <"${0%%/*}/paths" || exit
name=${1##*/}; hook=$here/$name; shift
[ -z "$here" ] || [ -e "$hook" ] || { [ -L "$here" ] && [ ! -d "$here" ]; } ||
    case $(LC_ALL=C ls -d -- "$hook" 2>&1) in *": No such file or directory" | *": Not a directory") exit 0 ;; esac
[ -n "$here" ] || exec %(command)s --there -- "$there/$name" "$@"
exec %(command)s -- "$hook" "$@"
"""


class _Made(cachetools.LRUCache[Path, None]):
    def popitem(self) -> tuple[Path, None]:
        shutil.rmtree((oldest := super().popitem())[0], ignore_errors=True)
        return oldest


class StandIns:
    """`hook_command` takes a hook's path and its arguments.

    Each file is checked whenever it is named, since a program that followed a link to it may have written there.
    """

    def __init__(self, directory: Path, hook_command: Sequence[str]) -> None:
        self._directory = directory
        self._command = os.fsencode(shlex.join(hook_command))
        self._made = _Made(_MOST)
        shutil.rmtree(directory, ignore_errors=True)

    def holds(self, path: bytes) -> bool:
        return path.startswith(bytes(self._directory) + b"/")

    def hook_text(self) -> bytes:
        return self._starter({b"run": b'exec %s -- "$@"\n' % self._command})

    def linked_hook(self) -> bytes:
        return self._make({HOOK_NAMES[0]: self.hook_text()}) + b"/" + HOOK_NAMES[0]

    def hooks_directory(self, here: bytes, there: bytes) -> bytes:
        """`here` is empty if the directory is only in the sandbox. Neither may hold a newline."""
        files = {b"run": _OF_DIRECTORY % {b"command": self._command}, b"paths": b"%s\n%s\n" % (here, there)}
        return self._make(dict.fromkeys(HOOK_NAMES, self._starter(files)))

    def hook_command(self, stored: bytes) -> bytes:
        """For a hook that the config defines. Git gives such a command to a shell, with the hook's arguments."""
        run = b'exec %s --there -- /bin/sh -c "$(cat "${0%%/*}/command")" hook "$@"\n' % self._command
        place = self._make({b"run": run, b"command": stored + b' "$@"'})
        return os.fsencode(shlex.join(["/bin/sh", os.fsdecode(place) + "/run"]))

    def included_config(self, text: bytes) -> bytes:
        return self._make({b"config": text}) + b"/config"

    def worktree(self, stored: bytes) -> bytes:
        """Git prunes a worktree whose `.git` it does not find."""
        return self._make({b".git": b"", b"in-the-sandbox": stored + b"\n"}) + b"/.git"

    def stored_worktree(self, shown: bytes) -> bytes | None:
        """The inverse of `worktree`."""
        place = Path(os.fsdecode(shown)).parent
        if place in self._made:
            with suppress(OSError):
                return (place / "in-the-sandbox").read_bytes().removesuffix(b"\n")
        return None

    def _starter(self, files: dict[bytes, bytes]) -> bytes:
        """The kernel reads this line and passes the hook's path to `run`, so no shell ever opens the hook itself."""
        return b"#!/bin/sh %s/run\n" % self._make(files)

    def _make(self, files: dict[bytes, bytes]) -> bytes:
        place = self._directory / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
        self._made[place] = None
        with suppress(OSError):
            if {os.fsencode(each.name): each.read_bytes() for each in place.iterdir()} == files:
                return bytes(place)
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(parents=True)
        for name, text in files.items():
            (file := place / os.fsdecode(name)).write_bytes(text)
            file.chmod(0o500 if name in HOOK_NAMES else 0o400)
        return bytes(place)
