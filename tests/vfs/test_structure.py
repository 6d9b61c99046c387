"""Rules of design that the import contracts cannot state."""

import ast
from pathlib import Path

from sandboxmount import vfs

VFS = Path(vfs.__file__).parent


def nodes(paths, kind):
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


def assigned_field(target):
    """The field in `x.field = …`, `x.field[key] = …` or a `del` of either, unless x is `self`."""
    if isinstance(target.ctx, ast.Load):
        return None
    while isinstance(target, ast.Subscript):
        target = target.value
    return target.attr if isinstance(target, ast.Attribute) and ast.unparse(target.value) != "self" else None


def test_only_the_tree_assigns_to_the_fields_of_an_inode():
    records = {node.name: node.body for _, node in nodes([VFS / "tree/inode.py", VFS / "tree/kernel.py"], ast.ClassDef)}
    fields = {line.target.id for line in records["Inode"] + records["KernelCache"] if isinstance(line, ast.AnnAssign)}
    # The cache has records with some of the same field names, and its import contract keeps it from any inode.
    sources = [path for path in VFS.rglob("*.py") if path.parent != VFS / "cache"]
    targets = nodes(sources, ast.Attribute | ast.Subscript)
    writers = {path for path, target in targets if assigned_field(target) in fields}
    assert {path.parent for path in writers} == {VFS / "tree"}, writers


def test_only_the_refresher_lists_directories_unasked():
    uses = nodes(VFS.rglob("*.py"), ast.Attribute)
    renewers = [path for path, use in uses if ast.unparse(use).endswith(("names.renew", "lister.renew"))]
    assert renewers == [VFS / "feed/refresher.py"]
