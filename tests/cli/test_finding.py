"""Names as sources, `list`, `doctor`, `url` and `refresh`."""

import json
import urllib.request

import pytest

from sandboxmount.cli.doctor import redact
from sandboxmount.daemon.source import Source
from tests.daemon.support import refused, shell, status_of, succeeds


def test_list_shows_each_provider_that_has_credentials(place):
    mount = place("daytona", extra=["--namesake=sbx_twin"])
    assert json.loads(succeeds(mount.cli("list", "--json"))) == [
        {"provider": "daytona", "id": each, "name": "standin", "state": "running"}
        for each in (mount.box.id, "sbx_twin")
    ]
    refused(mount.cli("daytona:standin", mount.path), 2, mount.box.id, "sbx_twin")


def test_list_with_no_credentials_says_how_to_give_them(local):
    refused(local.cli("list"), 4, "DAYTONA_API_KEY", "modal token new")


def test_daytona_by_name_with_links_and_volumes(place):
    mount = place("daytona", extra=["--volume=vol_1"])
    succeeds(mount.cli("daytona:standin:/workspace", mount.path, "--write-back"))
    assert (
        shell(mount, "echo shared >'a b'; findmnt -no SOURCE .; df --output=source . | tail -1").split()
        == ["daytona:standin:/workspace"] * 2
    )
    link = succeeds(mount.cli("url", "a b", "--expires=5m", cwd=mount.path)).strip()
    assert link.startswith(f"http://127.0.0.1:{mount.box.link.port}/")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link, timeout=30) as reply:
        assert reply.read() == b"shared\n"
    refused(mount.cli("url", mount.path / "absent"), 1, "No such file")
    refused(mount.cli("refresh", "--volumes", mount.path), 2, "--volume ID")
    succeeds(mount.cli("refresh", "--volume=vol_1", mount.path))
    assert mount.box.requests()["POST /volumes/{volume}/pull"] == 1
    succeeds(mount.cli("unmount", mount.path))


def test_modal_by_name_and_refresh_shows_what_a_silent_watch_missed(place):
    mount = place("modal")
    (mount.box.backing / "f").write_text("old")
    succeeds(mount.cli("modal:standin-app/standin:/workspace", mount.path, "--ttl=60"))
    assert status_of(mount)["sandbox"] == mount.box.id
    shell(mount, "cat f; test ! -e g")
    mount.box.control(mute_watches=True)
    assert shell(mount, 'echo newer >"$R/f"; echo g >"$R/g"; sandboxmount refresh --volumes; cat f g') == "newer\ng\n"
    refused(mount.cli("url", mount.path / "f"), 1, "cannot give download links")
    succeeds(mount.cli("unmount", mount.path))


@pytest.mark.parametrize(
    ("provider", "image", "remote"), [("daytona", "python", "batched"), ("modal", "busybox", "direct")]
)
def test_doctor_tries_a_sandbox_and_leaves_nothing(place, provider, image, remote):
    mount = place(provider, image=image)
    done = mount.cli("doctor", mount.box.source)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{remote} remote" in done.stdout
    assert [line.split()[:2] for line in done.stdout.splitlines()[-10:]] == [["ok", "watch"]] + [["ok", "provider"]] * 9
    assert [*mount.box.backing.iterdir(), *mount.box.tmp.glob("*doctor*")] == []


def test_doctor_fails_for_a_stopped_sandbox_without_naming_or_waking_it(place):
    mount = place("daytona", extra=["--wake-on-request"])
    mount.box.stop()
    done = mount.cli("doctor", mount.box.id)
    assert (done.returncode, done.stdout.splitlines()[-1].split()[:2]) == (1, ["FAIL", "sandbox"])
    assert mount.box.id not in done.stdout
    assert mount.box.control()["status"] == "stopped"


def test_the_report_hides_what_is_private(monkeypatch):
    monkeypatch.setenv("MODAL_TOKEN_SECRET", "hunter22")
    monkeypatch.setenv("HOME", "/home/someone")
    text = "hunter22 my-box sbx_5Xq3mW8k /home/someone/x (https://u:p@host/a?signature=1)"
    assert redact(text, Source.parse("daytona:my-box")) == "<hidden> <sandbox> sbx_<hidden> ~/x (<url>)"
