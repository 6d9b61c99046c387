"""What each change does to the disk: bases, preconditions and conflicts."""

import errno
from contextlib import suppress
from dataclasses import replace
from stat import S_IFDIR, S_IFMT, S_IMODE, S_ISFIFO, S_ISSOCK

from sandboxmount.remote import RENAME_EXCHANGE, RENAME_NOREPLACE, Op, Outcome, os_error, paths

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
        must_be_new = change.create and change.exclusive and not change.conflict_name
        if theirs is None:
            if not (change.is_whole or change.append):
                raise os_error(errno.ESTALE if change.base_is_required else errno.ENOENT)
            disk.create(path, data if change.append else _patched(b"", change, data))
            return self._written(change, path, on_base=True, is_new=True)
        if must_be_new:
            raise os_error(errno.EEXIST)
        is_at_base = theirs.is_file and self._is_at(theirs, change.base)
        if change.append:
            disk.write(path, disk.regular(path).data + data)
            return self._outcome(path, False) if change.create else self._written(change, path, is_at_base)
        if change.create and not change.size and not change.exclusive:
            return self._outcome(path, on_base=False)
        may_overwrite = is_at_base or (change.is_whole and _may_replace(change, theirs))
        if change.create or (change.base_is_required and change.base and not may_overwrite):
            return self._write_beside(change, data, theirs)
        self._keep_if_unseen(change, theirs, change.base)
        disk.write(path, _patched(disk.regular(path).data, change, data))
        return self._written(change, path, is_at_base or change.is_whole)

    def _write_beside(self, change, data, theirs):
        if not change.conflict_name or not (change.is_whole or theirs.is_file):
            raise os_error(errno.EEXIST if change.create else errno.ESTALE)
        original = b"" if change.is_whole else self._disk.read(change.path)
        mode = theirs.mode & 0o777 if theirs.is_file else 0o644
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
        on_base = op in _MAKERS or (op is not Op.COPY and self._is_at(source, change.base))
        is_already_so = source is None if op in _REMOVERS else op is Op.MKDIR and source and source.is_directory
        if change.base_is_required and is_already_so:
            on_base = False
        elif change.base_is_required and not self._preconditions_hold(change, source, destination):
            raise os_error(errno.ESTALE)
        else:
            if source:
                doomed = (source, change.base) if op is Op.UNLINK else (destination, change.replaces)
                self._keep_if_unseen(change, *doomed)
            self._act(change)
            bystander = source if op is Op.UNLINK else destination
            if bystander and (bystander.links > 1 or change.flags & RENAME_EXCHANGE):
                self._disturbed.add(bystander.version[:3])
        altered = {Op.SETATTR: (), Op.LINK: change.paths[1:]}.get(op, change.paths)
        return self._outcome(None if op in _REMOVERS else change.paths[-1], on_base, altered)

    def _keep_if_unseen(self, change, doomed, expected):
        is_kept = change.replaced_path and doomed and doomed.is_file
        if is_kept and (change.save.is_unseen or not self._is_at(doomed, expected)):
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

    def _preconditions_hold(self, change, source, destination):
        is_replacing = change.op is Op.RENAME and destination
        if is_replacing and not (self._is_at(destination, change.replaces) or _may_replace(change, destination)):
            return False
        if (_predates_call if change.op is Op.RENAME else _may_replace)(change, source):
            return True
        if change.base is None or change.op in _MAKERS:
            return True
        takes_any_version = change.op in (Op.SETATTR, Op.COPY) and not change.is_redating
        return (self._is_same_file if takes_any_version else self._is_at)(source, change.base)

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


def _predates_call(change, stat):
    return change.save and stat and stat.is_file and stat.mtime_ns <= change.save.called_at_ns


def _may_replace(change, stat):
    return change.replaced_path and _predates_call(change, stat)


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
