"""Changes made by a snippet: the receipt, the comparison and the change itself are one call."""

import base64
import errno
import math
import re
import secrets
from collections.abc import Iterator, Sequence
from decimal import Decimal

import trio

from sandboxmount.remote import paths, rule
from sandboxmount.remote.changes import RENAME_NOREPLACE, Change, Op, Outcome
from sandboxmount.remote.clock import Clock
from sandboxmount.remote.direct import limits
from sandboxmount.remote.direct.files import Files
from sandboxmount.remote.direct.shell import Reply, Shell, Value, parse_time
from sandboxmount.remote.direct.stats import MICROSECOND, SECOND
from sandboxmount.remote.errors import BadReply, RequestEnded, StagingLost, os_error
from sandboxmount.remote.model import is_link_target
from sandboxmount.remote.transport import Step

# Kit carries an argv of 65,536 characters everywhere. That must also hold the snippet, paths and names to forget.
INLINE_LIMIT = 12 << 10
_LONGEST_LISTS = 6 << 10

_BLOCK = 1 << 20
_LATEST_DEADLINE = 1e15  # Seconds. In milliseconds it still fits the shell's arithmetic.
_MOST_TIDIED = 2000  # In one call.
_DETAILS = re.compile(rb"([01]) ([012])(?: ([^#]+))?(?: #(\d{1,20}))?")  # See `succeed` in once.sh.
_DEFAULT_MODES = {Op.MKDIR: 0o755}


class ShellChanges:
    def __init__(self, files: Files, shell: Shell, clock: Clock, staging: bytes | None) -> None:
        self._files = files
        self._shell = shell
        self._clock = clock
        self._staging = staging

    def can_carry(self, step: Step) -> bool:
        """With nowhere to stage, only what fits in arguments reaches the snippet."""
        fits = step.change.length <= INLINE_LIMIT and len(_layout(step.change)) <= _LONGEST_LISTS
        return fits or self._staging is not None

    async def apply(self, step: Step, expires: float, forget: Sequence[str]) -> Outcome:
        change = step.change
        try:
            op_arguments = await self._write_arguments(step) if change.op is Op.WRITE else self._name_arguments(change)
        except OSError as error:
            return Outcome(error.errno or errno.EIO, reached_sandbox=False)
        arguments: dict[str, Value] = {
            "op": change.op.value,
            "id": change.id,
            "staging": self._staging,
            "forget": " ".join(forget),
            "path": change.path,
            **dict(zip(("parent", "other_parent"), (*_parents(change), None, None), strict=False)),
            "plan": rule.plan(change),
            "base": self._files.stat_format.bounds(change.base),
            "digest": change.digest,
            "linked_inode": change.linked_inode or None,
            **_attributes(change),
            "called_at": change.save.called_at_ns // MICROSECOND if change.save else None,
            "replaced_path": change.replaced_path,
            "moved_to": change.save.moved_to if change.save else None,
            **op_arguments,
            "deadline": math.floor(min(self._clock.in_sandbox(expires), _LATEST_DEADLINE) * 1000),
        }
        asked_at = trio.current_time()
        reply = await self._shell.run(["excludes", "once", "write" if change.op is Op.WRITE else "names"], arguments)
        now, _, target = reply.output.partition(b"\n")
        self._clock.observe(parse_time(now).seconds, asked_at, trio.current_time())
        return await self._outcome(change, reply, target)

    async def tidy(self, forget: Sequence[str]) -> None:
        if self._staging is not None:
            for start in range(0, max(len(forget), 1), _MOST_TIDIED):
                names = " ".join(forget[start : start + _MOST_TIDIED])
                await self._shell.ask("tidy", staging=self._staging, forget=names)

    def _name_arguments(self, change: Change) -> dict[str, Value]:
        if change.op is Op.MKNOD:
            raise limits.refusal(errno.ENOTSUP, change.path, limits.EXTRAS)
        if change.flags & ~RENAME_NOREPLACE:
            raise limits.refusal(errno.EINVAL, change.path, limits.EXTRAS)
        if change.op is Op.RENAME and change.path in paths.ancestors(change.destination or b"/"):
            raise os_error(errno.EINVAL)
        return {
            "parts": None,
            "destination": change.destination,
            "target": change.target,
            "replaces": self._files.stat_format.bounds(change.replaces),
            "keep_destination": bool(change.flags & RENAME_NOREPLACE),
        }

    async def _write_arguments(self, step: Step) -> dict[str, Value]:
        change = step.change
        return {
            "create": change.create,
            "append": change.append,
            "whole": change.is_whole,
            "keep": 0 if change.is_whole else change.keep,
            "length": change.length,
            "final_size": change.size,
            "conflict_path": change.conflict_path,
            "data": base64.b64encode(step.read_inline()),
            **await self._lists(step),
        }

    async def _lists(self, step: Step) -> dict[str, Value]:
        lists = {
            "parts": " ".join(part.name for part in step.parts),
            "lengths": " ".join(str(part.length) for part in step.parts),
            "layout": _layout(step.change),
        }
        if self._staging is None or sum(map(len, lists.values())) <= _LONGEST_LISTS:
            return {**lists, "manifest": None}
        # Named anew each time, since an earlier delivery may still be reading its own.
        manifest = f"{step.change.id}.{secrets.token_hex(4)}"
        lines = "".join(f"{line}\n" for line in lists.values())
        await self._files.write(paths.join(self._staging, manifest.encode()), lines.encode())
        return {"parts": manifest, "lengths": None, "layout": None, "manifest": manifest}

    async def _outcome(self, change: Change, reply: Reply, target: bytes) -> Outcome:
        if reply.verdict == b"lost" and change.op is Op.WRITE:
            raise StagingLost
        if reply.verdict == b"late":
            raise RequestEnded("the change reached the sandbox too late")
        reply.require_ok()
        about_file, *about_parents = reply.details.split(b",")
        details = _DETAILS.fullmatch(about_file.rstrip())
        copy = change.conflict_path if details and details[2] == b"1" else None
        if details is None or (details[2] == b"1" and copy is None):
            raise BadReply("the outcome of a change makes no sense")
        found = None
        if details[3] and change.op not in (Op.UNLINK, Op.RMDIR):
            found = await self._files.from_snippet(copy or change.paths[-1], details[3])
            target = change.target or target
            if found.is_symlink and is_link_target(target):
                found = found._replace(target=target)
        parents = zip(_parents(change), about_parents, strict=False)
        directories = [
            (parent, await self._files.from_snippet(parent, stat_line)) for parent, stat_line in parents if stat_line
        ]
        if not all(parent.is_directory for _, parent in directories):
            raise BadReply("a file's parent is said to be no directory")
        return Outcome(
            stat=found,
            applied_on_base=details[1] == b"1",
            conflict=copy is not None,
            kept_replaced=details[2] == b"2" and change.replaced_path is not None,
            directories=tuple(directories),
            linked_inode=int(details[4] or 0),
        )


def _parents(change: Change) -> list[bytes]:
    """The directories whose entries the change may alter."""
    altered = () if change.op is Op.SETATTR else change.paths[-1:] if change.op is Op.LINK else change.paths
    return list(dict.fromkeys(map(paths.parent, altered)))


def _attributes(change: Change) -> dict[str, Value]:
    mode = _DEFAULT_MODES.get(change.op) if change.mode is None else change.mode
    user, group = "" if change.uid is None else str(change.uid), "" if change.gid is None else f":{change.gid}"
    # With fewer than five digits, coreutils' chmod leaves a directory's setgid bit alone.
    attributes: dict[str, Value] = {"mode": None if mode is None else f"{mode & 0o7777:05o}", "owners": user + group}
    attributes["touches"] = change.is_dated_on_arrival and change.op is Op.SETATTR
    mtime_ns = None if change.is_dated_on_arrival else change.mtime_ns
    for name, time_ns in (("atime", change.atime_ns), ("mtime", mtime_ns)):
        attributes[name] = None if time_ns is None else f"{Decimal(time_ns).scaleb(-9):f}"
        # A date of our own choosing must not be made earlier, where only whole seconds can be set.
        attributes[f"{name}_seconds"] = None if time_ns is None else time_ns // SECOND + change.amends_our_write
    return attributes


def _layout(change: Change) -> str:
    if change.append or (change.is_whole and change.extents in ((), ((0, change.length),))):
        return ""
    return " ".join(f"{gap} {block} {count}" for gap, block, count in _pieces(change.extents))


def _pieces(extents: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """What one `dd` each can place: bytes to skip from the end of the last piece, a block size and a count."""
    position = 0
    for start, end in extents:
        gap = start - position
        blocks, rest = divmod(end - start, _BLOCK)
        if blocks:
            yield gap, _BLOCK, blocks
        if rest:
            yield 0 if blocks else gap, rest, 1
        if end > start:
            position = end
