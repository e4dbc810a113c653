"""Feature templates. `"word.lower[-1] col1[0]"` joins the previous word, lower-cased, with this token's column 1.

CRF++ lines such as `"U01:%x[-1,0]/%x[0,1]"` are templates too.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from vptorch.errors import InputError
from vptorch.features.transforms import TRANSFORMS, transform_named

MAX_OFFSET = 100
MAX_ATOMS = 32
PREVIOUS_TAG = "tag[-1]"
_ATOM = re.compile(r"(word|col\d{1,9})((?:\.\w+)*)\[([+-]?\d{1,9})\]")
_MACRO = re.compile(r"%x\[\s*([+-]?\d{1,9})\s*,\s*(\d{1,9})\s*\]")


class View(NamedTuple):
    """An input column, seen through a chain of transforms."""

    column: int
    transforms: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((f"col{self.column}" if self.column else "word", *self.transforms))


@dataclass(frozen=True)
class Template:
    """A conjunction of views at offsets from the token; with none, the bias.

    A `paired` template scores the pair of previous and current tag. `source` is the line, if it came from CRF++.
    """

    atoms: tuple[tuple[View, int], ...]
    paired: bool = False
    source: str = ""

    def __str__(self) -> str:
        atoms = [PREVIOUS_TAG] * self.paired + [f"{view}[{offset}]" for view, offset in self.atoms]
        return self.source or " ".join(atoms) or "bias"

    @property
    def identity(self) -> str:
        """Templates with one identity share their weights, as CRF++ lines with one identifier do."""
        return _MACRO.sub("%x", str(self))

    def name(self, values: list[str]) -> str:
        """The name of the feature that has these values."""
        if self.source:
            remaining = iter(values)
            return _MACRO.sub(lambda _: next(remaining), self.source)
        named = [f"{view}[{offset}]={value}" for (view, offset), value in zip(self.atoms, values, strict=True)]
        return " ".join(named) or "bias"

    @classmethod
    def parse(cls, text: str, columns: int, own: Collection[str] = ()) -> "Template":
        """Read a template for tokens that have `columns` input columns. `own` names the user's transforms."""
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"a template is a string such as 'word[0]' or 'bias', got {text!r}")
        try:
            template = _parse_crfpp(text.strip()) if text.lstrip()[0] in "UB" else _parse_own(text.split())
            _check(template, columns, own)
        except InputError as error:
            raise InputError(f"template {text!r:.200}: {error}") from None
        return template


def _parse_crfpp(line: str) -> Template:
    if "%" in _MACRO.sub("", line) or not line.isprintable():
        raise InputError("a CRF++ macro is written %x[row,column]")
    return Template(tuple((View(int(column)), int(row)) for row, column in _MACRO.findall(line)), line[0] == "B", line)


def _parse_own(words: list[str]) -> Template:
    atoms = []
    for word in words:
        if match := _ATOM.fullmatch(word):
            column = 0 if match[1] == "word" else int(match[1][3:])
            atoms.append((View(column, tuple(match[2].split(".")[1:])), int(match[3])))
        elif word not in ("bias", PREVIOUS_TAG):
            raise InputError(
                f"cannot read {word!r}; write column.transform[offset], as in 'word.suffix3[0]' or 'col1[-1]'"
            )
    return Template(tuple(atoms), PREVIOUS_TAG in words)


def _check(template: Template, columns: int, own: Collection[str]) -> None:
    if len(template.atoms) > MAX_ATOMS:
        raise InputError(f"it joins {len(template.atoms)} values; the limit is {MAX_ATOMS}")
    for view, offset in template.atoms:
        if view.column >= columns:
            raise InputError(
                f"it reads column {view.column}, counted from 0, but tokens have {columns} input column(s)"
            )
        if abs(offset) > MAX_OFFSET:
            raise InputError(f"offset {offset} is past the limit of ±{MAX_OFFSET}")
        for name in view.transforms:
            if name not in own and transform_named(name) is None:
                known = ", ".join([*TRANSFORMS, *own])
                raise InputError(f"unknown transform {name!r}; choose from prefixN, suffixN, {known}")
