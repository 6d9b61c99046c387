"""What the Direct remote cannot do, in a user's words."""

import logging
import os

log = logging.getLogger(__name__)

VERSIONS = "files are compared by size and modification time, so a same-size rewrite within {} can go unnoticed"
NAMES = "names that are not valid UTF-8 cannot be used (EILSEQ)"
LISTINGS = "a directory of more than {:,} entries cannot be listed (EOVERFLOW)"
HUGE_LISTING = "the directory has more entries than the provider can list"
EXTRAS = "FIFOs and sockets cannot be made (ENOTSUP), nor two names exchanged (EINVAL)"
NO_STAGING = "the sandbox has no writable temporary directory, so appends fail (EROFS) and large writes are unprotected"
NO_SHELL = (
    "the sandbox has no shell with the usual tools, so rename gives EXDEV, and links, chmod, chown, times and df "
    "give ENOTSUP, as may rmdir and readlink"
)
WHOLE_FILES = (
    "without a shell, files travel whole and are written in place: a cut link can leave half a file until the "
    "write is repeated, an append can overwrite a simultaneous one, and a new file gets the provider's mode"
)
LARGE_FILES = "without a shell, a file over 1 GiB cannot be read, patched or appended to (EFBIG)"


def describe(*, resolution_ns: int, has_shell: bool, has_staging: bool, listing_limit: int | None) -> tuple[str, ...]:
    # Without a shell the provider's resolution is never measured, and it may be whole seconds.
    always = [VERSIONS.format(f"{resolution_ns / 1e9 if has_shell else 1:g} s"), NAMES]
    if listing_limit:
        always.append(LISTINGS.format(listing_limit))
    if not has_shell:
        return (*always, NO_SHELL, WHOLE_FILES, LARGE_FILES)
    return (*always, EXTRAS) if has_staging else (*always, EXTRAS, NO_STAGING)


def refusal(code: int, path: bytes, limit: str) -> OSError:
    """The caller sees only an errno, so the reason goes to the log."""
    log.warning("%r: %s", os.fsdecode(path), limit)
    return OSError(code, limit)
