"""The entries of a config that git may obey whoever wrote them: those that name no program and no file."""

import re

from sandboxmount.wrappers.guard.config_text import Entry

_ANY, _WORD = rb".*", rb"[\w-]*"
_ALLOWED = {
    name: re.compile(values)
    for values, names in (
        (
            _WORD,
            b"core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks "
            b"core.autocrlf core.safecrlf core.eol core.sparsecheckout core.sparsecheckoutcone core.precomposeunicode "
            b"core.sharedrepository core.abbrev core.quotepath gc.auto pull.rebase pull.ff branch.*.rebase "
            b"push.autosetupremote submodule.*.active submodule.*.ignore filter.*.required receive.denynonfastforwards "
            b"lfs.repositoryformatversion lfs.*.access lfs.*.locksverify extensions.noop extensions.preciousobjects "
            b"extensions.worktreeconfig extensions.relativeworktrees core.longpaths color.ui merge.ff "
            b"merge.conflictstyle diff.algorithm rebase.autosquash rebase.autostash gc.autodetach",
        ),
        (
            _ANY,
            b"user.name user.email init.defaultbranch branch.*.description branch.*.vscode-merge-base "
            b"branch.*.gh-merge-base remote.*.gh-resolved submodule.active",
        ),
        (rb"[+^]?\w.*", b"remote.*.fetch branch.*.merge"),
        (rb"nothing|simple|current|upstream", b"push.default"),
        (_WORD, b"hook.*.event"),
        (rb"sha1|sha256", b"extensions.objectformat"),
        (rb"files|reftable", b"extensions.refstorage"),
        (rb"--tags|--no-tags", b"remote.*.tagopt"),
        (rb"checkout|rebase|merge|none", b"submodule.*.update"),
        (rb"false", b"core.fsmonitor index.sparse maintenance.auto"),
        (rb"/dev/null", b"core.hookspath"),
    )
    for name in names.split()
}
_STOCK_LFS_FILTER = {
    b"clean": rb"git-lfs clean -- %f",
    b"smudge": rb"git-lfs smudge (--skip )?-- %f",
    b"process": rb"git-lfs filter-process( --skip)?",
}
_HOST = rb"(\w[\w.+-]*@)?\w[\w.-]*"
_NETWORK_URL = re.compile(rb"(https://\w|ssh://" + _HOST + rb"[:/]|" + _HOST + rb":(?!:|//)[\w~/])[!-~]*")

URLS = (b"remote.*.url", b"remote.*.pushurl", b"submodule.*.url")
# Git takes a name that is not a remote's for a path.
REMOTE_NAMES = (b"branch.*.remote", b"branch.*.pushremote", b"remote.pushdefault")
INCLUDES = (b"include.path", b"includeif.*.path")
WORKTREE, HOOKS = b"core.worktree", b"core.hookspath"
HOOK_COMMAND = b"hook.*.command"
PATHS = (*URLS, *INCLUDES, WORKTREE, HOOKS)


def is_allowed(entry: Entry) -> bool:
    if (entry.section, entry.subsection) == (b"filter", b"lfs") and entry.key in _STOCK_LFS_FILTER:
        return re.fullmatch(_STOCK_LFS_FILTER[entry.key], entry.value) is not None
    return entry.name in _ALLOWED and _ALLOWED[entry.name].fullmatch(entry.value) is not None


def is_network_url(value: bytes) -> bool:
    """Whether it is plainly https or ssh."""
    return _NETWORK_URL.fullmatch(value) is not None


def is_path_url(value: bytes) -> bool:
    return b":" not in value.partition(b"/")[0]


def decides_format(line_with_header: bytes) -> bool:
    """Without such a line, git would misread the repository."""
    return re.search(rb"(?i)^\W*\[extensions|repositoryformatversion", line_with_header) is not None
