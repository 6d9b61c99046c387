"""`--local` as people type it, and where it keeps things."""

import click
import pytest

from sandboxmount.cli import options
from sandboxmount.common import directories
from sandboxmount.common.errors import Failure
from tests.cli.test_options import choices_for, config_for


@pytest.mark.parametrize(
    "arguments",
    [
        "--local .venv --local node_modules",
        "--local .venv/ --local ./node_modules --local=.//.venv//",
        "-o local=.venv,ro,local=node_modules/",
        "-o local=.venv -o local=.venv --local node_modules",
    ],
)
def test_names_are_tidied_and_add_up(arguments):
    assert choices_for(*arguments.split())["local"] == (".venv", "node_modules")
    assert config_for(*arguments.split()).settings.local_names == {b".venv", b"node_modules"}


@pytest.mark.parametrize("name", ["my env", "a=b", "é$`\"'\\%", "-x", "...", "x" * 255])
def test_an_odd_name_is_spelled_back_for_a_service(name):
    argument = options.as_argument(choices_for(f"--local={name}", "--local=other"))
    assert config_for("-o", argument).settings.local_names == {name.encode(), b"other"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[(path, "is a path") for path in ("a/.venv", "/.venv", "~/.venv", "../.venv", ".", "./", "..", "/")],
        ("", "empty"),
        ("é" * 128, "at most 255 bytes"),
        (".venv,node_modules", "repeat the option"),
        ("*.egg-info", "pattern"),
        (".venv ", "space"),
        ("a\nb", "control characters"),
        ("\udcff", "UTF-8"),
        (".sandboxmount-blocked-link", "reserved"),
    ],
)
def test_a_bad_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(click.BadParameter, match=cause):
        choices_for("--local", name)


@pytest.mark.parametrize(("word", "cause"), [("local", "needs a value"), ("local=a/b", "is a path")])
def test_a_bad_name_is_refused_in_the_other_spelling(word, cause):
    with pytest.raises(Failure, match=f"-o local: .*{cause}"):
        choices_for("-o", word)


def test_a_stores_name_never_changes_and_is_its_sources_alone(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    store = directories.local_store("daytona", "sbx_1", b"/home/my work")
    assert str(store) == "/data/sandboxmount/local/sbx_1-my_work-15adf2aa2cc76f1f"
    assert store != directories.local_store("daytona", "sbx_1", b"/srv/my work")
    assert store != directories.local_store("modal", "sbx_1", b"/home/my work")
