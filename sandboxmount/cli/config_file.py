"""`config.toml`: default options, and sources by name.

write-back = true

[sources.agent1]
source = "sbx_…:/workspace"
local = [".venv"]
"""

import contextlib
import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import click

from sandboxmount.cli import options
from sandboxmount.common import directories
from sandboxmount.common.errors import ExitCode, Failure

_MAX_BYTES = 1 << 16
_SOURCES = "sources"
_PLACE_KEYS = ("source", "mountpoint")
_NAME = re.compile(r"\w[\w.-]{0,99}")
_ONLY_TYPED = ("foreground", "no_config")

Keys = Sequence[str]


class NamedSource(NamedTuple):
    source: str
    mountpoint: str | None


class ConfigFile:
    """Each method raises `Failure` for a mistake in what it reads, and names the line. A missing file is empty."""

    def __init__(self, *, is_ignored: bool = False) -> None:
        self.path = directories.config() / "config.toml"
        self._text = "" if is_ignored else self._read()
        try:
            self._top = tomllib.loads(self._text)
        except (ValueError, RecursionError) as error:
            found = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(error))
            line = int(found[2]) if found else len(self._text.splitlines())
            advice = 'write NAME = VALUE, with text in plain "quotes", and true or false in lower case'
            if hidden := re.search(
                r"[\u00a0\u2000-\u200f\u202f\ufeff]", "".join(self._text.split("\n")[line - 1 : line])
            ):
                advice = f"remove the invisible character U+{ord(hidden[0]):04X}"
            raise self._failure(line, f"{found[1] if found else error}: {advice}") from error

    def names(self) -> list[str]:
        return list(self._table([_SOURCES], self._top.get(_SOURCES, {})))

    def named(self, name: str) -> NamedSource | None:
        if name not in self.names():
            return None
        table = self._table(keys := [_SOURCES, name], self._top[_SOURCES][name])
        if "source" not in table:
            raise self._mistake(keys, f'{name} needs a line such as source = "ssh:HOST:/path"')
        for key in filter(table.__contains__, _PLACE_KEYS):
            if not isinstance(table[key], str):
                raise self._mistake([*keys, key], f"{key} must be text in quotes")
        source, mountpoint = table["source"], table.get("mountpoint")
        if source.lower().startswith("local:"):
            self._require_absolute([*keys, "source"], source.partition(":")[2])
        if mountpoint is not None:
            self._require_absolute([*keys, "mountpoint"], mountpoint)
        return NamedSource(source, mountpoint)

    def choices(self, name: str | None = None) -> list[options.Choice]:
        """The defaults, and then the named source's own."""
        pairs = list(self._choices([], self._top, but=[_SOURCES]))
        if name is not None:
            pairs += self._choices([_SOURCES, name], self._top[_SOURCES][name], but=_PLACE_KEYS)
        return pairs

    def check(self, commands: Sequence[str]) -> None:
        """Reads all of it, so that no mistake waits for the day when its source is mounted."""
        from sandboxmount import daemon

        self.choices()
        for name in self.names():
            keys, named = [_SOURCES, name], self.named(name)
            if not (named and _NAME.fullmatch(name)):
                raise self._mistake(keys, "a source's name takes letters, digits, dots, dashes and underscores")
            if name in commands or daemon.is_reserved(name):
                raise self._mistake(keys, f"{name} already names a command, a provider or an id: choose another name")
            try:
                daemon.Source.parse(named.source)
            except Failure as failure:
                raise self._mistake([*keys, "source"], str(failure)) from failure
            self.choices(name)

    def _read(self) -> str:
        try:
            with self.path.open("rb") as file:
                if len(data := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                    raise Failure(f"{self.path} is larger than {_MAX_BYTES >> 10} KiB", ExitCode.USAGE)
            return data.decode("utf-8-sig")
        except (FileNotFoundError, NotADirectoryError):
            return ""
        except OSError as error:
            raise Failure(f"cannot read {self.path}: {error.strerror}", ExitCode.USAGE) from error
        except UnicodeDecodeError as error:
            raise self._failure(error.object[: error.start].count(b"\n") + 1, "save the file as UTF-8") from None

    def _choices(self, above: Keys, table: dict[str, Any], but: Keys) -> Iterator[options.Choice]:
        seen = set()
        for key in (each for each in table if each not in but):
            name, keys = key.replace("-", "_"), [*above, key]
            if name in seen:
                raise self._mistake(keys, f"{key} is given twice")
            seen.add(name)
            if (option := options.BY_NAME.get(name)) is None or name in _ONLY_TYPED:
                raise self._mistake(keys, _advice_for_unknown(key, table[key], but))
            try:
                value = _converted(option, table[key])
            except click.BadParameter as error:
                raise self._mistake(keys, f"{key}: {error.message}") from error
            if option is options.ENV_FILE:
                self._require_absolute(keys, value)
            yield name, value

    def _table(self, keys: Keys, value: object) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._mistake(keys, 'a source is a line [sources.NAME], and below it source = "…"')
        return value

    def _require_absolute(self, keys: Keys, path: str) -> None:
        if not os.path.isabs(os.path.expanduser(path)) or "\0" in path:
            raise self._mistake(keys, "the path must start with / or ~/")

    def _mistake(self, keys: Keys, problem: str) -> Failure:
        """The parser keeps no positions, so this finds the shortest start of the file that has these keys."""
        lines, first = self._text.split("\n"), 1
        for count in range(1, len(lines) + 1):
            with contextlib.suppress(ValueError):
                found: Any = tomllib.loads("\n".join([*lines[:count], ""]))
                for key in keys:
                    found = found.get(key) if isinstance(found, dict) else None
                if found is not None:
                    break
                first = count + 1
        return self._failure(first, problem)

    def _failure(self, line: int, problem: str) -> Failure:
        return Failure(f"{self.path}, line {line}: {problem}", ExitCode.USAGE)


def _converted(option: click.Option, value: object) -> Any:
    if option.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter("it must be true or false, with no quotes")
        return value
    items = value if option.multiple and isinstance(value, list) else [value]
    if not all(type(each) in (str, int, float) for each in items):
        raise click.BadParameter("it takes a number, or text in quotes")
    converted = tuple(option.type.convert(str(each), None, None) for each in items)
    return converted if option.multiple else converted[0]


def _advice_for_unknown(key: str, value: object, others: Keys) -> str:
    if isinstance(value, dict) or key in _PLACE_KEYS:
        return "each source goes below a line of its own, as in [sources.agent1]"
    known = [name.replace("_", "-") for name in options.BY_NAME if name not in _ONLY_TYPED]
    meant = difflib.get_close_matches(key.lower().strip("-"), [*known, *others], n=1)
    return f"there is no option {key} for this file" + (f"; did you mean {meant[0]}?" if meant else "")
