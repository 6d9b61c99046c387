"""The `scene` fixture: a fresh sandbox and mount for each case on each of its targets."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.harness.mounts import mounted
from tests.harness.sandboxes import sandbox
from tests.scenarios.scene import Scene
from tests.scenarios.targets import applicable, default_targets

LINK = {"rtt_ms": 4, "mbit": 400}
CASE_SECONDS = 240


def _arguments(node, marker):
    return [argument for mark in node.iter_markers(marker) for argument in mark.args]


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
    cases = [pytest.param(target, marks=pytest.mark.timeout(CASE_SECONDS)) for target in targets or [None]]
    metafunc.parametrize("scene", cases, indirect=True, ids=str)


def pytest_collection_modifyitems(config, items):
    """Leave out the cases that apply to none of the targets asked for."""
    idle = [item for item in items if hasattr(item, "callspec") and item.callspec.params.get("scene", True) is None]
    config.hook.pytest_deselected(items=idle)
    items[:] = [item for item in items if item not in idle]


@pytest.fixture
def scene(request):
    target, case = request.param, request.node
    link = LINK | {key: value for mark in case.iter_markers("link") for key, value in mark.kwargs.items()}
    options = list(dict.fromkeys(target.options + _arguments(case, "mount")))
    start = not case.get_closest_marker("unmounted")
    with contextlib.ExitStack() as stack:
        # Not tmp_path, which would keep gigabytes after the run.
        backing, scratch, state = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(3))
        backing.chmod(0o777)
        extra = _arguments(case, "standin")
        box = stack.enter_context(sandbox(target.provider, backing, image=target.image, extra=extra, **link))
        with mounted(box, state, options, timeout=CASE_SECONDS - 30, start=start) as mount:
            yield Scene(box, mount, scratch)
        log = mount.log_text()
    print(f"--- the daemon's log ---\n{log[-20000:]}")  # pytest shows it only if the case failed.
