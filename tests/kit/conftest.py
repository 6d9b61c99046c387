"""A test that takes `sandbox` runs on every platform; one that takes `box` or `own_box` needs a cloud's stand-in."""

import contextlib
import os
import secrets
from pathlib import Path

import pytest
import trio

from sandboxmount import kit
from tests.harness import sandboxes
from tests.harness.fixtures import python3  # noqa: F401

LIVE = os.environ.get("SANDBOXMOUNT_LIVE", "")
LIVE_PROVIDER, _, LIVE_ID = LIVE.partition(":")
# Docker and Podman share all their code here, so one has BusyBox and stands for both.
PLATFORMS = ("daytona", "modal", "local", "ssh", "podman", "daytona0", "e2b")
IMAGES = {"podman": "busybox"}
LIVE_PLATFORM = {"docker": "podman", "daytona": "daytona" if LIVE_ID.startswith("sbx") else "daytona0"}.get(
    LIVE_PROVIDER, LIVE_PROVIDER
)


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*platforms): the Kit test applies only to these platforms")
    config.addinivalue_line("markers", "on_images(*names): the same, with names such as modal-busybox")
    config.addinivalue_line("markers", "needs_python: the Kit test needs Python, which a container otherwise lacks")
    if LIVE and not (LIVE_PROVIDER in kit.PROVIDERS and LIVE_ID):
        raise pytest.UsageError(f"name the sandbox as provider:id, such as daytona:sbx_... or modal:sb-..., not {LIVE}")


def _needs_standin(fixtures):
    return not {"box", "own_box"}.isdisjoint(fixtures)


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("on_images"):
        metafunc.parametrize(("platform", "image"), [name.split("-") for name in marker.args], ids=marker.args)
    elif "platform" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("on")
        default = ("daytona", "modal") if _needs_standin(metafunc.fixturenames) else PLATFORMS
        metafunc.parametrize("platform", marker.args if marker else default)


def pytest_collection_modifyitems(config, items):
    def runs_live(item):
        platform = item.callspec.params.get("platform") if hasattr(item, "callspec") else None
        return platform == LIVE_PLATFORM and not _needs_standin(item.fixturenames)

    if LIVE_PROVIDER:
        dropped = [item for item in items if Path(__file__).parent in item.path.parents and not runs_live(item)]
        items[:] = [item for item in items if item not in dropped]
        config.hook.pytest_deselected(items=dropped)


@pytest.fixture(autouse=True)
def spare_a_live_sandbox(monkeypatch):
    """No test that runs live asks for these. This keeps a future one from doing so."""
    if LIVE_PROVIDER not in ("", "local"):
        for name in ("start", "stop", "terminate", "delete"):
            monkeypatch.delattr(kit.Sandbox, name)


@pytest.fixture
def provider(platform):
    return LIVE_PROVIDER or sandboxes.provider_of(platform)


@pytest.fixture(scope="session")
def shared_boxes(tmp_path_factory):
    """Starts each platform's sandbox on first use, and keeps it."""
    boxes = {}
    with contextlib.ExitStack() as stack:

        def get(platform, image="python"):
            if (platform, image) not in boxes:
                started = sandboxes.sandbox(platform, tmp_path_factory.mktemp(platform), image=image)
                boxes[platform, image] = stack.enter_context(started)
            return boxes[platform, image]

        yield get


def _point_at(box, monkeypatch):
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    return box


@pytest.fixture
def image(request, platform):
    return "python" if request.node.get_closest_marker("needs_python") else IMAGES.get(platform, "python")


@pytest.fixture
def address(platform, image, shared_boxes, monkeypatch):
    """The id of the sandbox under test and a directory in it, with the environment pointing there."""
    if LIVE_PROVIDER:
        return LIVE_ID, "/tmp"
    box = _point_at(shared_boxes(platform, image), monkeypatch)
    return box.id, box.root


@pytest.fixture
def box(platform, image, address, shared_boxes):
    """The stand-in behind `sandbox`. Other tests use it too, so its faults are undone afterwards."""
    box = shared_boxes(platform, image)
    yield box
    box.link.release()
    if platform != "ssh":
        box.control(heal=True, status="running")


@pytest.fixture
def own_box(platform, tmp_path, monkeypatch):
    """Starts a stand-in that the test may ruin, and points the environment at it."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: _point_at(
            stack.enter_context(sandboxes.sandbox(platform, tmp_path, **options)), monkeypatch
        )


@pytest.fixture
async def client(provider, address):
    async with kit.Client(provider) as client:
        yield client


@pytest.fixture
async def sandbox(client, address):
    return await client.get(address[0])


@pytest.fixture
def files(sandbox):
    return sandbox.filesystem


@pytest.fixture
async def scratch(sandbox, address):
    """An empty directory in the sandbox."""
    path = f"{address[1]}/kit-test-{secrets.token_hex(6)}"
    await sandbox.filesystem.make_directory(path)
    yield path
    if LIVE_PROVIDER:
        with trio.CancelScope(shield=True):
            await sandbox.clone().filesystem.remove(path, recursive=True)
