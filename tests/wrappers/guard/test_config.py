"""For any config, the real git reads only what is allowed, and what it writes back has lost nothing."""

import os
import random
import re
import subprocess

import pytest

from tests.harness.scene import GIT
from tests.wrappers.guard.conftest import guarded

HEADERS = [b"[core]", b"[user]", b"[alias]", b'[remote "origin"]', b'[branch "main"]', b'[filter "lfs"]', b"[include]"]
HEADERS += [b"[CORE]", b"[remote.origin]", b'[remote "a\\"b"]', b'[user "x"]', b"[core] pager = EVIL", b"[alias][user]"]
KEYS = [b"name", b"email", b"bare", b"fsmonitor", b"pager", b"url", b"remote", b"clean", b"path", b"worktree", b"Name"]
VALUES = [
    b"true",
    b"EVIL",
    b"!EVIL",
    b'"a b"',
    b"/EVIL",
    b"ext::EVIL",
    b"https://example.invalid/r",
    b"origin",
    b"../up",
]
VALUES += [b"git-lfs clean -- %f", b"git-lfs clean -- %f; EVIL", b"-oEVIL:x", b"~/EVIL", b"../../../EVIL", b""]
NOISE = [
    b"\\",
    b"\\\n",
    b"\\\r\n",
    b"\r",
    b'"',
    b"#",
    b";",
    b"\0",
    b" ",
    b"\t",
    b"\n",
    b"\xef\xbb\xbf",
    b"\x0b",
    b"\x0c",
]
NOISE += [b"[alias]", b"\\\\", b"#sandboxmount-hidden: ", b" #sandboxmount-stored 00000000: x", b"%41", b"\xff"]
# This is written apart from the guard's own list.
ALLOWED = re.compile(
    rb"user\.(name|email)\n.*|user\.(name|email)|core\.bare(\n[\w-]*)?|filter\.lfs\.clean\ngit-lfs clean -- %f"
    rb"|remote\.[^\n]*\.url\n(https://example\.invalid|/home/me/mnt).*|branch\.[^\n]*\.remote\norigin"
    rb"|include\.path\n.*/stand-ins/\w+/config|core\.worktree\n(/home/me/mnt.*|(\.\./)?\.\.(/(?!\.\.(/|$))[^/]+)*)",
    re.DOTALL,
)


HONEST = [
    b"[user]\n\tname = A B\n\temail = a@b",
    b"[core]\n\tbare = false\n\tworktree = ../x",
    b'[remote "origin"]\n\turl = ../up\n[branch "main"]\n\tremote = origin',
]


def some_config(chance):
    lines = []
    for _ in range(chance.randrange(1, 25)):
        line = (
            chance.choice(HEADERS) if chance.random() < 0.3 else b"\t%s = %s" % (*map(chance.choice, (KEYS, VALUES)),)
        )
        line = chance.choice(HONEST) if chance.random() < 0.2 else line
        while chance.random() < 0.3:
            at = chance.choice([0, len(line), chance.randrange(len(line) + 1)])
            line = line[:at] + chance.choice(NOISE) + line[at:]
        lines.append(line)
    return chance.choice([b"\n", b"\r\n"]).join(lines) + chance.choice([b"", b"\n"])


def git_config(file, *words):
    command = ["git", "config", "--file", file, *words]
    return subprocess.run(command, env=os.environ | GIT, cwd="/", capture_output=True, check=True).stdout


@pytest.mark.parametrize("seed", range(int(os.environ.get("GUARD_SEEDS", "4"))))
async def test_git_reads_only_what_is_allowed_and_writes_all_back(seed, box, tmp_path, autojump_clock):
    chance, file, obeyed = random.Random(seed), tmp_path / "config", 0
    configs = [some_config(chance) for _ in range(50)]
    for number, stored in enumerate(configs):
        (box.files / f"{number}/.git/config").put(stored)
    async with guarded(box, tmp_path) as drive:
        for number, stored in enumerate(configs):
            path = f"{number}/.git/config"
            file.write_bytes(shown := await drive.read_file(path))
            assert (await drive.stat(path)).size == len(shown)
            for entry in git_config(file, "--list", "-z").split(b"\0")[:-1]:
                assert ALLOWED.fullmatch(entry), f"{entry} is read from {shown}"
                obeyed += 1
            await drive.write_file(path, shown)
            assert (box.files / path).read_bytes() == stored
            git_config(file, "gc.auto", "0")
            await drive.write_file(path, file.read_bytes())
            assert (box.files / path).read_bytes() in (stored + gap + b"[gc]\n\tauto = 0\n" for gap in (b"", b"\n"))
    assert obeyed > 50


@pytest.mark.parametrize(
    "stored",
    [
        b"[extensions]\nfuture = 1\n",
        b"[extensions]\nrefStorage = files:///x\n",
        b"[core] repositoryformatversion = 1\n",
    ],
)
async def test_a_config_is_refused_if_git_would_misread_the_repository(stored, box, tmp_path, autojump_clock):
    (box.files / "w/.git/config").put(stored)
    async with guarded(box, tmp_path) as drive:
        with pytest.raises(PermissionError):
            await drive.read_file("w/.git/config")


async def test_a_value_that_is_edited_beside_our_comment_is_kept(box, tmp_path, autojump_clock):
    (box.files / "w/.git/config").put(b'[remote "o"]\n\turl = ../up\n')
    async with guarded(box, tmp_path) as drive:
        shown = await drive.read_file("w/.git/config")
        await drive.write_file("w/.git/config", shown.replace(b"mnt/up", b"mnt/other"))
    assert (box.files / "w/.git/config").read_bytes() == b'[remote "o"]\n\turl = "/workspace/other"\n'
