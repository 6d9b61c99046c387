import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.harness.real_workspaces import RealWorkspace
from tests.harness.sandboxes import sandbox
from tests.harness.workspaces import mode, workspace  # noqa: F401


@pytest.fixture(scope="session")
def shared_sandbox(tmp_path_factory):
    """Call it with a provider. Each stand-in is started on first use, and kept."""
    boxes = {}
    with contextlib.ExitStack() as stack:

        def get(provider):
            if provider not in boxes:
                boxes[provider] = stack.enter_context(sandbox(provider, tmp_path_factory.mktemp(provider)))
            return boxes[provider]

        yield get


@pytest.fixture
def real(target, shared_sandbox):
    """A workspace on the target that `on` names: a provider, then any of -direct and -writeback."""
    box = shared_sandbox(target.partition("-")[0])
    with tempfile.TemporaryDirectory(dir=box.backing) as files, tempfile.TemporaryDirectory() as state:
        yield RealWorkspace(box, Path(files), Path(state), target)
    if box.server:
        box.link.release()
        box.control(heal=True)
