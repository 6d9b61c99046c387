"""Arguments, help and completion."""

import re
import sys
from pathlib import Path

import pytest

from sandboxmount.cli import env_file, options
from sandboxmount.cli.program import program
from sandboxmount.common.errors import ExitCode, Failure
from sandboxmount.daemon.source import Source
from sandboxmount.vfs import Settings
from tests.daemon.support import refused, succeeds

MANUAL = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()


def choices_for(*arguments):
    given = program.get_command(None, "mount").make_context("mount", ["sbx_1", "/mnt", *arguments]).params
    del given["source"], given["mountpoint"]
    return options.combine(options.typed(**given))


def config_for(*arguments):
    return options.make_config(Source.parse("sbx_1"), "/mnt", choices_for(*arguments))


def test_every_option_has_both_spellings_and_is_spelled_back():
    long = "--read-only --write-back --untrusted --start --ttl 500ms --timeout 2m --idle 0 --cache-size 1.5G"
    long += " --symlinks raw --remote direct --idmap none --allow-other"
    listed = "ro,write-back,untrusted,start, ttl=0.5,timeout=120,idle=0s,cache_size=1536MiB,symlinks=raw,remote=direct,"
    config = config_for(*long.split())
    assert config.settings == Settings(True, True, True, 0.5, 120, 0, 3 << 29, True, False, True, True)
    assert config.kernel_options == {"ro", "noexec", "allow_other"}
    assert config_for("-o", listed, "-oidmap=none,allow_other") == config
    assert config_for("-o", options.as_argument(choices_for(*long.split()))) == config


def test_offline_implies_write_back_and_the_cache_can_be_temporary():
    settings = Settings(write_back=True, offline=True, keeps_cache=False)
    assert config_for("--offline", "--temporary-cache").settings == settings
    assert config_for("-o", "offline,temporary_cache").settings == settings


def test_generic_options_are_taken_and_cannot_weaken_the_mount():
    assert config_for("-o", "defaults,_netdev,nofail,user,x-systemd.automount,comment=x,ro,rw,dev,suid") == config_for()
    assert config_for("-o", "noexec,noatime").kernel_options == {"noexec", "noatime"}
    assert config_for("--untrusted", "--read-only", "-o", "exec,rw").kernel_options == {"noexec", "ro"}


def test_help_and_the_manual_give_the_true_defaults():
    assert config_for().settings == Settings()
    stated = [
        f"{option.opts[0]}={found[1]}"
        for option in options.SHARED
        if (found := re.search(r"\[default: (\w+)]", option.help))
    ]
    tabled = [f"{name}={value}" for name, value in re.findall(r"^\| `(--[\w-]+)` \| `(\w+)` \|", MANUAL, re.M)]
    assert (len(stated), len(tabled)) == (7, 11)
    assert config_for(*stated) == config_for(*tabled) == config_for()


def test_the_manual_has_every_option_and_exit_status():
    commands = [program.get_command(None, name) for name in program.list_commands(None)]
    commands += program.get_command(None, "unsent").commands.values()
    names = {name for command in commands for each in command.params for name in each.opts if name.startswith("-")}
    assert {name for name in names if name not in MANUAL} == set()
    assert {int(code) for code in re.findall(r"^\| (\d+) \|", MANUAL, re.M)} == {0, *ExitCode}


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("writeback", "did you mean write_back"),
        ("uid=0", "no such option"),
        ("ro=0", "takes no value"),
        ("write_back=false", "takes no value"),
        ("ttl", "needs a value"),
        ("ttl=-1", "not a time"),
        ("ttl=nan", "not a time"),
        ("ttl=2y", "to 1 day"),
        ("timeout=0", "from 0.1 s"),
        ("cache_size=512", "at least 1M"),
        ("cache_size=lots", "not a size"),
        ("symlinks=follow", "'contain', 'raw'"),
    ],
)
def test_a_wrong_option_names_its_cause(word, advice):
    with pytest.raises(Failure, match=advice):
        config_for("-o", word)


def test_mistakes_get_one_line(local):
    refused(local.cli("stauts"), 2, "did you mean 'status'")
    refused(local.cli("frob-it", "now", "-x"), 2, "there is no command 'frob-it'")
    refused(local.cli("-v", "status"), 2, "options go after the command", "status --help")
    refused(local.cli("mount"), 2, "SOURCE")
    refused(local.cli("unmount"), 2, "a mountpoint or --all")
    refused(local.cli("--ttl", "1,5", "sbx_1", local.path), 2, "--ttl", "not a time")
    refused(local.cli("sync"), 2, "not in a mounted sandbox")
    refused(local.cli("exec", "true"), 125, "not in a mounted sandbox")


def test_help_loads_nothing_heavy(local):
    done = local.user.run(sys.executable, "-X", "importtime", "-m", "sandboxmount", "--help", env=local.env)
    assert "--write-back" in succeeds(done)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"trio", "pyfuse3", "daytona", "modal", "rich", "sandboxmount.kit"}
    assert re.fullmatch(r"sandboxmount \d\S+\n", succeeds(local.cli("--version")))


@pytest.mark.parametrize("command", ["status", "sync", "refresh", "exec", "unmount"])
def test_a_command_that_only_talks_to_a_mount_loads_no_trio(started, command):
    argv = [sys.executable, "-X", "importtime", "-m", "sandboxmount", command]
    cwd, argument = (started.path, "true") if command == "exec" else ("/", started.path)
    done = started.user.run("env", f"--chdir={cwd}", *argv, argument, env=started.env)
    succeeds(done)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "sandboxmount.control.client" in loaded
    assert not loaded & {"trio", "sandboxmount.daemon"}


def test_bash_completes_commands_options_and_mountpoints(started):
    script = """
        eval "$(_SANDBOXMOUNT_COMPLETE=bash_source sandboxmount)"
        tab() { COMP_WORDS=(sandboxmount "$@") COMP_CWORD=$# COMPREPLY=(); _sandboxmount_completion sandboxmount
                echo "${COMPREPLY[@]}"; }
        tab un; tab --wr; tab sbx_1 /mnt --symlinks r; tab unmount "$0"
    """
    said = succeeds(started.user.run("bash", "-c", script, started.state, env=started.env))
    assert said.splitlines() == ["unmount untrack unsent", "--write-back", "raw", str(started.path)]


def test_environment_files_as_people_write_them():
    text = '# a comment\r\n\r\nexport A=1\r\n  B = \'two words\' # why\nC="q\\""\nD=a#b$c=\nE=\n'
    assert env_file.parse(text) == {"A": "1", "B": "two words", "C": 'q"', "D": "a#b$c=", "E": ""}


@pytest.mark.parametrize(
    "line",
    [
        *("secret", "A: secret", "A='secret", "A=secret\0", "A=\u200bsecret"),
        *("A=\u201csecret\u201d", "A = \u2018secret\u2019 # why", 'A="secret\u201d', "A=secret\u201d"),
        *(
            "A=secret C=2",
            "export A='secret' C=2",
            "A=secret; C=2",
            "A=secret;C=2",
            "A=secret;",
            "A= C=secret",
            "A=secret C = 2",
            "A=ssh -i \u201csecret\u201d -p 2",
        ),
    ],
)
def test_a_wrong_line_is_named_and_not_shown(line):
    with pytest.raises(ValueError, match="line 2") as raised:
        env_file.parse(f"B=1\n{line}")
    assert "secret" not in str(raised.value)


def test_what_only_looks_like_two_assignments_is_one():
    lines = ['A="x B=y"', "B=x # C=y", "C='x;y='", "D=http://h/?a=1&b=2", 'E="it\u2019s"', "F=1 # \u201cwhy\u201d"]
    expected = {"A": "x B=y", "B": "x", "C": "x;y=", "D": "http://h/?a=1&b=2", "E": "it\u2019s", "F": "1"}
    assert env_file.parse("\n".join(lines)) == expected
    assert env_file.parse("A = YWJj==\nB =  b=c\nC=ssh -o X=no") == {"A": "YWJj==", "B": "b=c", "C": "ssh -o X=no"}


def test_an_environment_file_takes_several_words_and_reads_one_word_as_a_shell_does():
    lines = ["A=two words # why", "B=${A} $A", r'C="a\nb"', r"D='a\\'", r"E=a\ b'c'", ";F=1", "G=#1", 'H="x" # it\'s']
    expected = {"A": "two words", "B": "${A} $A", "C": r"a\nb", "D": r"a\\", "E": "a bc", "G": "#1", "H": "x"}
    assert env_file.parse("\n".join(lines)) == expected
