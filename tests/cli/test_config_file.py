"""`config.toml`"""

import pytest

from sandboxmount.cli import options
from sandboxmount.cli.config_file import ConfigFile
from sandboxmount.cli.mount_arguments import find_source
from sandboxmount.common.errors import Failure

TEXT = """\
# Mine
write-back = true
local = [".venv"]
cache_size = "1GiB"

[sources.agent1]
source = "ssh:box:app"
write-back = false
idle = 300
local = "node_modules/"
forward = [
    3000,
    "8080:80",
]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text):
        (tmp_path / "sandboxmount").mkdir(exist_ok=True)
        (tmp_path / "sandboxmount/config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        (file := ConfigFile()).check(["status"])
        return file

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return load


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("\n", "\r\n"), f"\ufeff{TEXT}", TEXT.replace("\n", " \n\t")[:-3]])
def test_a_source_adds_to_the_defaults_and_what_is_typed_wins(load, text):
    file = load(text)
    assert options.combine(file.choices()) == {"write_back": True, "local": (".venv",), "cache_size": 1 << 30}
    assert options.combine([*file.choices("agent1"), *options.typed(("idle=5", "local=.venv", "forward=81:80"))]) == {
        "local": (".venv", "node_modules"),
        "cache_size": 1 << 30,
        "idle": 5,
        "forward": ("3000:3000", "81:80"),
    }
    assert [str(find_source(each)[1]) for each in ("agent1", "agent1:/etc")] == ["ssh:box:~/app", "ssh:box:/etc"]
    with pytest.raises(Failure, match="did you mean agent1"):
        find_source("agnet1")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("write-back = true", "writeback = true", 2, "did you mean write-back"),
        ("write-back = true", "write-back = True", 2, "lower case"),
        ("write-back = true", 'write-back = "true"', 2, "no quotes"),
        ("write-back = true", "write-back = true\nwrite_back = true", 3, "twice"),
        ("write-back = true", "foreground = true", 2, "no option foreground"),
        ("write-back = true", 'env-file = "keys"', 2, "must start with /"),
        ('"1GiB"', "\u201c1GiB\u201d", 4, "plain"),
        ('"1GiB"', "2", 4, "at least 1M"),
        ("[sources.agent1]", "[agent1]", 6, r"\[sources.agent1]"),
        ("[sources.agent1]", "[[sources]]", 6, r"\[sources.NAME]"),
        ("[sources.agent1]", "[sources.status]", 6, "choose another name"),
        ("[sources.agent1]", "[sources.ssh]", 6, "choose another name"),
        ("[sources.agent1]", '[sources."../x"]', 6, "letters"),
        ('source = "ssh:box:app"', 'sauce = "ssh:box:app"', 6, "needs a line"),
        ("ssh:box:app", "box", 7, "needs its provider"),
        ("ssh:box:app", "local:here", 7, "must start with /"),
        ("idle = 300", "idle =\u00a0300", 9, "U.00A0"),
        ("idle = 300", "idle = true", 9, "a number"),
        ("3000,", "70000,", 11, "from 1 to 65535"),
    ],
)
def test_a_mistake_is_named_with_its_line(load, old, new, line, words, newline):
    with pytest.raises(Failure, match=f"config.toml, line {line}: .*{words}"):
        load(TEXT.replace(old, new).replace("\n", newline))


def test_another_encoding_and_a_huge_file_are_refused(load):
    with pytest.raises(Failure, match="line 1: save the file as UTF-8"):
        load(TEXT.encode("utf-16"))
    with pytest.raises(Failure, match="larger than 64 KiB"):
        load("#" * 70_000)
