"""Deciding a file's dialect from its first lines: its format, header, comments and sentence breaks."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import PurePath
from typing import NamedTuple

from vptorch.data import contents
from vptorch.data.contents import DOCUMENT_NAME, ID_NAME, INTEGER, SENTENCE_NAME, TAG_NAME, WORD_NAME
from vptorch.data.dialect import COMMENT, CONLLU_NAMES, QUOTED, Dialect, split_spaces, starts_document
from vptorch.data.formats.sheets import split_rows
from vptorch.data.formats.svmlight import PREDICTED_ROW
from vptorch.data.table import Key, word_column
from vptorch.data.text import Layout
from vptorch.errors import InputError

HEAD_LINES = 200  # the dialect is decided from this many lines
TITLE_ROWS = 10  # a header is looked for among this many rows
ONTONOTES_COLUMNS = 11  # after these, a sentence has a column for each of its predicates

_SUFFIXES = {"csv": "csv", "conllu": "conllu", "crfsuite": "crfsuite", "jsonl": "jsonl", "json": "json"}
_JSON = re.compile(r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:|\s*\[\s*\[\s*(\[\s*)?"')
_GLOBAL_COLUMNS = re.compile(r"# *global\.columns *=(.*)")
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_SPAN_TAG = re.compile(r"[Oo]|[BIESLUM]([-_].+)?")
_NAME = re.compile(r"#?[^\W\d].{0,40}|#|")
_LIST = re.compile(r"\[.*\]", re.DOTALL)


@dataclass(frozen=True)
class Hints:
    """What is known before a file is opened.

    `format`, `sentence` and `header` are the user's options, and `columns` the names that the user has used. `layout`
    is the training data's. With `scored`, the file is one that predictions were added to.
    """

    format: str = "auto"
    sentence: Key | None = None
    header: bool | None = None
    columns: Collection[str] = ()
    layout: Layout | None = None
    scored: bool = False


class Row(NamedTuple):
    line: int  # the one on which it ends, from 1
    cells: list[str]  # none in an empty row


def find_dialect(head: list[str], name: str, hints: Hints) -> Dialect:
    """`head` holds the first lines of the file called `name`."""
    kind = hints.format
    if kind == "auto":
        kind = _SUFFIXES.get(PurePath(name.lower().removesuffix(".gz")).suffix[1:], "auto")
    if kind in ("json", "jsonl") or (kind == "auto" and _JSON.match("".join(head[:TITLE_ROWS]))):
        return Dialect("json")
    lines = [line.rstrip(" \t\r\n") for line in head]
    body = [line for line in lines if line and line[0] != "#" and not starts_document(line)]
    body = body or [line for line in lines if line and not COMMENT.match(line) and not starts_document(line)]
    if (
        hints.scored
        and kind == "auto"
        and all(map(PREDICTED_ROW.fullmatch, body))
        and any(":" in line for line in body)
    ):
        return Dialect("svmlight")
    if kind == "crfsuite" or (kind == "auto" and _is_crfsuite(body, hints)):
        return Dialect("crfsuite", "\t", width=min((line.count("\t") + 1 for line in body if "\t" in line), default=2))
    if kind in ("auto", "conllu") and (conllu := _conllu(lines, body, kind == "conllu")):
        return conllu
    tabs = bool(body) and ("\t" in body[0] or 2 * sum("\t" in line for line in body) > len(body))
    delimiter = _sheet_delimiter(head, body, kind == "csv", hints) if kind in ("auto", "csv") else None
    if delimiter is None and tabs and _has_quoted_cells(body):
        delimiter = "\t"
    if delimiter is not None:
        dialect, rows = Dialect("csv", delimiter), _sheet_rows(head, delimiter)
    else:
        dialect = Dialect("columns", "\t" if tabs else " ")
        rows = _column_rows(head, dialect, skip_hashes=any(line[0] != "#" for line in body))
    dialect = _with_header(dialect, rows, hints)
    rows = [row for row in rows if row.line > dialect.header]
    dialect = _with_shape(dialect, [row.cells for row in rows if row.cells], lines)
    if hints.format == "columns":
        return dialect
    # Lists and sentence ids make a sheet of any file.
    rows = [row for row in rows if not row.cells or len(row.cells) >= dialect.width]
    sheet = _with_lists(dialect, [row.cells for row in rows if row.cells])
    if not sheet.lists:
        sheet = _with_ids(dialect, rows, name, hints)
    return replace(sheet, format="csv") if sheet.lists or sheet.ids or sheet.counter is not None else dialect


def _commonest(widths: Sequence[int]) -> int:
    return Counter(widths).most_common(1)[0][0] if widths else 0


def _is_crfsuite(body: list[str], hints: Hints) -> bool:
    """Such a file looks much like others, so it is told only by a model of its kind or by predictions in it."""
    if hints.layout is not None:
        return not hints.layout.inputs
    rows = [line.split("\t") for line in body if "\t" in line]
    if not hints.scored or not rows:
        return False
    if any(line.startswith("@weight:") for line in body):
        return True
    tagged_first = 2 * sum(row[0] in row[1:] for row in rows) >= len(rows) or all(row[0] == "" for row in rows)
    tagged_first |= contents.are_span_tags({row[0] for row in rows})
    return tagged_first and (len(set(map(len, rows))) > 1 or any(re.search(r"[=:]", row[1]) for row in rows))


def _conllu(lines: list[str], body: list[str], expected: bool) -> Dialect | None:
    """CoNLL-U, or CoNLL-U Plus, whose first line names the columns. With other columns it is a column file."""
    if lines and (declared := _GLOBAL_COLUMNS.fullmatch(lines[0])):
        names = declared[1].lower().split()
        return Dialect("conllu", "\t", names=names, width=len(names), multiwords=names[:1] == ["id"])
    numbered = bool(body) and _WORD_NUMBER.fullmatch(body[0].partition("\t")[0])
    ten = _commonest([line.count("\t") + 1 for line in body[:TITLE_ROWS]]) == len(CONLLU_NAMES)
    if (numbered and ten) or (expected and (ten or not body)):
        return Dialect("conllu", "\t", names=CONLLU_NAMES, width=len(CONLLU_NAMES), multiwords=True)
    return None


def _has_quoted_cells(body: list[str]) -> bool:
    """Whether tab-separated cells are quoted: the first of most rows, or lists, which may span lines."""
    if any(re.search(r'(^|\t)"\[', line) for line in body[:TITLE_ROWS]):
        return True
    return 2 * sum(line[0] == '"' and bool(QUOTED.fullmatch(line.partition("\t")[0])) for line in body) > len(body)


def _sheet_rows(head: list[str], delimiter: str) -> list[Row]:
    rows = []
    with suppress(csv.Error):  # the head may end inside a cell; the reader reports any real fault
        for line, cells in split_rows(iter(head), delimiter):
            if not (len(cells) == 1 and cells[0].startswith("# ")):
                rows.append(Row(line, cells if any(cells) else []))
    return rows


def _column_rows(head: list[str], dialect: Dialect, skip_hashes: bool) -> list[Row]:
    """A line that starts with `#` may be a comment, so it is no evidence unless it is a familiar header."""
    rows, split = [], dialect.split
    for number, raw in enumerate(head, 1):
        line = raw.rstrip(" \t\r\n")
        if not line or (line[0] == "-" and starts_document(line)):
            rows.append(Row(number, []))
        elif line[0] != "#" or (not COMMENT.match(line) and (not skip_hashes or _is_commented_header(split(line)))):
            rows.append(Row(number, split(line)))
    return rows


def _is_commented_header(cells: list[str]) -> bool:
    return _is_familiar(cells) and all(map(_NAME.fullmatch, cells))


def _sheet_delimiter(head: list[str], body: list[str], certain: bool, hints: Hints) -> str | None:
    """The delimiter of a CSV file: the one that finds a familiar header, else the one that fits most rows."""
    fits = {}
    for delimiter in "\t;," if certain else ";,":
        if not any(delimiter in line for line in body[:TITLE_ROWS]):
            continue
        rows = [row.cells for row in _sheet_rows(head, delimiter) if row.cells]
        width = _commonest([len(row) for row in rows])
        headed = any(len(row) > 1 and _is_familiar(row) for row in rows[:TITLE_ROWS])
        headed = headed or (width > 1 and _is_known(rows[0], hints))
        if headed or (width > 1 and (certain or _only_fits_sheet(rows, body, delimiter, hints))):
            fits[delimiter] = headed, sum(len(row) == width for row in rows)
    return max(fits, key=fits.__getitem__, default="," if certain else None)


def _only_fits_sheet(rows: list[list[str]], body: list[str], delimiter: str, hints: Hints) -> bool:
    """Whether a delimiter parts all lines, but for a title, into equally many cells, where tabs and spaces do not."""
    if len(set(map(len, rows[1:]))) > 1 or not any(all(row[:2]) for row in rows[-TITLE_ROWS:]) or "\t" in body[-1]:
        return False
    if hints.layout is not None and hints.layout.format != "csv" and len(body) < 3:
        return False  # a word such as 1,000
    spaced = list(map(split_spaces, body))
    return len(set(map(len, spaced))) > 1 or len(spaced[0]) == 1 or spaced[0][0].endswith(delimiter)


def _is_familiar(row: Sequence[str]) -> bool:
    """Whether a row names the words, and the tags or the sentences."""
    others = [cell for cell in row if TAG_NAME.fullmatch(cell) or SENTENCE_NAME.fullmatch(cell)]
    return bool(others) and any(map(WORD_NAME.fullmatch, row)) and not any(map(_SPAN_TAG.fullmatch, row))


def _with_header(dialect: Dialect, rows: list[Row], hints: Hints) -> Dialect:
    """A header is the first row after any titles. One with familiar names may follow any title in a CSV file."""
    rows = [row for row in rows if row.cells]
    width = _commonest([len(row.cells) for row in rows])
    if hints.header is False:
        return dialect
    full_rows = 0
    for at, (line, cells) in enumerate(rows[:TITLE_ROWS]):
        names = [name.strip(' "') for name in cells]
        full = len(names) >= width and (sum(map(bool, names)) > 1 or width == 1 or (width == 2 and not names[0]))
        first = full and not full_rows
        full_rows += full
        found = (_is_familiar(names) and (full_rows == full or dialect.format == "csv")) or (
            isinstance(hints.sentence, str) and len(names) > 1 and hints.sentence.lower() in map(str.lower, names)
        )
        if not found and first:
            below = [row.cells for row in rows[at + 1 :] if len(row.cells) >= len(names)]
            found = hints.header or _is_known(names, hints) or _stands_out(names, below)
        if found:
            while not names[-1]:
                names.pop()
            return replace(dialect, header=line, names=names)
    return dialect


def _is_known(row: list[str], hints: Hints) -> bool:
    """Whether a row holds names that the user or the training data gave to columns."""
    names = set(map(str.lower, row))
    if (len(row) > 1 and not names.isdisjoint(hints.columns)) or (hints.scored and "predicted" in row[1:]):
        return True
    known = [*hints.layout.names, *map(str, hints.layout.ids)] if hints.layout and hints.layout.names else []
    if len(row) == 1:
        return row[0] in known
    return len(names.intersection(map(str.lower, known))) > 1


def _stands_out(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row of unfamiliar names is unlike the rows below it."""
    if len(row) > 1 and row[not row[0] :] == list(map(str, range(len(row) - (not row[0])))):
        return True  # pandas numbers columns that have no names
    filled = [cell for cell in row if cell]
    if not below or len(set(filled)) < len(filled) or not all(map(_NAME.fullmatch, row)):
        return False
    columns = [set(column) for column in zip(*below, strict=False)]
    if any(_SPAN_TAG.fullmatch(cell) or (at and cell in columns[at]) for at, cell in enumerate(row) if cell):
        return False
    if any(all(map(_LIST.fullmatch, column)) for column in columns):
        return True
    if len(filled) < 2 or (len(filled[-1]) < 5 and filled[-1].isupper() and not TAG_NAME.fullmatch(filled[-1])):
        return False  # such as NN or LOC, which is rather a tag
    return any(_is_name_of(*pair, len(below), row) for pair in zip(row, columns, strict=False))


def _is_name_of(cell: str, values: set[str], rows: int, row: list[str]) -> bool:
    """Whether a cell cannot be one more of a column's `values`, which come from so many `rows`."""
    if contents.are_span_tags(values):
        types = {tag[2:] for tag in values if tag[2:]}
        return bool(cell) and not any(kind in cell for kind in types)  # else it is a mistyped tag
    if SENTENCE_NAME.fullmatch(cell) or ID_NAME.fullmatch(cell):
        return all(re.search(r"\d|^$", value) for value in values) and values != {""}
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
    enough = 2 * len(values) <= rows >= 20 or any(map(WORD_NAME.fullmatch, row))
    return enough and len(cell) > max(map(len, values)) + 1


def _with_shape(dialect: Dialect, rows: list[list[str]], lines: list[str]) -> Dialect:
    """Add the width, and what tells rows from other lines."""
    widths = [len(row) for row in rows]
    width = len(dialect.names) or _commonest(widths)
    if dialect.format == "csv" and not dialect.names:
        width = max((at + 1 for row in rows for at, cell in enumerate(row[:width]) if cell), default=0)
    ragged = width > ONTONOTES_COLUMNS and lines[0].startswith("#begin document")
    if ragged:
        width = ONTONOTES_COLUMNS
    elif dialect.delimiter == "\t" and not dialect.names and len(set(widths)) > 1 and (least := min(widths)) > 1:
        # Notes after the tag, such as an entity's links, which only some rows have.
        notes = [cell for row in rows for cell in row[least:]]
        if contents.are_span_tags({row[least - 1] for row in rows}) and not any(map(_SPAN_TAG.fullmatch, notes)):
            width, ragged = least, True
    rows = [row for row in rows if len(row) >= width]
    columns = [set(column) for column in zip(*rows, strict=False)][:width]
    patterns = {}
    for at, values in enumerate(columns):
        if contents.are_span_tags(values) and all(map(_SPAN_TAG.fullmatch, values)):
            patterns[at] = _SPAN_TAG
        elif values == {"_"}:
            patterns[at] = re.compile("_")
        elif not at and width > 1 and all(map(_WORD_NUMBER.fullmatch, values)) and rows[0][0].startswith(("0", "1")):
            patterns[at] = _WORD_NUMBER
    if _has_comments(lines) and not patterns:
        closed = [at for at, values in enumerate(columns) if at and len(values) <= max(len(rows) / 2, 2)]
        patterns = {at: re.compile("|".join(map(re.escape, columns[at]))) for at in closed[:1]}
    multiwords = patterns.get(0) is _WORD_NUMBER and dialect.delimiter == "\t" and _has_ranges(rows)
    return replace(dialect, width=width, patterns=patterns, ragged=ragged, multiwords=multiwords)


def _has_comments(lines: list[str]) -> bool:
    """Whether most sentences open with a `#`, which then is no token."""
    openings = [line for before, line in pairwise(["", *lines]) if line and not before]
    return 2 * sum(bool(re.match(r"#\s", line)) for line in openings) > max(len(openings), 2)


def _has_ranges(rows: list[list[str]]) -> bool:
    """Whether words are numbered as in CoNLL-U, where a row such as `3-4` is no word. WebAnno's `1-2` is one."""
    return len(rows[0]) > 2 and 2 * sum(row[0].isdecimal() for row in rows) > len(rows)


def _with_lists(dialect: Dialect, rows: list[list[str]]) -> Dialect:
    """Find the columns of a sheet whose rows are sentences: lists in brackets, or values with spaces between them."""
    if dialect.delimiter == " " or not any(" " in cell or cell[:2] in ("['", '["') for row in rows for cell in row):
        return dialect
    columns = list(zip(*rows, strict=False))[: dialect.width]
    lists = {
        at: "brackets"
        for at, cells in enumerate(columns)
        if all(map(_LIST.fullmatch, cells)) and any(re.search(r"""['", ]|^\[\d+\]$""", cell) for cell in cells)
    }
    spaced = {at: [len(cell.split()) for cell in cells] for at, cells in enumerate(columns) if at not in lists}
    spaced = {at: lengths for at, lengths in spaced.items() if 2 * sum(length > 1 for length in lengths) >= len(rows)}
    words = word_column(dialect.names, lambda at: at in lists or at in spaced)
    if lists:
        if words in spaced:
            lists[words] = "spaces"
        elif words not in lists and dialect.names:  # a token a row, with a list such as its box on the page
            return dialect
    elif words in spaced and list(spaced.values()).count(spaced[words]) > 1:
        lists = {at: "spaces" for at, lengths in spaced.items() if lengths == spaced[words]}
    return replace(dialect, lists=dict(sorted(lists.items())))


def _with_ids(dialect: Dialect, rows: list[Row], name: str, hints: Hints) -> Dialect:
    """Find what ends a sentence: ids that the user or the header names, else empty rows, else a column's cells."""
    names = [title.lower() for title in dialect.names]
    columns = list(zip(*(row.cells for row in rows if row.cells), strict=False))[: dialect.width]
    sentence = hints.sentence
    if isinstance(sentence, str) and sentence.lower() not in names:
        raise InputError(f"{name}: no header among the first {TITLE_ROWS} rows has a column {sentence!r}")
    if sentence is None and hints.layout is not None and (ids := _trained_ids(hints.layout, names, columns)):
        return replace(dialect, ids=ids, hidden=ids if hints.layout.ids_hidden else ())
    if sentence is None and len(names) > 1:
        sentence = next(filter(SENTENCE_NAME.fullmatch, names), None)
        if sentence is not None and names.index(sentence) == word_column(dialect.names):
            sentence = None
    if sentence is not None:
        ids = [sentence if isinstance(sentence, int) else names.index(sentence.lower())]
        if not 0 <= ids[0] < dialect.width and columns:
            raise InputError(f"{name}: there is no column {sentence} of sentence ids, but {dialect.width} columns")
        ids += [at for at, title in enumerate(names) if DOCUMENT_NAME.fullmatch(title) and at not in ids]
        return replace(dialect, ids=ids, hidden=ids)
    if dialect.width < 2 or dialect.ragged:
        return dialect
    return _with_unnamed_ids(dialect, columns, _gaps(rows))


def _trained_ids(layout: Layout, names: list[str], columns: list[tuple[str, ...]]) -> list[int]:
    """The columns that held the sentence ids in training, if this file has them."""
    if not layout.ids or not columns:
        return []
    if isinstance(first := layout.ids[0], int):
        there = not names and first < len(columns) and len(columns) > len(layout.inputs)
        return [first] if there and all(re.search(r"\d|^$", cell) for cell in columns[first]) else []
    ids = [names.index(str(title).lower()) for title in layout.ids if str(title).lower() in names]
    return ids if first.lower() in names and not _restarts(columns[ids[0]]) else []


def _gaps(rows: list[Row]) -> set[int]:
    """The tokens that follow an empty row, unless all do, as in a file with doubled line ends."""
    gaps, token = set(), 0
    for row in rows:
        if row.cells:
            token += 1
        else:
            gaps.add(token)
    gaps -= {0, token}
    return gaps if len(gaps) < token - 1 or token < 4 else set()


def _with_unnamed_ids(dialect: Dialect, columns: list[tuple[str, ...]], gaps: set[int]) -> Dialect:
    """A column left of the words, or named as an id, may name or number sentences that empty rows do not part."""
    names, words = dialect.names, word_column(dialect.names)
    if names:
        candidates = [at for at, title in enumerate(names) if at != words and not TAG_NAME.fullmatch(title)]
        candidates = [at for at in candidates if at < words or ID_NAME.fullmatch(names[at]) or names[at] == "text"]
        candidates += [words] * (not WORD_NAME.fullmatch(names[words]) and words == 0)
    else:
        candidates = [0] if dialect.width > 2 or dialect.format == "csv" else []
    ids, counter = [], None
    for at in filter(range(len(columns)).__contains__, candidates):
        cells, named = columns[at], bool(names) and at != words
        changes = {token for token, (old, new) in enumerate(pairwise(_filled(cells)), 1) if old != new}
        if _is_id(cells, numbers=not named):
            if (changes - gaps or not gaps) and (changes or (named and ID_NAME.fullmatch(names[at]))):
                ids.append(at)
        elif counter is None and not gaps and _restarts(cells):
            counter = at
    return replace(dialect, ids=ids, counter=counter)


def _filled(cells: Sequence[str]) -> list[str]:
    """With the value above in place of each empty cell."""
    filled: list[str] = []
    for cell in cells:
        filled.append(cell or (filled[-1] if filled else ""))
    return filled


def _is_id(cells: Sequence[str], numbers: bool = True) -> bool:
    """Whether each value fills one run of rows, and some run is longer than a row. With `numbers`, each has a digit."""
    if not cells[0] or (numbers and not all(re.search(r"\d|^$", cell) for cell in set(cells))):
        return False
    runs = [value for value, _ in groupby(_filled(cells))]
    return len(set(runs)) == len(runs) < len(cells) and not contents.are_span_tags(runs)


def _restarts(cells: Sequence[str]) -> bool:
    """Whether cells count up from 0 or 1, and start again at least once."""
    if cells[0] not in ("0", "1") or not all(map(INTEGER.fullmatch, cells)):
        return False
    steps = [(float(new) - float(old) == 1, new == cells[0]) for old, new in pairwise(cells)]
    return all(map(any, steps)) and any(rises for rises, _ in steps) and any(again for _, again in steps)
