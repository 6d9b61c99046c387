"""Writes a tree outside the mount, where nothing guards the user from what the sandbox wrote."""

import os
from pathlib import Path
from typing import BinaryIO

from sandboxmount.history.files import Files
from sandboxmount.history.records import DIRECTORY, LINK, Version
from sandboxmount.vfs.git_files import UNTRUSTED, could_be_head
from sandboxmount.vfs.link_rule import contain


class Export:
    """It overwrites nothing, and makes no repository for git to obey. `destination` is to stand for `top`."""

    def __init__(self, destination: Path, top: bytes) -> None:
        self.files = 0
        self.problems: dict[bytes, str] = {}
        self._top = top
        self._name = b"/" + os.fsencode(destination.name)
        self._local = Files(destination.parent, b"/")

    def write(self, version: Version, data: bytes | BinaryIO) -> None:
        names = [
            b".git" + UNTRUSTED if name.lower() == b".git" else name
            for name in version.path[len(self._top) :].split(b"/")
            if name
        ]
        path = b"/".join([self._name, *names])
        if (
            version.kind == LINK
            and isinstance(data, bytes)
            and not (data := contain(data, self._top, len(names) - 1) or b"")
        ):
            self.problems[version.path] = "it is a link that leads out of the copy"
            return
        if names and could_be_head(path, data):
            path += UNTRUSTED
        try:
            self._local.make(version._replace(path=path, mode=version.mode & 0o755), data)
            self.files += version.has_contents
        except OSError as error:
            if not (isinstance(error, FileExistsError) and version.kind == DIRECTORY):
                self.problems[version.path] = error.strerror or ""
