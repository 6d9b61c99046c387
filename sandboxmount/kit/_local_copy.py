"""The local side of a copy, which follows the same rules on every provider."""

import contextlib
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from sandboxmount.kit._checks import invalid
from sandboxmount.kit._errors import check_size, from_os_error

LocalPath = str | os.PathLike[str]


@contextlib.contextmanager
def local_errors() -> Iterator[None]:
    """Keep a missing or full local disk from being blamed on the sandbox."""
    try:
        yield
    except OSError as error:
        raise from_os_error(error, field="local_path") from error


def _absolute(local_path: LocalPath) -> Path:
    text = os.fspath(local_path) if isinstance(local_path, os.PathLike) else local_path
    if not isinstance(text, str) or not text or "\0" in text:
        raise invalid("local_path", "must be a path")
    if text.endswith("/"):
        raise invalid("local_path", f"must name a file, not a directory: {text}")
    return Path(text).absolute()


def _require_regular(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):
        raise invalid("local_path", f"must be a regular file: {path}")


def check_source(local_path: LocalPath) -> Path:
    with local_errors():
        source = _absolute(local_path)
        _require_regular(source)
        source.open("rb").close()
    return source


def check_destination(local_path: LocalPath) -> Path:
    with local_errors():
        destination = _absolute(local_path)
        with contextlib.suppress(FileNotFoundError):
            _require_regular(destination)
    return destination


@contextlib.contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yield an empty sibling file, which takes the destination's name and mode if the block succeeds."""
    partial = destination.with_name(f".kit-{secrets.token_hex(8)}")
    with local_errors():
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            kept_mode = destination.stat().st_mode & 0o777
        except FileNotFoundError:
            kept_mode = None
        # What replaces a private file is private while it arrives, too.
        partial.touch(0o666 if kept_mode is None else 0o600, exist_ok=False)
    try:
        yield partial
        with local_errors():
            if kept_mode is not None:
                partial.chmod(kept_mode)
            partial.replace(destination)
    except BaseException:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


@contextlib.contextmanager
def writing(partial: Path, limit: int | None) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that adds bytes to the file."""

    def store(data: bytes) -> None:
        check_size(file.tell() + len(data), limit)
        with local_errors():
            file.write(data)
            file.flush()

    with local_errors():
        file = partial.open("r+b")
    try:
        yield store
    finally:
        with local_errors():
            file.close()
