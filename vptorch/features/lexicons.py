"""The user's own transforms: functions, word lists and cluster files."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from vptorch.data.files import read_lines
from vptorch.data.unicode import nfc
from vptorch.errors import InputError
from vptorch.features.transforms import Transform, transform_named


@dataclass(frozen=True)
class Lexicon:
    """A value for each listed word, and "" for all others. Unlike a function, it is saved with the model."""

    entries: dict[str, str]

    def __call__(self, word: str) -> str:
        return self.entries.get(word, "")

    def in_nfc(self) -> "Lexicon":
        return Lexicon({nfc(word): nfc(value) for word, value in self.entries.items()})


@dataclass(frozen=True)
class Function:
    """A function of the user's, whose failure names the word."""

    name: str
    function: Any

    def __call__(self, word: str) -> str:
        try:
            return str(self.function(word))
        except Exception as error:
            raise InputError(f"transform {self.name!r} failed on {word!r:.60}: {error!r}") from error


def own_transforms(given: Mapping[str, Any] | None, normalized: bool = False) -> dict[str, Transform]:
    """Return the user's transforms by name. With `normalized`, their words are listed in NFC.

    Each given value is a function, a mapping of words, a collection of words, or the path of a file with either.
    """
    transforms: dict[str, Transform] = {}
    for name, definition in (given or {}).items():
        if not re.fullmatch(r"\w+", str(name)) or transform_named(name):
            raise InputError(f"a transform's name must be one word that no built-in transform has, got {name!r}")
        if isinstance(definition, Lexicon | Function):
            transforms[name] = definition
        elif callable(definition):
            transforms[name] = Function(name, definition)
        elif isinstance(definition, str | PathLike):
            transforms[name] = Lexicon(_read(definition))
        elif isinstance(definition, Mapping):
            transforms[name] = Lexicon({str(word): str(value) for word, value in definition.items()})
        elif isinstance(definition, Iterable):
            transforms[name] = Lexicon(dict.fromkeys(sorted(map(str, definition)), "listed"))
        else:
            raise InputError(
                f"transform {name!r} must be a function, a word list, a mapping or a file; got {definition!r}"
            )
        if normalized and isinstance(lexicon := transforms[name], Lexicon):
            transforms[name] = lexicon.in_nfc()
    return transforms


def _separator(lines: list[str]) -> str:
    """Return a tab if any line has one, else a semicolon or a comma if all have one, else a space."""
    if any("\t" in line for line in lines):
        return "\t"
    return next((mark for mark in ";," if all(mark in line for line in lines)), " ")


def _read(path: Any) -> dict[str, str]:
    """Return a file's entries. Lines hold words, a word and its value, or a Brown cluster as `bits word count`."""
    lines = {number: text for number, line in enumerate(read_lines(path), 1) if (text := line.strip(" \t\r\n,;"))}
    if not lines:
        raise InputError(f"{path} holds no words")
    separator = _separator(list(lines.values()))
    rows = {
        number: [cell.strip(' "') or cell for cell in line.split(separator) if cell] for number, line in lines.items()
    }
    widths = set(map(len, rows.values()))
    if widths <= {2, 3} and not any(row[0].strip("01") for row in rows.values()):
        return {row[1]: row[0] for row in rows.values()}
    if separator == " " and not (widths == {2} and all(row[1].isdecimal() for row in rows.values())):
        return dict.fromkeys((word for row in rows.values() for word in row), "listed")
    entries: dict[str, str] = {}
    for number, row in rows.items():
        if len(row) != 2:
            raise InputError(f"{path}, line {number}: expected a word and its value, with a tab between them")
        if entries.setdefault(row[0], row[1]) != row[1]:
            raise InputError(f"{path}, line {number}: {row[0]!r} has a second value. Words go first, and once each")
    return entries
