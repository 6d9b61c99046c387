"""Prints one of the .deb's generated files. It runs on the packaged Python, so it describes what is packaged."""

import importlib
import importlib.metadata
import inspect
import re
import sys
from collections.abc import Iterator

import click
from click.shell_completion import get_completion_class

from sandboxmount.cli.program import program
from sandboxmount.common.errors import ExitCode

NAME = "sandboxmount"
_LICENCE_FILE = re.compile(r"(?i)(^|/)(licen[cs]e|copying|notice)[^/]*$|\.dist-info/licenses/")
_PARTS = {"protobuf-py-ext": "protobuf-py"}  # It is built from the same repository, and states no licence itself.
_STATUSES = {
    ExitCode.FAILED: "Any other failure.",
    ExitCode.USAGE: "A mistake in the arguments or the set-up.",
    ExitCode.GONE: "The sandbox does not exist.",
    ExitCode.CREDENTIALS: "The credentials are missing or refused.",
    ExitCode.UNREACHABLE: "The sandbox cannot be reached.",
    ExitCode.STOPPED: "The sandbox is stopped.",
    ExitCode.UNSENT: "Changes are left unsent.",
    ExitCode.EXEC_FAILED: "exec or shell could not run the command.",
}


def manual() -> Iterator[str]:
    metadata = importlib.metadata.metadata(NAME)
    yield f'.TH SANDBOXMOUNT 1 "" "{NAME} {metadata["Version"]}" "User Commands"'
    yield f".SH NAME\n{NAME} \\- {_roff(metadata['Summary'])}"
    yield f".SH SYNOPSIS\n.B {NAME}\nSOURCE [MOUNTPOINT] [OPTIONS]\n.br\n.B {NAME}\nCOMMAND [ARGUMENTS]"
    yield ".SH COMMANDS"
    yield from _commands(program, click.Context(program, info_name=NAME))
    yield ".SH EXIT STATUS"
    yield from (f".TP\n{code.value}\n{_STATUSES[code]}" for code in ExitCode)
    yield f".SH SEE ALSO\n.BR fusermount3 (1),\n.BR mount.fuse3 (8),\nand the manual in /usr/share/doc/{NAME}."


def _commands(group: click.Group, parent: click.Context) -> Iterator[str]:
    for name in group.list_commands(parent):
        if (command := group.get_command(parent, name)) is None or command.hidden:
            continue
        context = click.Context(command, parent, info_name=name)
        yield ".SS " + _roff(
            " ".join([parent.command_path.split(" [")[0], name, *command.collect_usage_pieces(context)])
        )
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            is_laid_out, text = paragraph.startswith("\b"), _roff(paragraph.removeprefix("\b\n"))
            yield f".PP\n.nf\n{text}\n.fi" if is_laid_out else f".PP\n{text}"
        for record in filter(None, (each.get_help_record(context) for each in command.params)):
            yield f".TP\n\\fB{_roff(record[0])}\\fR\n{_roff(record[1])}"
        if isinstance(command, click.Group):
            yield from _commands(command, context)


def _roff(text: str) -> str:
    for plain, escaped in {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", '"': r"\(dq"}.items():
        text = text.replace(plain, escaped)
    return re.sub(r"(?m)^\.", r"\\&.", text)


def licences() -> Iterator[str]:
    yield "This package bundles the Python libraries below, unmodified, in /usr/lib/sandboxmount/files."
    yield "Their licences apply to them, and not to sandboxmount. libfuse and Python are the system's own."
    for each in sorted(importlib.metadata.distributions(), key=lambda each: each.name.lower()):
        if each.name == NAME:
            continue
        fields = [
            f"{name}: {value}"
            for name in ("Author", "Author-email", "Home-page", "Project-URL", "License-Expression", "License")
            for value in each.metadata.get_all(name, [])
        ]
        fields += [value for value in each.metadata.get_all("Classifier", []) if value.startswith("License")]
        files = [file for file in each.files or () if _LICENCE_FILE.search(str(file)) and file.suffix != ".py"]
        if whole := _PARTS.get(each.name):
            fields.append(f"License: that of {whole}, of which it is a part")
        if not files and not any(field.startswith("License") for field in fields):
            sys.exit(f"{each.name} states no licence, so it cannot be bundled")
        yield "\n".join(["", "=" * 79, f"{each.name} {each.version}", *fields])
        yield from (f"\n--- {file}\n\n{file.read_binary().decode(errors='replace')}" for file in files)
        if not files:
            yield "\nIt comes with no licence file. Other entries here have the text of the licence that it names."


def completion(shell: str) -> Iterator[str]:
    importlib.import_module("sandboxmount.cli.completion")  # It replaces click's completer for bash.
    completer = get_completion_class(shell)
    assert completer is not None
    yield completer(program, {}, NAME, "_SANDBOXMOUNT_COMPLETE").source()


if __name__ == "__main__":
    kind = sys.argv[1]
    print(*(manual() if kind == "manual" else licences() if kind == "copyright" else completion(kind)), sep="\n")
