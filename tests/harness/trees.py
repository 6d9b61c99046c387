"""Trees of files for a test to start from."""

import os
import random
from pathlib import Path

NEEDLE = "FIXME"
OLD_MTIME = 1_700_000_000  # Older than any index, or git would distrust its stat cache.
PROSE = "def class return import self value result for in if else with open path data error config item"


def write_sources(root, files, directories, seed):
    """Text files of 0.2 to 30 KB (log-uniform) in directories up to 5 deep. A few lines hold NEEDLE."""
    rng = random.Random(seed)
    folders, parents = [Path()], [Path()]
    while len(folders) < directories:
        folders.append(rng.choice(parents) / f"pkg{len(folders)}")
        if len(folders[-1].parts) < 5:
            parents.append(folders[-1])
    for folder in folders:
        (root / folder).mkdir(parents=True)
    words = PROSE.split()
    lines = [" ".join(rng.choices(words, k=8)) + f" {rng.getrandbits(32):x}\n" for _ in range(5000)]
    lines += [f"# {NEEDLE} {number}\n" for number in range(10)]
    for number in range(files):
        size = int(200 * 150 ** rng.random())
        path = root / folders[number % directories] / f"mod{number}.py"
        path.write_text("".join(rng.choices(lines, k=size // 10))[: size - 1] + "\n")
        os.utime(path, (OLD_MTIME, OLD_MTIME))


def make_files(top, *names):
    """A name that ends in a slash is a directory. A file holds its own name. `top` may be a `MemoryPath`."""
    for name in names:
        path = top / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(os.fsencode(name))
