"""What spreadsheets save: a token a row, usually under a header and with a column of sentence ids.

Every cell is text, so `NA` and `null` are words.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from vptorch.data import formats
from vptorch.data.files import with_cells
from vptorch.data.formats.columns import is_header, split_quoted
from vptorch.data.table import WORD_NAME, Key, Page, Table
from vptorch.data.text import MAX_SENTENCE_LENGTH, Column, Places, long_sentence
from vptorch.errors import InputError

_NUMBER = r"[ _.-]*(id|idx|index|#|no\.?|nr|num|number)"
_SENTENCE = re.compile(rf"(sent|sentence|seq|sequence)({_NUMBER})?|sid", re.IGNORECASE)
_DOCUMENT = re.compile(rf"(doc|document)({_NUMBER})?", re.IGNORECASE)
_FORMULA = re.compile(r"'*[=+@-](?![\d.]*$)")  # a spreadsheet would run it, unless an apostrophe comes first


@dataclass(frozen=True)
class Dialect:
    """`header` is the line that names the columns, from 1, or 0; a change in an `ids` column starts a sentence."""

    delimiter: str
    header: int
    names: list[str]
    ids: list[int]


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.rstrip("\r\n")
    if '"' not in line:
        cells = line.split(delimiter)
    elif delimiter == "\t":
        cells = split_quoted(line)
    else:
        cells = next(csv.reader([line], delimiter=delimiter, strict=True, skipinitialspace=True))
    return [cell.strip(" ") for cell in cells] if " " in line else cells


def find_dialect(head: Sequence[str], sentence: Key | None, certain: bool) -> Dialect | None:
    """Look for the header among a file's first lines. Unless the file is `certain`ly a sheet, it must name an id."""
    for number, line in enumerate(head, 1):
        for delimiter in (",", ";", "\t"):
            names = [name.strip(' "') for name in line.rstrip("\r\n").split(delimiter)]
            named = [
                name.lower() == str(sentence).lower() if sentence is not None else _SENTENCE.fullmatch(name)
                for name in names
            ]
            ids = [sentence] if isinstance(sentence, int) else [at for at, found in enumerate(named) if found][:1]
            wordy = any(map(WORD_NAME.fullmatch, names))
            if len(names) > 1 and ((ids and wordy) or (certain and (is_header(names) or any(named)))):
                while names and not names[-1]:
                    names.pop()
                documents = [column for column, name in enumerate(names) if _DOCUMENT.fullmatch(name)]
                return Dialect(delimiter, number, names, ids and ids + documents)
    if isinstance(sentence, str):
        raise InputError(f"no header among the first {len(head)} lines has a column {sentence!r}")
    if not certain:
        return None
    delimiter = max("\t;,", key=lambda mark: sum(mark in line for line in head))
    return Dialect(delimiter, 0, [], [] if sentence is None else [sentence])


def read_sheet(lines: Iterable[str], name: str, dialect: Dialect) -> Iterator[Page]:
    """An empty id continues the sentence. Without ids, an empty row ends it."""
    width, ids = len(dialect.names), dialect.ids
    first, kept, cells, numbers, offsets = 1, list[str](), list[str](), list[int](), [0]
    current = [""] * len(ids)

    def page() -> Page:
        columns = [Column.of(cells[column::width]) for column in range(width if cells else 0)]
        for place, title in enumerate(dialect.names[: len(columns)]):
            if title == "predicted":
                columns[place] = columns[place].renamed(map(_unguarded, columns[place].values))
        columns = [column for place, column in enumerate(columns) if place not in ids]  # ids are no inputs
        names = [title for place, title in enumerate(dialect.names) if place not in ids]
        table = Table(
            columns, torch.tensor(offsets), Places({0: name}, torch.tensor(numbers, dtype=torch.int64)), names
        )
        return Page(table, partial(_write, kept, [number - first for number in numbers], dialect, first))

    for number, line in enumerate(lines, 1):
        try:
            row = _cells(line, dialect.delimiter) if number > dialect.header else []
        except csv.Error as error:
            raise InputError(f'{name}, line {number}: {error}. A quotation mark as a token is written """"') from None
        if filled := any(row):
            width = width or len(row)
            if len(row) < width or any(row[width:]) or max(ids, default=0) >= width:
                raise InputError(
                    f"{name}, line {number}: {len(row)} cell(s) in {line.rstrip()!r:.60}, but {width} columns"
                )
        before = current
        if filled:
            current = [row[column] or old for column, old in zip(ids, current, strict=True)]
        if (current != before if ids else not filled) and len(numbers) > offsets[-1]:
            offsets.append(len(numbers))
            if len(kept) >= formats.PAGE_TOKENS:
                yield page()
                first, kept, cells, numbers, offsets = number, [], [], [], [0]
        kept.append(line)
        if filled:
            cells += row[:width]
            numbers.append(number)
            if len(numbers) - offsets[-1] > MAX_SENTENCE_LENGTH:
                raise long_sentence(f"{name}, line {numbers[offsets[-1]]}")
    if len(numbers) > offsets[-1]:
        offsets.append(len(numbers))
    yield page()


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _write(
    lines: list[str], rows: list[int], dialect: Dialect, first: int, added: Mapping[str, list[str]], _: object
) -> str:
    def quoted(cell: str) -> str:
        cell = "'" + cell if _FORMULA.match(cell) else cell
        return '"' + cell.replace('"', '""') + '"' if dialect.delimiter in cell or '"' in cell else cell

    lines = list(lines)
    new = dict(zip(rows, zip(*added.values(), strict=True), strict=True))
    if dialect.header >= first:
        new[dialect.header - first] = tuple(added)
    for row, cells in new.items():
        lines[row] = with_cells(lines[row], dialect.delimiter, list(map(quoted, cells)), trim=False)
    return "".join(lines)
