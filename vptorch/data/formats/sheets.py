"""What spreadsheets and pandas save: a token a row, often with a column of sentence ids, or a sentence a row.

Every cell is text, so `NA` and `null` are words.
"""

import ast
import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from vptorch.data import formats
from vptorch.data.dialect import Dialect, split_quoted, split_spaces, starts_document
from vptorch.data.formats.columns import Lines
from vptorch.data.formats.records import table_of, unnamed_columns
from vptorch.data.packing import unpacked
from vptorch.data.table import GOLD_COPY, PREDICTED_NAME, Additions, Page, Table
from vptorch.data.text import MAX_SENTENCE_LENGTH, Column, Places, long_sentence
from vptorch.errors import InputError

#: A spreadsheet would run it, unless an apostrophe comes first. A negative number or a lone dash stays as it is.
_FORMULA = re.compile(r"(?!-(\d+(\.\d+)?)?$)'*\s*[=+@\-＝＋＠－]")
_OPEN_QUOTE = re.compile(r"""(^|\t)"([^"\t]|"")+($|\t([^"]|"")*[^"\t]"(\t|$))""")
#: An item of a list as Python, JSON or NumPy prints it. NumPy leaves out the commas.
_ITEM = re.compile(r"""\s*(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d*)?)\)?\s*,?""", re.DOTALL)


def split_rows(lines: Iterator[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line on which each row ends, and its cells."""
    number = 0
    for raw in lines:
        number += 1
        line = raw.rstrip("\r\n")
        if delimiter == " ":
            cells = split_spaces(line.rstrip(" \t"))
        elif '"' not in line:
            cells = line.split(delimiter)
        elif delimiter == "\t" and not quotes_delimiter(line):
            cells = split_quoted(line)
        else:
            reader = csv.reader(chain([raw], lines), delimiter=delimiter, strict=True, skipinitialspace=True)
            cells = next(reader)
            number += reader.line_num - 1
            if reader.line_num > 1 and '"' in line.split(delimiter)[:-1]:
                raise csv.Error("a quotation mark is never closed")  # two such tokens would swallow the rows between
        yield number, [cell.strip(" ") for cell in cells] if " " in line else cells


def quotes_delimiter(line: str) -> bool:
    """Return whether a tab or the line's end stands inside quotation marks. Any other such mark is part of a token."""
    return _OPEN_QUOTE.search(line) is not None


def read_sheet(lines: Iterable[str], name: str, dialect: Dialect) -> Iterator[Page]:
    """Yield a sheet's pages. An empty id continues the sentence. Without ids, an empty row ends it."""
    width, ids, counter, names = dialect.width, dialect.ids, dialect.counter, list(dialect.names)
    # The page so far: its lines, and the cells, line numbers and sentence offsets of its tokens.
    page, cells, numbers, offsets = Lines(1), list[str](), list[int](), [0]
    pending: list[str] = []  # the lines of the row in hand
    current_ids, first_count = [""] * len(ids), None
    page_rows = max(formats.PAGE_TOKENS // 20, 1) if dialect.lists else formats.PAGE_TOKENS

    def noted() -> Iterator[str]:
        for line in lines:
            pending.append(line)
            yield line

    def finished() -> Page:
        places = np.array(numbers, np.int64)
        page.tokens = places - page.first
        columns = [cells[column::width] for column in range(width)]
        if dialect.lists:
            table = _sentence_table(columns, numbers, name, dialect)
        else:
            table = _token_table(columns, offsets, Places({0: name}, places), dialect)
        return Page(table, partial(_write, page, table))

    number, by_one_id = 0, len(ids) == 1 and counter is None and not dialect.lists
    try:
        for number, row in split_rows(noted(), dialect.delimiter):
            # Most rows just continue a sentence, and need few of the checks below.
            continues = by_one_id and len(row) == width and row[ids[0]] == current_ids[0] != "" and row != names
            if continues and row[0][:1] not in ("#", "-") and len(numbers) - offsets[-1] < MAX_SENTENCE_LENGTH:
                page.text += pending
                pending.clear()
                cells += row
                numbers.append(number)
                continue
            header = bool(names) and (number == dialect.header or (number > dialect.header and row[:width] == names))
            token, comment = number > dialect.header and not header and any(row), False
            if token and row[0][:1] in ("#", "-"):
                line = pending[0].rstrip(f" \r\n{dialect.delimiter}")
                comment = line[0] == "#" and dialect.is_comment(line, opens_sentence=len(row) < width)
                token = not comment and not starts_document(line)
            if not token:
                ends = header or (not comment and not ids and counter is None)
            elif len(row) < width or any(row[width:]):
                line = pending[0].rstrip()
                raise InputError(f"{name}, line {number}: {len(row)} cell(s) in {line!r:.60}, but {width} columns")
            else:
                row_ids = [row[column] or old for column, old in zip(ids, current_ids, strict=True)]
                ends = row_ids != current_ids or bool(dialect.lists)
                current_ids = row_ids
                if counter is not None:
                    first_count = first_count or row[counter]
                    ends = ends or row[counter] == first_count
            if ends and len(numbers) > offsets[-1]:
                offsets.append(len(numbers))
                if len(page.text) >= page_rows:
                    yield finished()
                    page, cells, numbers, offsets = Lines(number + 1 - len(pending)), [], [], [0]
            page.text += pending
            pending.clear()
            if len(row) > width and (token or header):
                page.surplus[number - page.first] = len(row) - width
            if header:
                page.others[number - page.first] = None
            elif not token and row and starts_document(row[0]):
                page.others[number - page.first] = "O"
            elif token:
                cells += row[:width]
                numbers.append(number)
                if len(numbers) - offsets[-1] > MAX_SENTENCE_LENGTH:
                    raise long_sentence(f"{name}, line {numbers[offsets[-1]]}")
    except csv.Error as error:
        raise InputError(f'{name}, line {number + 1}: {error}. A quotation mark as a token is written """"') from None
    if len(numbers) > offsets[-1]:
        offsets.append(len(numbers))
    yield finished()


def _token_table(cells: list[list[str]], offsets: list[int], places: Places, dialect: Dialect) -> Table:
    columns = [Column.of(column) for at, column in enumerate(cells) if at not in dialect.hidden]
    names = [title for at, title in enumerate(dialect.names) if at not in dialect.hidden]
    for at, title in enumerate(names):
        if title in (GOLD_COPY, PREDICTED_NAME, "predicted"):
            columns[at] = unguarded(columns[at])
    return Table(columns, np.array(offsets), places, dialect, names)


def _sentence_table(cells: list[list[str]], numbers: list[int], name: str, dialect: Dialect) -> Table:
    names = [dialect.names[at] for at in dialect.lists] if dialect.names else unnamed_columns(len(dialect.lists))
    records: list[dict[str, Any]] = [{} for _ in numbers]
    for title, (at, style) in zip(names, dialect.lists.items(), strict=True):
        for record, number, cell in zip(records, numbers, cells[at], strict=True):
            record[title] = split_spaces(_unguard(cell)) if style == "spaces" else parse_list(cell)
            if record[title] is None:
                cause = ", since it was cut short with '...'" if " ... " in cell else ""
                raise InputError(f"{name}, line {number}: {cell!r:.60} is no list of strings or numbers{cause}")
    return table_of(records, numbers, names, Places({0: name}), dialect)


def parse_list(cell: str) -> list[Any] | None:
    """Return the list in a cell, as JSON, Python or NumPy prints it; None if it is none."""
    if cell[:2] != "['":
        with suppress(ValueError, RecursionError):
            if isinstance(items := json.loads(cell), list):
                return items
    parts = _ITEM.split(cell[1:-1].strip())  # the items, and what lies between them
    if cell[:1] + cell[-1:] != "[]" or any(parts[::2]):
        return None
    try:
        return ast.literal_eval(f"[{','.join(parts[1::2])}]")
    except (ValueError, SyntaxError):
        return None


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def unguarded(column: Column) -> Column:
    """Return a column without the apostrophes that keep a spreadsheet from running cells."""
    return column.renamed(map(_unguard, column.values))


def _cell_writer(delimiter: str) -> Callable[[object], str]:
    @cache
    def written(value: object) -> str:
        cell = f"'{value}" if _FORMULA.match(str(value)) else str(value)
        quote = delimiter != " " and any(mark in cell for mark in (delimiter, '"', "\n", "\r"))
        return '"' + cell.replace('"', '""') + '"' if quote else cell

    return written


def _write(page: Lines, table: Table, additions: Additions) -> str:
    """Return the lines, with the added columns after their own. A sentence's cell is written as its words are."""
    lines, delimiter, added = list(page.text), table.dialect.delimiter, additions.cells()
    if styles := table.dialect.lists:
        join = repr if "brackets" in styles.values() else lambda cells: " ".join(map(str, cells))
        added = {name: list(map(join, unpacked(column, table.offsets))) for name, column in added.items()}
    written = _cell_writer(delimiter)
    for row, cells in page.cells_by_row(added):
        body = lines[row].rstrip("\r\n")
        end = lines[row][len(body) :] or "\n"
        own = body.rsplit(delimiter, page.surplus.get(row, 0))[0]
        lines[row] = delimiter.join([own, *map(written, cells)]) + end
    return "".join(lines)
