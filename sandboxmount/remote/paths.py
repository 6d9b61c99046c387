"""Absolute, normalised sandbox paths as bytes. Cheaper than posixpath, and these are on every hot path."""

from collections.abc import Iterator

NAME_MAX = 255
PATH_MAX = 4095

_PSEUDO_ROOTS = (b"/proc", b"/sys", b"/dev")


def join(directory: bytes, name: bytes) -> bytes:
    return directory + name if directory == b"/" else directory + b"/" + name


def split(path: bytes) -> tuple[bytes, bytes]:
    """The inverse of `join`. The parent of "/" is the empty path."""
    if path == b"/":
        return b"", b""
    directory, _, name = path.rpartition(b"/")
    return directory or b"/", name


def parent(path: bytes) -> bytes:
    return split(path)[0]


def ancestors(path: bytes) -> Iterator[bytes]:
    """Nearest first."""
    while path := parent(path):
        yield path


def within(path: bytes, top: bytes) -> bool:
    """Whether `path` is `top` or lies below it."""
    return path.startswith(top) and (len(path) == len(top) or top == b"/" or path[len(top)] == ord("/"))


def common_ancestor(first: bytes, second: bytes) -> bytes:
    while not within(second, first):
        first = parent(first)
    return first


def is_pseudo(path: bytes) -> bool:
    """Whether sizes and times there say nothing about contents, and reading may have effects."""
    return path.startswith(_PSEUDO_ROOTS) and any(within(path, root) for root in _PSEUDO_ROOTS)


def has_generated_contents(path: bytes) -> bool:
    """Whether the sandbox's kernel makes up the contents there. /dev/shm holds ordinary files."""
    return is_pseudo(path) and not within(path, b"/dev/shm")


def is_name(name: bytes) -> bool:
    """Whether a directory could hold an entry called `name`."""
    return 0 < len(name) <= NAME_MAX and name not in (b".", b"..") and b"/" not in name and b"\0" not in name


REPLACEMENT_CHARACTER = "\N{REPLACEMENT CHARACTER}".encode()


def may_be_mangled(path: bytes) -> bool:
    """Whether a provider may have reported this in the place of a path that is not UTF-8."""
    return REPLACEMENT_CHARACTER in path
