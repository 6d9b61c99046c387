"""Random reads, writes, truncations and mapped stores on one file, beside a local twin."""

import mmap
import os
import random

import pytest

from tests.harness.scene import scene_of
from tests.harness.targets import Target

LARGEST = 3 << 20
STEPS = 200


def span(draw):
    return draw.randrange(LARGEST), draw.choice([1, 100, 4096, 5000, 200_000])


def read(descriptor, draw):
    offset, length = span(draw)
    return os.pread(descriptor, length, offset)


def write(descriptor, draw):
    offset, length = span(draw)
    return os.pwrite(descriptor, draw.randbytes(length), offset)


def truncate(descriptor, draw):
    return os.ftruncate(descriptor, draw.randrange(LARGEST // 4, LARGEST))


def use_mapped(descriptor, draw):
    with mmap.mmap(descriptor, 0) as mapped:
        offset, length = span(draw)
        part = slice(offset % len(mapped), offset % len(mapped) + length)
        before = mapped[part]
        if draw.random() < 0.5:
            mapped[part] = draw.randbytes(len(before))
        if draw.random() < 0.2:
            mapped.flush()
    return before


def drop_pages(descriptor, _):
    return os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("target", ["daytona", "modal-writeback", "daytona-nopython"])
def test_one_file_matches_its_twin(target, make_box, tmp_path):
    target, chooser = Target.parse(target), random.Random(target)
    box = make_box(target.platform, image=target.image)
    twin, delivered = tmp_path / "twin", box.backing / "f"
    for path in (twin, delivered):
        path.write_bytes(random.Random(0).randbytes(LARGEST))
    with scene_of(box, *target.options, "--cache-size=1M") as scene:
        for round_ in range(STEPS // 20):
            with (scene.mount.path / "f").open("r+b") as ours, twin.open("r+b") as theirs:
                for _ in range(20):
                    act = chooser.choice([read, read, write, write, use_mapped, use_mapped, truncate, drop_pages])
                    seed = chooser.random()
                    found, expected = (act(file.fileno(), random.Random(seed)) for file in (ours, theirs))
                    is_same = found == expected  # Apart, since pytest takes minutes to compare long bytes.
                    assert is_same, f"{act.__name__} in round {round_}"
                    assert os.fstat(ours.fileno()).st_size == os.fstat(theirs.fileno()).st_size
            if round_ % 5 == 4:
                scene.sh(f"settle; cmp {twin} {delivered}; cmp {twin} f")
        assert os.listdir(box.backing) == ["f"]
