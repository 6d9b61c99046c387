"""Finding out about a sandbox on connecting."""

import errno
import posixpath
import secrets
from contextlib import suppress
from dataclasses import dataclass

import trio

from sandboxmount.remote import paths
from sandboxmount.remote.clock import Clock
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.names import as_text
from sandboxmount.remote.direct.shell import NoShell, Shell, numbers, parse_time
from sandboxmount.remote.direct.stats import (
    StatFormat,
    parse_accounts,
    parse_stat_line,
    reported_mtime_ns,
    safe_resolution,
)
from sandboxmount.remote.errors import BadReply, os_error
from sandboxmount.remote.model import UNKNOWN_ID, User, is_link_target
from sandboxmount.remote.pool import Pool

_TABLE_BYTES = 1 << 20
_MOST_LINKS = 40


@dataclass(frozen=True)
class Survey:
    root: bytes
    user: User
    stat_format: StatFormat
    staging: bytes | None = None
    clock: Clock | None = None  # None if there is no usable shell.


async def survey(pool: Pool, root: bytes, owner: str) -> Survey:
    with suppress(NoShell):
        if found := await _with_shell(pool, root, owner):
            return found
    return await _without_shell(pool, root)


async def _with_shell(pool: Pool, root: bytes, owner: str) -> Survey | None:
    asked_at = trio.current_time()
    reply = await Shell(pool).run(["survey"], {"root": root, "owner": owner}, output=2 * _TABLE_BYTES)
    if reply.verdict == b"unfit":
        return None
    reply.require_ok()
    fields = reply.output.split(b"\0")
    if len(fields) < 6:
        raise BadReply("the sandbox's description of itself was cut short")
    now, resolved, staging, identity, users, groups = fields[:6]
    time = parse_time(now)
    clock = Clock(time.resolution)
    clock.observe(time.seconds, asked_at, trio.current_time())
    ids = numbers(identity)
    if len(ids) < 2 or max(ids) > UNKNOWN_ID:
        raise BadReply("the sandbox did not say who its user is")
    resolved, staging = _normalise(resolved), staging and _normalise(staging)

    # The snippet has just looked at the same directory.
    reported = reported_mtime_ns(await Files(pool, StatFormat()).describe(staging or resolved))
    resolution_ns = safe_resolution(reported, parse_stat_line(reply.details).mtime_ns)
    stat_format = StatFormat(parse_accounts(users), parse_accounts(groups), resolution_ns)
    return Survey(resolved, User(ids[0], ids[1], frozenset(ids[2:])), stat_format, staging or None, clock)


async def _without_shell(pool: Pool, root: bytes) -> Survey:
    files = Files(pool, StatFormat())
    users, groups = await _read_accounts(files, b"/etc/passwd"), await _read_accounts(files, b"/etc/group")
    files = Files(pool, StatFormat(users, groups))
    root = await _resolve(files, root)
    await files.find(paths.join(root, secrets.token_hex(8).encode()))  # EACCES if the root is not searchable.
    # A process owns its own entries in /proc. Failing that, the root's owner is the best guess.
    try:
        ours = await files.stat(b"/proc/self/status")
    except OSError:
        ours = await files.stat(root)
    return Survey(root, User(ours.uid, ours.gid, frozenset({ours.gid})), files.stat_format)


async def _read_accounts(files: Files, table: bytes) -> dict[str, int]:
    try:
        return parse_accounts(await files.read(table, _TABLE_BYTES))
    except OSError:
        return {}


async def _resolve(files: Files, root: bytes) -> bytes:
    """Follows only the last component: the others work as they are."""
    for _ in range(_MOST_LINKS):
        found = await files.stat(root)
        if found.is_directory:
            return root
        if not found.is_symlink:
            raise os_error(errno.ENOTDIR)
        if found.target is None:
            raise OSError(errno.ENOTSUP, "it is a symlink that cannot be read without a shell; name its target")
        root = _normalise(posixpath.join(paths.parent(root), found.target))
    raise os_error(errno.ELOOP)


def _normalise(path: bytes) -> bytes:
    if not (path.startswith(b"/") and is_link_target(path)):
        raise BadReply("the sandbox named a directory that cannot exist")
    return posixpath.normpath("/" + as_text(path).lstrip("/")).encode()
