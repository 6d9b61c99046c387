"""The `scene` fixture: a sandbox and mount for each case on each of its targets.

Starting them costs more than most cases do, so cases marked `shares_mount` get only a new directory in one.
"""

import contextlib
import itertools
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.harness.scene import Scene
from tests.harness.targets import applicable, default_targets

LINK = {"rtt_ms": 4, "mbit": 400}
CASE_SECONDS = 240
SHARING_SECONDS = 600  # For how long a shared mount takes new cases.


def _arguments(node, marker):
    return [argument for mark in node.iter_markers(marker) for argument in mark.args]


def _extra_seconds(config):
    """On a target that is asked for by name, some cases do several times as much."""
    return 2 * CASE_SECONDS if config.getoption("target") else 0


def pytest_configure(config):
    config.addinivalue_line("markers", "shares_mount: the scenario needs only a directory of its own in a plain mount")


def pytest_generate_tests(metafunc):
    if "scene" not in metafunc.fixturenames:
        return
    case = metafunc.definition
    needs = _arguments(case, "needs") + ["standin"] * bool(_arguments(case, "standin"))
    if asked := metafunc.config.getoption("target"):
        targets = applicable(asked.split(","), needs)
    else:
        targets = default_targets(case.name, needs, every_mode=bool(case.get_closest_marker("every_mode")))
        targets = list(dict.fromkeys(targets + applicable(_arguments(case, "also_on"), needs)))
        assert targets, f"{case.name} would run nowhere"
    seconds = CASE_SECONDS + _extra_seconds(metafunc.config)
    cases = [pytest.param(target, marks=pytest.mark.timeout(seconds)) for target in targets or [None]]
    metafunc.parametrize("scene", cases, indirect=True, ids=str)


def pytest_collection_modifyitems(config, items):
    """Leave out the cases that apply to none of the targets asked for, and put those that share a mount together."""
    idle = [item for item in items if hasattr(item, "callspec") and item.callspec.params.get("scene", True) is None]
    config.hook.pytest_deselected(items=idle)
    items[:] = [item for item in items if item not in idle]
    places = [place for place, item in enumerate(items) if item.get_closest_marker("shares_mount")]
    by_target = sorted((items[place] for place in places), key=lambda item: str(item.callspec.params["scene"]))
    for place, item in zip(places, by_target, strict=True):
        items[place] = item


@contextlib.contextmanager
def _new_scene(target, link=LINK, options=(), extra=(), start=True, extra_seconds=0):
    options = list(dict.fromkeys([*target.options, *options]))
    with contextlib.ExitStack() as stack:
        # Not tmp_path, which would keep gigabytes after the run.
        backing, scratch, state = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(3))
        backing.chmod(0o777)
        box = stack.enter_context(sandbox(target.platform, backing, image=target.image, extra=extra, **link))
        with mounted(box, state, options, timeout=CASE_SECONDS - 30 + extra_seconds, start=start) as mount:
            yield Scene(box, mount, scratch)
            _print_log(mount)


def _print_log(mount):
    print(f"--- the daemon's log ---\n{mount.log_text()[-20000:]}")  # pytest shows it only if the case failed.


class _SharedMount(contextlib.ExitStack):
    """Keeps the mount of the latest target."""

    def __init__(self):
        super().__init__()
        self._target = self._scene = None
        self._retire_at = 0
        self._numbers = itertools.count()

    def new_directory(self, target):
        if target != self._target or time.monotonic() > self._retire_at or self._scene.mount.daemon.poll() is not None:
            self._target = None
            self.close()
            self._target, self._scene = target, self.enter_context(_new_scene(target, extra_seconds=SHARING_SECONDS))
            self._retire_at = time.monotonic() + SHARING_SECONDS
        name = f"case{next(self._numbers)}"
        self._scene.sh(f'mkdir {name} "$T/{name}"; settle')
        return replace(self._scene, directory=name, scratch=self._scene.scratch / name)


@pytest.fixture(scope="module")
def shared_mount():
    with _SharedMount() as shared:
        yield shared


@pytest.fixture
def scene(request, shared_mount):
    target, case = request.param, request.node
    if case.get_closest_marker("shares_mount"):
        yield (scene := shared_mount.new_directory(target))
        _print_log(scene.mount)
        scene.mount.check_log()
        return
    link = LINK | {key: value for mark in case.iter_markers("link") for key, value in mark.kwargs.items()}
    start = not case.get_closest_marker("unmounted")
    options, extra = _arguments(case, "mount"), _arguments(case, "standin")
    with _new_scene(target, link, options, extra, start, _extra_seconds(case.config)) as scene:
        yield scene
