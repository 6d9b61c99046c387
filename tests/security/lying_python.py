"""Stands in for a sandbox's `python3`. It runs the batch script, whose every `lstat` then lies as lies.json says."""

import json
import os
import sys
import types

with open(os.path.join(os.path.dirname(sys.argv[0]), "lies.json")) as file:
    LIES = json.load(file)
true_lstat = os.lstat


def lstat(path, **options):
    true = true_lstat(path, **options)
    fields = {name: getattr(true, name) for name in dir(true) if name.startswith("st_")}
    return types.SimpleNamespace(**{**fields, **LIES.get(os.path.basename(os.fsdecode(path)), {})})


os.lstat = lstat
sys.modules["ctypes"] = None  # The script then has no statx, as on some images, and uses lstat.
del sys.argv[: sys.argv.index("-c") + 1]
exec(sys.argv[0], {"__name__": "__main__"})
