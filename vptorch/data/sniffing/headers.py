"""Telling a header, and any titles above it, from the rows of tokens."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from vptorch.data import contents
from vptorch.data.contents import ID_NAME, SENTENCE_NAME, TAG_NAME, WORD_NAME
from vptorch.data.dialect import Dialect
from vptorch.data.sniffing.head import LIST, NAME, SPAN_TAG, TITLE_ROWS, Hints, Row, commonest_width


def is_familiar(row: Sequence[str]) -> bool:
    """Return whether a row names the words, and the tags or the sentences."""
    others = [cell for cell in row if TAG_NAME.fullmatch(cell) or SENTENCE_NAME.fullmatch(cell)]
    return bool(others) and any(map(WORD_NAME.fullmatch, row)) and not any(map(SPAN_TAG.fullmatch, row))


def with_header(dialect: Dialect, rows: list[Row], hints: Hints) -> Dialect:
    """Return the dialect with its header: the first row after any titles or, in a CSV file, any familiar row."""
    if hints.header is False:
        return dialect
    rows = [row for row in rows if row.cells]
    width = commonest_width([len(row.cells) for row in rows])
    past_titles = False
    for at, (line, cells) in enumerate(rows[:TITLE_ROWS]):
        names = [name.strip(' "') for name in cells]
        found = is_familiar(names) and (not past_titles or dialect.format == "csv")
        if isinstance(hints.sentence, str) and len(names) > 1 and hints.sentence.lower() in map(str.lower, names):
            found = True
        if not past_titles and _is_full(names, width):
            past_titles = True
            below = [row.cells for row in rows[at + 1 :] if len(row.cells) >= len(names)]
            found = found or hints.header or is_known(names, hints) or _stands_out(names, below)
        if found and any(names):
            while not names[-1]:
                names.pop()
            return replace(dialect, header=line, names=names)
    return replace(dialect, header=_titles(rows, width, dialect))


def _is_full(cells: list[str], width: int) -> bool:
    """Return whether a row fills the columns, as a title does not. pandas leaves the cell above its index empty."""
    filled = len(cells) - cells.count("")
    return len(cells) >= width and (filled > 1 or width == 1 or (width == 2 and not cells[0]))


def _titles(rows: list[Row], width: int, dialect: Dialect) -> int:
    """Return the line on which the titles of a file without a header end, or 0. They are phrases, not cells."""
    if dialect.delimiter == " ":  # a line of its own, which has no tag
        first, *others = rows or [Row(0, [])]
        apart = len(others) > 2 and others[0].line > first.line + 1 and width > 1 and len(first.cells) != width
        tagged = contents.are_span_tags({row.cells[-1] for row in others})
        return first.line if apart and tagged and not any(map(contents.span_tag, first.cells)) else 0
    titles = list(takewhile(lambda row: not any(row.cells[1:]), rows))
    phrases = all(" " in row.cells[0] or row.cells[0].startswith("sep=") for row in titles)
    full = all(any(row.cells[1:]) for row in rows[len(titles) :])
    return titles[-1].line if 0 < len(titles) < len(rows) / 2 and phrases and full else 0


def is_known(row: list[str], hints: Hints) -> bool:
    """Return whether a row holds names that the user or the training data gave to columns."""
    names = set(map(str.lower, row))
    if (len(row) > 1 and not names.isdisjoint(hints.columns)) or (hints.scored and "predicted" in row[1:]):
        return True
    if (layout := hints.layout) is None or not layout.names:
        return False
    if len(row) == 1:
        return row[0] in layout.inputs
    return len(names.intersection(str(name).lower() for name in (*layout.names, *layout.ids))) > 1


def _stands_out(row: list[str], below: list[list[str]]) -> bool:
    """Return whether a row of unfamiliar names is unlike the rows below it."""
    after_index = row if row[0] else row[1:]
    if len(row) > 1 and after_index == list(map(str, range(len(after_index)))):
        return True  # pandas numbers columns that have no names
    filled = [cell for cell in row if cell]
    if not below or len(set(filled)) < len(filled) or not all(map(NAME.fullmatch, row)):
        return False
    columns = [set(column) for column in zip(*below, strict=False)]
    if any(contents.span_tag(cell) or (at > 0 and cell in columns[at]) for at, cell in enumerate(row) if cell):
        return False
    if any(all(map(LIST.fullmatch, column)) for column in columns):
        return True
    if len(filled) < 2:
        return False
    for cell, values in zip(row, columns, strict=False):
        if contents.are_span_tags(values):  # a cell with one of the types is a mistyped tag
            return bool(cell) and not _is_code(cell) and not any(tag[2:] in cell for tag in values if tag[2:])
    return not _is_code(filled[-1]) and any(
        _is_name_of(*pair, len(below), row) for pair in zip(row, columns, strict=False)
    )


def _is_code(cell: str) -> bool:
    """Return whether a cell is rather a tag, such as NN or LOC, than a name."""
    return len(cell) < 5 and cell.isupper() and not TAG_NAME.fullmatch(cell)


def _is_name_of(cell: str, values: set[str], rows: int, row: list[str]) -> bool:
    """Return whether a cell cannot be one more of a column's `values`, which come from so many `rows`."""
    if SENTENCE_NAME.fullmatch(cell) or ID_NAME.fullmatch(cell):
        return contents.are_numbered(values) and values != {""}
    if contents.are_integers(values):
        return rows > 2 and cell != row[0]
    if cell == row[0] or values == {""}:
        return False
    if TAG_NAME.fullmatch(cell):
        return True
    if not cell.isalpha() or "O" in values or rows < 2:
        return False
    if len(cell) > 3 and contents.is_wordlike(cell) and not any(map(contents.is_wordlike, values)):
        return any(map(str.isupper, values))
    enough = (rows >= 20 and 2 * len(values) <= rows) or any(map(WORD_NAME.fullmatch, row))
    return enough and len(cell) > max(map(len, values)) + 1
