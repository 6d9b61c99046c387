"""Checks the rules of design that the import contracts cannot state. docs/internals/architecture.md gives the reasons.

It goes by names, so it catches a slip and not a disguise.
"""

import ast
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

Sources = dict[str, str]  # Each file's text, by its path from the top of the repository.

VFS, REMOTE = "sandboxmount/vfs/", "sandboxmount/remote/"
_MOST_METHODS = 25
_LARGE_BY_DESIGN = ("Filesystem", "Requests")  # They have a method for each request of the kernel's.


class Rule(NamedTuple):
    """Below `within`, only the `owners` may match the pattern. One of them must, or the rule has gone out of date."""

    text: str
    pattern: str
    within: tuple[str, ...]
    owners: tuple[str, ...] = ()


RULES = [
    Rule(
        "only vfs/staleness.py makes the cache stale",
        r"\.(mark_stale|expire_(tree|directory|around|unsettled)|drop_tree|record_seen|advance|doubt|distrust)\b",
        (VFS,),
        (VFS + "staleness.py", VFS + "cache/", VFS + "store/"),
    ),
    Rule(
        "only vfs/staleness.py, vfs/leases and the tree decide that what the kernel holds is out of date",
        r"\.(forget_(attributes|names)|outdate_(pages|version)|expire_pages)\b",
        (VFS,),
        (VFS + "staleness.py", VFS + "leases/", VFS + "tree/tree.py", VFS + "tree/kernel.py"),
    ),
    Rule(
        "only vfs/tree/kernel.py knows what the kernel holds, and speaks to it",
        r"\.(kernel_cache|(pages|names)_changed|listener\.attributes_changed)\b",
        (VFS,),
        (VFS + "tree/kernel.py",),
    ),
    Rule(
        "only vfs/feed/refresher.py lists directories unasked",
        r"(names|lister)\.renew\b",
        (VFS,),
        (VFS + "feed/refresher.py",),
    ),
    Rule(
        "only vfs/cache/lister.py asks the remote for listings", r"remote\.scan\b", (VFS,), (VFS + "cache/lister.py",)
    ),
    Rule(
        "only remote/rule.py chooses between overwriting, a copy and a refusal",
        r"\.(base_is_required|is_unseen)\b|[\"']checked[\"'][\])]|\$\{?(checked|unseen)\b",
        (REMOTE, "tests/harness/memory/"),
        (REMOTE + "rule.py",),
    ),
    Rule("vfs/calls does not know whether there is a link", r"\b(is|works|unless)_offline\b", (VFS + "calls/",)),
    Rule(
        "vfs/calls does not know which remote it has",
        r"(?i:batched)|\bDirect\b|\"direct\"|\bprofile\b",
        (VFS + "calls/",),
    ),
    Rule("only tests use watchfiles", r"\b(import|from) watchfiles\b", ("sandboxmount/",)),
]


def trespasses(sources: Sources) -> Iterator[str]:
    for rule in RULES:
        is_owned = not rule.owners
        for path in (path for path in sources if path.startswith(rule.within)):
            for match in re.finditer(rule.pattern, sources[path]):
                if path.startswith(rule.owners):
                    is_owned = True
                else:
                    line = sources[path].count("\n", 0, match.start()) + 1
                    yield f"{path}:{line}: `{match[0]}`: {rule.text}"
        if not is_owned:
            yield f"scripts/check_design.py: no owner matches the rule that {rule.text}"


def large_classes(modules: dict[str, ast.Module]) -> Iterator[str]:
    for path, module in modules.items():
        for node in (node for node in module.body if isinstance(node, ast.ClassDef)):
            names = {each.name for each in node.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}
            count = sum(not name.startswith("_") for name in names)
            if count > _MOST_METHODS and node.name not in _LARGE_BY_DESIGN:
                yield f"{path}:{node.lineno}: {node.name} has {count} public methods, and may have {_MOST_METHODS}"


def writes_to_inodes(modules: dict[str, ast.Module]) -> Iterator[str]:
    """Finds `x.field = …`, `x.field[key] = …` and a `del` of either, unless x is `self`."""
    (inode,) = (node for node in modules[VFS + "tree/inode.py"].body if getattr(node, "name", None) == "Inode")
    fields = {ast.unparse(node.target) for node in ast.iter_child_nodes(inode) if isinstance(node, ast.AnnAssign)}
    # The cache and the store have records with some of the same names, and can import no inode.
    for path in (path for path in modules if not path.startswith((VFS + "tree/", VFS + "cache/", VFS + "store/"))):
        for node in ast.walk(modules[path]):
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
                while isinstance(node, ast.Subscript):
                    node = node.value  # noqa: PLW2901
                if isinstance(node, ast.Attribute) and node.attr in fields and ast.unparse(node.value) != "self":
                    yield f"{path}:{node.lineno}: `{ast.unparse(node)}`: only vfs/tree assigns to an inode's fields"


def faults(sources: Sources) -> Iterator[str]:
    modules = {path: ast.parse(text) for path, text in sources.items() if re.fullmatch(VFS + r".*\.py", path)}
    yield from trespasses(sources)
    yield from large_classes(modules)
    yield from writes_to_inodes(modules)
    if any(
        each.startswith("watchfiles") for each in tomllib.loads(sources["pyproject.toml"])["project"]["dependencies"]
    ):
        yield "pyproject.toml: only tests use watchfiles"


def read_sources() -> Sources:
    top = Path(__file__).resolve().parent.parent
    patterns = "pyproject.toml", "sandboxmount/**/*.py", "sandboxmount/**/*.sh", "tests/harness/memory/*.py"
    return {str(path.relative_to(top)): path.read_text() for each in patterns for path in sorted(top.glob(each))}


if __name__ == "__main__":
    sys.exit("\n".join(faults(read_sources())) or None)
