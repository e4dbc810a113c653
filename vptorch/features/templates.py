"""Feature templates. `"word.lower[-1] col1[0]"` joins the previous word, lower-cased, with this token's column 1.

The column `usual` is described in `usual`, and `@-1` after a value reads it at the word's previous mention instead.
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
USUAL = -1  # as a column
PREVIOUS_TAG = "tag[-1]"
_ATOM = re.compile(r"(word|usual|col\d{1,9})((?:\.\w+)*)\[([+-]?\d{1,9})\](?:@([+-]?\d))?")
_NAMED = {"word": 0, "usual": USUAL}
_MACRO = re.compile(r"%x\[\s*([+-]?\d{1,9})\s*,\s*(\d{1,9})\s*\]")


class ColumnRef(NamedTuple):
    """An input column. With a `mention`, a token reads it at `offset` from another mention of its word."""

    column: int
    mention: int = 0
    offset: int = 0


class View(NamedTuple):
    """A column, seen through a chain of transforms."""

    ref: ColumnRef
    transforms: tuple[str, ...] = ()

    def at(self, offset: int) -> str:
        """Return the view at `offset` from the token, as a template spells it."""
        column, mention, shift = self.ref
        name = next((name for name, number in _NAMED.items() if number == column), f"col{column}")
        atom = f"{'.'.join((name, *self.transforms))}[{offset + shift}]"
        return f"{atom}@{mention}" if mention else atom


@dataclass(frozen=True)
class Template:
    """A conjunction of `atoms`, each a view and its offset from the token; with none, the bias.

    A `paired` template scores the pair of previous and current tag. `line` is its text, if it came from CRF++.
    """

    atoms: tuple[tuple[View, int], ...]
    paired: bool = False
    line: str = ""

    def __str__(self) -> str:
        atoms = [view.at(offset) for view, offset in self.atoms]
        if self.paired:
            atoms.insert(0, PREVIOUS_TAG)
        return self.line or " ".join(atoms) or "bias"

    @property
    def identity(self) -> str:
        """Templates with one identity share their weights, as CRF++ lines with one identifier do."""
        return _MACRO.sub("%x", str(self))

    def name(self, values: list[str]) -> str:
        """Return the name of the feature that has these values."""
        if self.line:
            remaining = iter(values)
            return _MACRO.sub(lambda _: next(remaining), self.line)
        named = [f"{view.at(offset)}={value}" for (view, offset), value in zip(self.atoms, values, strict=True)]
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


def check_crfpp(text: str) -> None:
    """Refuse a template that its first letter makes a CRF++ line, though a part of it would then be idle text."""
    line = text.strip()
    idle = _MACRO.sub("", line)
    if line[:1] not in ("U", "B") or "%" in idle:  # parsing reports a faulty macro
        return
    if "[" in idle or (idle == line and not re.fullmatch(r"[UB]\d*|\w+:.*", line)):
        raise InputError(
            f"template {text!r:.200}: write it in lower case, as in 'usual[0]' or 'bias'. A line that begins with U or "
            "B is in CRF++'s syntax, as in 'U01:%x[0,0]'"
        )


def _parse_crfpp(line: str) -> Template:
    if "%" in _MACRO.sub("", line) or not line.isprintable():
        raise InputError("a CRF++ macro is written %x[row,column]")
    atoms = tuple((View(ColumnRef(int(column))), int(row)) for row, column in _MACRO.findall(line))
    return Template(atoms, line[0] == "B", line)


def _parse_own(words: list[str]) -> Template:
    atoms = []
    for word in words:
        if match := _ATOM.fullmatch(word):
            column = _NAMED[match[1]] if match[1] in _NAMED else int(match[1][3:])
            offset, mention = int(match[3]), int(match[4] or 0)
            transforms = tuple(match[2].split(".")[1:])
            if mention:  # the offset then counts from the mention
                atoms.append((View(ColumnRef(column, mention, offset), transforms), 0))
            else:
                atoms.append((View(ColumnRef(column), transforms), offset))
        elif word not in ("bias", PREVIOUS_TAG):
            raise InputError(
                f"cannot read {word!r}; write column.transform[offset], as in 'word.suffix3[0]' or 'col1[-1]'"
            )
    return Template(tuple(atoms), PREVIOUS_TAG in words)


def _check(template: Template, columns: int, own: Collection[str]) -> None:
    if len(template.atoms) > MAX_ATOMS:
        raise InputError(f"it joins {len(template.atoms)} values; the limit is {MAX_ATOMS}")
    for view, offset in template.atoms:
        column, _, shift = view.ref
        if column >= columns:
            raise InputError(f"it reads column {column}, counted from 0, but tokens have {columns} input column(s)")
        if abs(offset + shift) > MAX_OFFSET:
            raise InputError(f"offset {offset + shift} is past the limit of ±{MAX_OFFSET}")
        for name in view.transforms:
            if name not in own and transform_named(name) is None:
                known = ", ".join([*TRANSFORMS, *own])
                raise InputError(f"unknown transform {name!r}; choose from prefixN, suffixN, {known}")
