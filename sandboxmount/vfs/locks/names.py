"""Which files are locks, going by their names."""

import re

LOCK_SUFFIX = b".lock"

_OTHER_LOCKS = re.compile(rb"[/._-](lock|lockfile|lck|pid)$", re.IGNORECASE)
_REF = re.compile(rb"/refs/(heads|notes|remotes|tags)/")

# Package managers record versions in these. They are ordinary files, which are copied and unpacked with a project.
_MANIFESTS = frozenset(
    b"""
    Berksfile Brewfile Cargo Chart Gemfile Gopkg MODULE.bazel Manifest Package Pipfile Podfile Policyfile Puppetfile
    buf bun composer conan deno devbox devenv dvc flake glide helmfile mise mix nimble paket pdm pixi poetry pubspec
    rebar renv requirements requirements-dev shard spack spago stack.yaml symfony uv yarn
    """.split()
)


def is_lock(path: bytes, *, is_directory: bool = False) -> bool:
    if not path.endswith(LOCK_SUFFIX):
        return not is_directory and bool(_OTHER_LOCKS.search(path[-10:])) and not _REF.search(path)
    # A branch may have any name, and git locks it by that.
    return path.rpartition(b"/")[2].removesuffix(LOCK_SUFFIX) not in _MANIFESTS or bool(_REF.search(path))
