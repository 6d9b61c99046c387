"""Where a link leads if git might take it for one of its own files."""

from stat import S_ISDIR

from sandboxmount import callers
from sandboxmount.vfs import link_rule
from sandboxmount.wrappers.guard.authors import Authors
from sandboxmount.wrappers.guard.layout import Kind
from sandboxmount.wrappers.guard.view import Context

_HOOK_RUNNERS = (b"git", b"java")


async def target_for(context: Context, authors: Authors, caller: int, path: bytes, stored: bytes) -> bytes | None:
    """None if the link is no concern of the guard's. Behind a link, a file would not have the name that guards it."""
    files, directories = context.files, context.directories
    file = directories.file_at(path)
    if not (file or directories.is_on_pointer(path)) or callers.is_copier(caller):
        return None
    nowhere = link_rule.placeholder(stored)
    if file is None:
        return nowhere
    if directories.may_be_tracked(file) and file.kind is not Kind.HOOK and await authors.only_tracks(caller, path):
        return None
    if file.kind is Kind.GITFILE:
        target = await files.resolve(b"/", path.lstrip(b"/"))
        if not (target and (found := await files.stat(target)) and S_ISDIR(found.mode)):
            return nowhere
        directories.note_pointer(target, to_git_directory=True)
        return b"../" * (path.count(b"/") - 1) + (target[1:] or b".")
    if file.kind is not Kind.HOOK or callers.executable_of(caller) not in _HOOK_RUNNERS:
        return nowhere
    if file.name != b"hooks":
        return context.stand_ins.linked_hook()
    if b"\n" in path:
        return nowhere
    target = await files.resolve(b"/", path.lstrip(b"/"))
    return context.stand_ins.hooks_directory(files.here(target) if target else b"", files.there(path))
