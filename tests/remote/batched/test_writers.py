"""Where a lease cannot be had, the script still sees mappings."""

import mmap
import os

import pytest

from sandboxmount.remote.batched.script import stats, writers


@pytest.mark.parametrize(("access", "verdict"), [(mmap.ACCESS_WRITE, False), (mmap.ACCESS_READ, None)])
def test_with_no_lease_a_writable_mapping_is_found_in_proc(tmp_path, monkeypatch, access, verdict):
    monkeypatch.setattr(writers, "_mapped_until", 0)
    (path := tmp_path / "f").write_bytes(b"bytes")
    mode, size, mtime_ns, _, *rest = stats.fields(os.fsencode(path))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0, access=access), open(os.devnull, "rb") as takes_no_lease:
        assert writers.is_settled(takes_no_lease.fileno(), (mode, size, mtime_ns, 1, *rest)) is verdict
