"""What each name in a git directory is to git. A name that is not listed here is refused."""

import functools
import re
from enum import Enum, auto


class Kind(Enum):
    DATA = auto()  # Git takes no program and no path from it.
    REF = auto()
    CONFIG = auto()
    GITFILE = auto()
    COMMONDIR = auto()
    BACKLINK = auto()  # Where a worktree is.
    ALTERNATES = auto()
    INDEX = auto()
    PACK_LIST = auto()
    TODO = auto()
    HOOK = auto()
    OPTIONS = auto()  # It can name a program, an option or a path.
    UNKNOWN = auto()


LOCK = b".lock"
# What is shown for these may differ in size from what is stored.
REWRITTEN_NAMES = frozenset(
    name + suffix
    for name in b".git alternates commondir config config.worktree git-rebase-todo gitdir todo".split()
    for suffix in (b"", LOCK)
)

_REBASE_DATA = (
    rb"onto|onto_name|orig-head|squash-onto|upstream|done|interactive|message|message-squash"
    rb"|message-fixup|current-fixups|amend|stopped-sha|patch|quiet|verbose|autostash|dropped"
    rb"|rewritten-list|rewritten-pending|refs-to-delete|cdate_is_adate|ignore_date"
    rb"|(no-)?reschedule-failed-exec|(drop|keep)_redundant_commits|git-rebase-todo\.backup"
    rb"|\d+|next|last|info|msg|final-commit|original-commit|rewritten|applying|rebasing|abort-safety|dirtyindex"
    rb"|keep|messageid|quoted-cr|scissors|sign|threeway|utf8|rerere-autoupdate"
)
_RULES = [
    (kind, re.compile(pattern, re.DOTALL))
    for kind, pattern in (
        (Kind.CONFIG, rb"config|config\.worktree"),
        (Kind.BACKLINK, rb"gitdir"),
        (
            Kind.REF,
            rb"refs/.+|([A-Z_]+_)?HEAD|MERGE_AUTOSTASH|AUTO_MERGE|NOTES_MERGE_(PARTIAL|REF)|BISECT_EXPECTED_REV"
            # Git reads a submodule's HEAD before the names that show it to be in a git directory.
            rb"|modules/.+/HEAD",
        ),
        (Kind.INDEX, rb"index(\.[^/]*)?|next-index-\d+|sharedindex[._][^/]*|rebase-apply/patch-merge-index"),
        (Kind.TODO, rb"rebase-merge/git-rebase-todo|sequencer/todo"),
        (Kind.HOOK, rb"hooks(/[^/]+)?"),
        (
            Kind.OPTIONS,
            rb"MERGE_RR|BISECT_(NAMES|TERMS|START|RUN)|(remotes|branches)/.+|reftable/tables\.list|sequencer/opts"
            rb"|rebase-(merge|apply)/(strategy|strategy_opts|gpg_sign_opt|apply-opt|head-name|update-refs)"
            # Where rebase is a shell script, it evaluates these or passes them on as options.
            rb"|rebase-(merge|apply)/(author-script|end|msgnum|signoff|allow_rerere_autoupdate)",
        ),
        (
            Kind.DATA,
            rb"(objects|logs|info|reftable|rr-cache|lfs|hooks|lost-found|NOTES_MERGE_WORKTREE)/.+"
            rb"|[A-Z_]+_(EDIT)?MSG|MERGE_MODE|(EDIT|BRANCH)_DESCRIPTION"
            rb"|ADD_EDIT\.patch|addp-hunk-edit\.diff|REPLACE_EDITOBJ|rebased-patches"
            rb"|BISECT_(LOG|ANCESTORS_OK|FIRST_PARENT)"
            rb"|[^/]+\.(conflict|replaced)-2[\dT.]+Z|unsent-[0-9a-f]+"  # These are ours, and git reads neither.
            rb"|packed-refs(\.new)?|shallow(_\w+)?|description|locked|gc\.(pid|log)|git-daemon-export-ok"
            rb"|sequencer/(head|abort-safety)|rebase-(merge|apply)/(" + _REBASE_DATA + rb")",
        ),
    )
]
# A name that `kind_anywhere` knows would not be checked as a ref.
_REF_NAME = rb"refs(?!.*(\.\.|/\.git|/commondir\b|/info/alternates))/[^\0- ]+"
_STRATEGY_OPTION = rb"""['"]?(--)?(ours|theirs|patience|(no-)?renormalize|no-renames|ignore-[a-z-]+)['"]?"""
# These can mean nothing but what they seem to.
_HARMLESS = {
    b"reftable/tables.list": rb"([\w-]+\.(ref|log)\n)*",
    b"BISECT_TERMS": rb"(\w+\n)*",
    b"BISECT_START": rb"\w[\w./-]*\n",
    b"rebase-merge/strategy": rb"(ort|recursive|resolve|octopus|ours|subtree)\n",
    b"sequencer/opts": rb"(\[options\]\n|\t(no-commit|edit|signoff|record-origin|allow-[a-z-]+|mainline) = \w+\n)*",
} | {
    directory + name: pattern
    for directory in (b"rebase-merge/", b"rebase-apply/")
    for name, pattern in (
        (b"author-script", rb"(GIT_AUTHOR_(NAME|EMAIL|DATE)='[^']*'(\\['!]'[^']*')*(\n|\Z))*"),
        (b"head-name", rb"(detached HEAD|" + _REF_NAME + rb")\n?"),
        (b"update-refs", rb"(" + _REF_NAME + rb"\n[0-9a-f]+\n[0-9a-f]+\n)*"),
        (b"strategy_opts", rb"((^| )" + _STRATEGY_OPTION + rb")*\n?"),
        (b"end", rb"\d+\n?"),
        (b"msgnum", rb"\d+\n?"),
        (b"signoff", rb"--signoff\n?"),
        (b"allow_rerere_autoupdate", rb"--(no-)?rerere-autoupdate\n?"),
    )
}


@functools.lru_cache(256)
def kind_in_git_directory(name: bytes) -> Kind:
    """`name` is from the git directory. A lock is what it will be renamed to."""
    name = name.removesuffix(LOCK)
    return next((kind for kind, pattern in _RULES if pattern.fullmatch(name)), Kind.UNKNOWN)


def kind_anywhere(path: bytes) -> Kind | None:
    """Git reads these before it knows whether it is in a git directory, or in none at all."""
    if path.endswith(b"/.git"):
        return Kind.GITFILE
    if path.endswith(b"/commondir"):
        return Kind.COMMONDIR
    return Kind.ALTERNATES if path.endswith((b"/info/alternates", b"/info/alternates.lock")) else None


def is_harmless(name: bytes, text: bytes) -> bool:
    return not text.strip() or (name in _HARMLESS and re.fullmatch(_HARMLESS[name], text) is not None)


def is_harmless_ref(text: bytes) -> bool:
    """Git takes a symbolic ref's target for a path, and writes there. So it must be another file that we check."""
    return not text.startswith(b"ref:") or re.fullmatch(rb"ref: *(HEAD|" + _REF_NAME + rb")\s*", text) is not None
