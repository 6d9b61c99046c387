"""Which Daytona sandboxes are found, which are refused, and starting one that is between states."""

import pytest

from sandboxmount import kit
from sandboxmount.kit import ErrorKind, State
from tests.harness.environment import NOWHERE
from tests.harness.sandboxes import IDS
from tests.kit.support import fails

pytestmark = pytest.mark.on("daytona")
on_both = pytest.mark.on("daytona", "daytona0")


@pytest.mark.parametrize("search", [f"--unlabelled={IDS['daytona']}", "--no-search"])
async def test_a_name_finds_every_sandbox_that_is_listed_with_it(search, own_box):
    box = own_box(extra=[search, "--namesake=sbx_twin"])
    async with kit.Client("daytona") as client:
        found = await client.find("standin")
        assert [each.id for each in found] == [box.id, "sbx_twin"]
        assert found == await client.list()


@pytest.mark.parametrize("variable", ["DAYTONA_API_URL", "DAYTONA_SERVER_URL"])
async def test_the_key_of_a_self_hosted_daytona_is_sent_nowhere(variable, box, monkeypatch, recwarn):
    monkeypatch.setenv(variable, f"{NOWHERE}/hunter22")
    box.control(reset=True)
    with fails(ErrorKind.UNAUTHENTICATED, operation="open", field=None) as caught:
        async with kit.Client("daytona") as client:
            await client.get(box.id)
    assert variable in caught.value.message
    assert "hunter22" not in caught.value.message
    assert not box.requests()
    assert not [each for each in recwarn if variable in str(each.message)]


@pytest.mark.parametrize("url", [" ", "https://app.daytona.io/api/", "https://API.daytona.com"])
async def test_the_clouds_own_address_is_not_self_hosted(url, box, monkeypatch):
    monkeypatch.setenv("DAYTONA_API_URL", url)
    monkeypatch.delenv("DAYTONA_API_KEY")  # So opening gets as far as the credentials, and no call can be made.
    with fails(ErrorKind.UNAUTHENTICATED, field="provider") as caught:
        async with kit.Client("daytona"):
            pass
    assert "no Daytona credentials" in caught.value.message


@on_both
async def test_a_sandbox_that_is_not_linux_is_refused(platform, own_box):
    system = {"daytona": "macOS", "daytona0": "Windows"}[platform]
    box = own_box(extra=[f"--sandbox-class={system.lower()}"])
    async with kit.Client("daytona") as client:
        with fails(ErrorKind.UNSUPPORTED, operation="get") as caught:
            await client.get(box.id)
    assert f"runs {system}" in caught.value.message


@on_both
@pytest.mark.parametrize(
    ("status", "settled"), [("stopping", "stopped"), ("pausing", "paused"), ("starting", "running")]
)
async def test_start_waits_for_a_change_to_settle(platform, status, settled, box, sandbox):
    status = "booting" if (platform, status) == ("daytona", "starting") else status
    box.control(status=status, settles={"as": settled, "after_reads": 2}, reset=True)
    await sandbox.start()
    assert await sandbox.state() is State.RUNNING
    asked = [route.rpartition("/")[2] for route in box.requests().elements() if route.startswith("POST")]
    resume = "resume" if platform == "daytona" else "start"
    assert asked == {"stopped": ["start"], "paused": [resume], "running": []}[settled]


@on_both
async def test_start_says_so_if_the_sandbox_goes_meanwhile(box, sandbox):
    box.control(status="stopping", settles={"as": "deleted", "after_reads": 1})
    with fails(ErrorKind.SANDBOX_NOT_FOUND):
        await sandbox.start()
