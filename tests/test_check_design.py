"""Each rule of design that `make lint` checks can fail."""

import pytest

from scripts.check_design import RULES, VFS, faults, read_sources, trespasses

METHODS = "".join(f"    def method{number}(self): ...\n" for number in range(25))


def new_faults(path, text):
    """Those that one file brings, beside the two that the checks read."""
    sources = {VFS + "tree/inode.py": "class Inode:\n    shown: int\n", "pyproject.toml": "project.dependencies = []"}
    return set(faults(sources | {path: text})) - set(faults(sources))


@pytest.mark.parametrize(
    ("path", "text", "rule"),
    [
        (VFS + "calls/a.py", "cache.listings.mark_stale(path)", "makes the cache stale"),
        (VFS + "locks/a.py", "tree.kernel.forget_attributes(inode)", "is out of date"),
        (VFS + "staleness.py", "print(inode.kernel_cache)", "knows what the kernel holds"),
        (VFS + "pins/a.py", "cache.names.renew([path])", "unasked"),
        (VFS + "feed/a.py", "self._remote.scan([path])", "asks the remote for listings"),
        ("sandboxmount/remote/direct/a.py", "change.base_is_required", "chooses between"),
        ("sandboxmount/remote/batched/script/a.py", 'sent.get("checked")', "chooses between"),
        ("sandboxmount/remote/direct/snippets/a.sh", "[ $checked = 1 ]", "chooses between"),
        ("tests/harness/memory/a.py", "change.save.is_unseen", "chooses between"),
        (VFS + "calls/a.py", "cache.connection.is_offline", "whether there is a link"),
        (VFS + "calls/a.py", "is_batched = True", "which remote"),
        ("sandboxmount/kit/a.py", "import watchfiles", "watchfiles"),
        ("pyproject.toml", 'project.dependencies = ["watchfiles>=1"]', "watchfiles"),
        (VFS + "a.py", f"class Large:\n{METHODS}    async def another(self): ...", "26 public methods"),
        (VFS + "pending/a.py", "inode.shown = stat", "inode's fields"),
        (VFS + "pending/a.py", "del inode.shown[0]", "inode's fields"),
    ],
    ids=lambda value: value[:40],
)
def test_a_slip_is_reported(path, text, rule):
    (fault,) = new_faults(path, text)
    assert fault.startswith(path) and rule in fault


def test_private_methods_do_not_count():
    assert not new_faults(VFS + "a.py", f"class Large:\n{METHODS}    def _another(self): ...")


def test_a_rule_whose_names_have_changed_is_reported():
    assert len(list(trespasses({}))) == sum(bool(rule.owners) for rule in RULES)
    assert not list(trespasses(read_sources()))
