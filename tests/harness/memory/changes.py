"""Carries out each change's plan on the disk."""

import errno
import hashlib
from contextlib import suppress
from dataclasses import replace
from stat import S_IFDIR, S_IFMT, S_IMODE, S_ISFIFO, S_ISSOCK

from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE, Op, Outcome, os_error, paths, rule

_MAKERS = (Op.MKDIR, Op.MKNOD, Op.SYMLINK)
_REMOVERS = (Op.UNLINK, Op.RMDIR)


class Batch:
    """One call of `apply`, in which every change to a file carries the same base.

    `describe` gives a path's stat as this remote sees it. `disturbed` outlives the batch. It holds the files whose
    ctime one of our changes altered with no outcome to say so.
    """

    def __init__(self, disk, describe, is_exact, disturbed):
        self._disk = disk
        self._describe = describe
        self._is_exact = is_exact
        self._disturbed = disturbed
        self._advanced = {}  # What each base has become.

    def perform(self, change, data):
        try:
            outcome = self._write(change, data) if change.op is Op.WRITE else self._change_name(change)
        except OSError as error:
            return Outcome(error.errno)
        return replace(outcome, kept_replaced=bool(change.replaced_path and self._disk.find(change.replaced_path)))

    def advance(self, change, outcome):
        """Later changes of the batch that have this change's base are meant for its result."""
        if change.base and outcome.applied_on_base and outcome.stat:
            self._advanced[_key(change.base, outcome.stat)] = outcome.stat.version

    def _write(self, change, data):
        disk, path, theirs = self._disk, change.path, self._find(change.path)
        facts = self._observe(change, path, theirs, change.base)
        steps, is_at_base = rule.choose(rule.plan(change), facts), rule.AT_BASE in facts
        if rule.NOTHING in steps:
            return self._outcome(path, on_base=False)
        if rule.BESIDE in steps:
            return self._write_beside(change, data, theirs)
        if theirs is None:
            disk.create(path, data if change.append else _patched(b"", change, data))
            return self._written(change, path, on_base=True, is_new=True)
        if rule.APPEND in steps:
            disk.write(path, disk.regular(path).data + data)
            return self._outcome(path, False) if change.create else self._written(change, path, is_at_base)
        self._keep_if_planned(steps, change, theirs)
        disk.write(path, _patched(disk.regular(path).data, change, data))
        return self._written(change, path, is_at_base or change.is_whole)

    def _write_beside(self, change, data, theirs):
        original = b"" if change.is_whole else self._disk.read(change.path)
        mode = theirs.mode & 0o777 if theirs and theirs.is_file else 0o644
        self._disk.create(change.conflict_path, _patched(original, change, data), mode)
        return self._written(change, change.conflict_path, change.is_whole, is_new=True, conflict=True)

    def _written(self, change, path, on_base, is_new=False, conflict=False):
        for attributes in _attributes(change, self._disk.now()):
            with suppress(OSError):  # A refused attribute does not fail a save.
                self._disk.set(path, **attributes)
        return self._outcome(path, on_base, [path] if is_new else [], conflict)

    def _change_name(self, change):
        op, source = change.op, self._find(change.path)
        destination = change.destination and self._find(change.destination)
        facts = self._observe(change, change.path, source, change.base)
        facts |= {rule.TO + fact for fact in self._observe(change, change.destination, destination, change.replaces)}
        steps = rule.choose(rule.plan(change), facts)
        on_base = rule.APPLY in steps and (op in _MAKERS or (op is not Op.COPY and rule.AT_BASE in facts))
        if rule.APPLY in steps:
            self._keep_if_planned(steps, change, source if op is Op.UNLINK else destination)
            self._act(change)
            bystander = source if op is Op.UNLINK else destination
            if bystander and (bystander.links > 1 or change.flags & RENAME_EXCHANGE):
                self._disturbed.add(bystander.version[:3])
        altered = {Op.SETATTR: (), Op.LINK: change.paths[1:]}.get(op, change.paths)
        outcome = self._outcome(None if op in _REMOVERS else change.paths[-1], on_base, altered)
        return replace(outcome, linked_inode=self._number(change.path)) if op is Op.LINK else outcome

    def _number(self, path):
        return self._disk.get(path).stat().inode

    def _is_linked_file(self, change):
        return not change.linked_inode or change.linked_inode == self._number(change.path)

    def _keep_if_planned(self, steps, change, doomed):
        if rule.KEEP in steps and doomed and doomed.is_file:
            self._disk.create(change.replaced_path, self._disk.read(change.paths[-1]), doomed.mode & 0o777)

    def _act(self, change):
        disk, path = self._disk, change.path
        match change.op:
            case Op.MKDIR:
                disk.make(path, S_IFDIR | (0o755 if change.mode is None else S_IMODE(change.mode)))
            case Op.MKNOD:
                if not (S_ISFIFO(change.mode or 0) or S_ISSOCK(change.mode or 0)):
                    raise os_error(errno.EPERM)
                disk.make(path, S_IFMT(change.mode) | S_IMODE(change.mode))
            case Op.SYMLINK:
                disk.symlink(change.target, path)
            case Op.LINK | Op.COPY:
                disk.link(path, change.destination)
            case Op.UNLINK | Op.RMDIR:
                disk.remove(path, is_directory=change.op is Op.RMDIR)
            case Op.SETATTR:
                for attributes in _attributes(change, self._disk.now()):
                    disk.set(path, **attributes)
            case Op.RENAME:
                if change.flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE if self._is_exact else 0):
                    raise os_error(errno.EINVAL)
                if change.flags == RENAME_NOREPLACE and disk.get(path) and disk.find(change.destination):
                    raise os_error(errno.EEXIST)
                disk.rename(path, change.destination, exchange=change.flags == RENAME_EXCHANGE)

    def _observe(self, change, path, stat, base):
        if stat is None:
            return {rule.MISSING}
        is_at_base = self._is_at(stat, base)
        is_alike = is_at_base or (base and self._is_alike(path, stat, base))
        if is_alike and stat.is_file and change.digest and path == change.paths[-1]:
            is_at_base = hashlib.md5(self._disk.get(path).data).hexdigest() == change.digest
        facts = {
            rule.FILE: stat.is_file,
            rule.DIRECTORY: stat.is_directory,
            rule.EMPTY: stat.is_file and not stat.size,
            rule.AT_BASE: is_at_base,
            rule.ALIKE: is_alike,
            rule.SAME_FILE: base and self._is_same_file(stat, base) and self._is_linked_file(change),
            rule.OLDER: change.save and stat.is_file and stat.mtime_ns <= change.save.called_at_ns,
        }
        return {fact for fact, holds in facts.items() if holds}

    def _is_alike(self, path, stat, base):
        expected = self._advanced.get(_key(base, stat), base)
        if not stat.is_directory:
            return expected.inode > 0 and expected[1:3] == stat.version[1:3]
        return expected.mtime_ns == stat.mtime_ns or self._disk.get(paths.parent(path)).birth_ns > expected.ctime_ns

    def _is_same_file(self, stat, base):
        if stat is None:
            return False
        inode = self._advanced.get(_key(base, stat), base).inode
        return not self._is_exact or inode <= 0 or inode == stat.inode

    def _is_at(self, stat, base):
        if stat is None or base is None:
            return False
        if stat.is_directory:
            return self._is_same_file(stat, base)
        expected = self._advanced.get(_key(base, stat), base)
        if expected.inode < 0 or expected.size != stat.size:
            return False
        if not (expected.inode and self._is_exact):  # One of the two is from Direct, which may round its mtime down.
            earlier, later = (expected, stat) if stat.inode else (stat, expected)
            return earlier.mtime_ns == later.mtime_ns or (
                expected.inode != stat.inode and earlier.mtime_ns == later.mtime_ns // 10**9 * 10**9
            )
        ctime_says_nothing = stat.links > 1 or stat.version[:3] in self._disturbed
        return expected[:3] == stat.version[:3] and (expected.ctime_ns in (0, stat.ctime_ns) or ctime_says_nothing)

    def _find(self, path):
        return self._disk.find(path) and self._describe(path)

    def _outcome(self, path, on_base, altered=(), conflict=False):
        parents = {parent: self._find(parent) for parent in map(paths.parent, altered)}
        directories = tuple((parent, stat) for parent, stat in parents.items() if stat)
        return Outcome(
            stat=path and self._find(path), applied_on_base=on_base, conflict=conflict, directories=directories
        )


def _key(base, stat):
    """A version from the Direct remote has no inode, so several files may share it."""
    return base, 0 if base.inode else stat.inode


def _attributes(change, now):
    """Each group is one system call, which may be refused by itself."""
    yield {"uid": change.uid, "gid": change.gid}
    yield {"mode": change.mode}
    yield {"atime_ns": change.atime_ns, "mtime_ns": now if change.is_dated_on_arrival else change.mtime_ns}


def _patched(original, change, data):
    contents, taken = bytearray(original[: change.keep].ljust(change.size, b"\0")), 0
    for start, end in change.extents:
        contents[start:end] = data[taken : taken + end - start]
        taken += end - start
    return contents[: change.size]
