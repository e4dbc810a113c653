"""Column files and CoNLL-U: a token a line, and an empty line after each sentence."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import torch

from vptorch.data.files import Source, name_of, read_lines, with_cell
from vptorch.data.table import CONLLU_NAMES, Key, Table
from vptorch.data.text import Column, Text
from vptorch.errors import InputError

DOCUMENT_START = "-DOCSTART-"
PAGE_LINES = 50_000
_COMMENT = re.compile(r"# \w[\w .-]* =( |$)")
_CONLLU_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}$")
_BLANKS = re.compile(r"[ \t]+")
_HEADER = re.compile(
    r"(words?|tokens?|form|text)\s(.*\s)?((\w+[-_])?(tags?|labels?)|pos|upos|ner|chunk|entity|iob|bio)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Page:
    """A run of whole sentences, with the file's `lines` that hold them; the first is line number `first`."""

    table: Table
    lines: list[str]
    first: int
    separator: str

    def annotated(self, tags: Sequence[str], label: Sequence[Key]) -> str:
        """The lines with a tag added to each token's. In CoNLL-U it replaces the `label` columns, or else UPOS."""
        lines, table = list(self.lines), self.table
        places = (table.lines - self.first).tolist()
        if table.is_conllu:
            fields = [CONLLU_NAMES.index(name) for name in label if name in CONLLU_NAMES] or [
                CONLLU_NAMES.index("upos")
            ]
            for place, tag in zip(places, tags, strict=True):
                body = lines[place].rstrip("\r\n")
                cells = body.split("\t")
                for field, value in zip(fields, tag.split("+", len(fields) - 1), strict=False):
                    cells[field] = value
                lines[place] = "\t".join(cells) + lines[place][len(body) :]
            return "".join(lines)
        for place, tag in zip(places, tags, strict=True):
            lines[place] = with_cell(lines[place], "\t" if " " in tag else self.separator, tag)
        return "".join(
            with_cell(line, self.separator, "O") if line.startswith(DOCUMENT_START) else line for line in lines
        )


def _split_spaces(line: str) -> list[str]:
    return line.split() if line.isascii() else _BLANKS.split(line.lstrip(" \t"))  # other spaces belong to the token


def _split_tabs(line: str) -> list[str]:
    cells = line.split("\t")
    return [cell.strip(" ") or cell for cell in cells] if " " in line else cells


def _split_conllu(line: str) -> list[str]:
    return line.split("\t")


def _first_row(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that is surely a token, and all the lines."""
    seen = []
    row = ""
    for line in lines:
        seen.append(line)
        row = line.rstrip(" \t\r\n")
        if row and not row.startswith(("# ", DOCUMENT_START)) and ("\t" in row or row[0] != "#"):
            break
    return row, chain(seen, lines)


def read_pages(source: Source, encoding: str = "utf-8", documents: bool = False) -> Iterator[Page]:
    """Read a file of any size in pieces. With `documents`, a full -DOCSTART- row is a sentence, as in conlleval.

    The first row decides the format: CoNLL-U, columns between tabs, or columns between spaces.
    """
    name = name_of(source)
    sample, lines = _first_row(read_lines(source, encoding))
    conllu, tabs = bool(_CONLLU_ROW.match(sample)), "\t" in sample
    split: Callable[[str], list[str]] = _split_conllu if conllu else _split_tabs if tabs else _split_spaces
    header = bool(_HEADER.match(sample))
    width = model_line = 0
    first, kept, cells, numbers, offsets = 1, list[str](), list[str](), list[int](), [0]

    def page() -> Page:
        columns = [Column.of(cells[column::width]) for column in range(width if cells else 0)]
        names = CONLLU_NAMES if conllu else ()
        table = Table(name, columns, torch.tensor(offsets), torch.tensor(numbers, dtype=torch.int64), names)
        return Page(table, kept, first, "\t" if tabs else " ")

    def end_sentence() -> None:
        if len(numbers) > offsets[-1]:
            offsets.append(len(numbers))

    for number, raw in enumerate(lines, 1):
        kept.append(raw)
        line = raw.rstrip(" \t\r\n")
        if not line:
            end_sentence()
            if len(kept) >= PAGE_LINES:
                yield page()
                first, kept, cells, numbers, offsets = number + 1, [], [], [], [0]
            continue
        if line[0] == "#" and (conllu or _COMMENT.match(line) or (tabs and line[1:2] == " " and "\t" not in line)):
            continue
        row = split(line)
        document = line[0] == "-" and line[: len(DOCUMENT_START)].upper() == DOCUMENT_START
        if document:
            end_sentence()
            if not documents or len(row) != len(split(sample)):
                continue
        if len(row) != width:
            if header and line == sample:
                header = False
                continue
            if width:
                raise InputError(
                    f"{name}, line {number}: {len(row)} column(s) in {line!r:.60}, but line {model_line} has {width}. "
                    "Give every token the same columns, remove lines that are not tokens, and separate columns with "
                    "tabs if tokens hold spaces"
                )
            width, model_line = len(row), number
        if conllu and not row[0].isdecimal():  # a multiword range or an empty node
            continue
        cells += row
        numbers.append(number)
        if document:
            end_sentence()
    end_sentence()
    yield page()


def read_table(source: Source, encoding: str = "utf-8", documents: bool = False) -> Table:
    return Table.join([page.table for page in read_pages(source, encoding, documents)])


def read_text(source: Source, label: Key = -1, encoding: str = "utf-8", inputs: Sequence[Key] | None = None) -> Text:
    return read_table(source, encoding).labelled(label, inputs)


def read_conll(
    path: Source, label: Key = -1, encoding: str = "utf-8", inputs: Sequence[Key] | None = None
) -> tuple[list[list[tuple[str, ...]]], list[list[str]]]:
    """Read a column or CoNLL-U file, gzipped or not, as sentences `X` and their tags `y`.

    Args:
        path: The file.
        label: The tag column, counted from 0, or from the end if negative. In CoNLL-U it is a name: "upos" (the
            default), "xpos", or several joined as in "upos+feats".
        encoding: The file's encoding.
        inputs: The columns that make up a token's tuple. By default, those left of the label, or FORM in CoNLL-U.
    """
    text = read_text(path, label, encoding, inputs)
    assert text.tags is not None
    tokens = list(zip(*(column.cells() for column in text.columns), strict=True))
    return text.by_sentence(tokens), text.by_sentence(text.tags.cells())
