"""Feature templates. `"word.lower[-1] col1[0]"` joins the previous word, lower-cased, with this token's column 1."""

import re
from dataclasses import dataclass

from vptorch.errors import InputError
from vptorch.features.transforms import TRANSFORMS, transform_named

MAX_OFFSET = 100
_ATOM = re.compile(r"(word|col\d+)((?:\.\w+)*)\[([+-]?\d+)\]")


@dataclass(frozen=True)
class View:
    """An input column, seen through a chain of transforms."""

    column: int
    transforms: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((f"col{self.column}" if self.column else "word", *self.transforms))


@dataclass(frozen=True)
class Template:
    """A conjunction of views at offsets from the token. With none, it is the bias."""

    atoms: tuple[tuple[View, int], ...]

    def __str__(self) -> str:
        return " ".join(f"{view}[{offset}]" for view, offset in self.atoms) or "bias"

    @classmethod
    def parse(cls, text: str, columns: int) -> "Template":
        """Read a template for tokens that have `columns` input columns."""
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"a template is a string such as 'word[0]' or 'bias', got {text!r}")
        return cls(tuple(_parse_atom(atom, text, columns) for atom in text.split() if atom != "bias"))


def _parse_atom(atom: str, template: str, columns: int) -> tuple[View, int]:
    def fault(cause: str) -> InputError:
        return InputError(f"template {template!r}: {cause}")

    if not (match := _ATOM.fullmatch(atom)):
        raise fault(f"cannot read {atom!r}; write column.transform[offset], as in 'word.suffix3[0]' or 'col1[-1]'")
    column, transforms, offset = 0 if match[1] == "word" else int(match[1][3:]), match[2].split(".")[1:], int(match[3])
    if column >= columns:
        raise fault(f"it reads column {column}, counted from 0, but tokens have {columns} input column(s)")
    if abs(offset) > MAX_OFFSET:
        raise fault(f"offset {offset} is past the limit of ±{MAX_OFFSET}")
    for name in transforms:
        if transform_named(name) is None:
            raise fault(f"unknown transform {name!r}; choose from prefixN, suffixN, {', '.join(TRANSFORMS)}")
    return View(column, tuple(transforms)), offset
