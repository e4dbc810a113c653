"""Finding the columns that tell where the sentences of a sheet end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from vptorch.data import contents
from vptorch.data.contents import DOCUMENT_NAME, ID_NAME, INTEGER, SENTENCE_NAME, TAG_NAME, WORD_NAME
from vptorch.data.dialect import Dialect
from vptorch.data.sniffing.head import TITLE_ROWS, Cells, Hints, Row
from vptorch.data.table import word_column
from vptorch.data.text import Layout
from vptorch.errors import InputError


def with_ids(dialect: Dialect, rows: list[Row], columns: list[Cells], name: str, hints: Hints) -> Dialect:
    """Return the dialect with what ends a sentence: ids that are named, else empty rows, else a column's cells."""
    names = [title.lower() for title in dialect.names]
    sentence, gaps = hints.sentence, _gaps(rows)
    if isinstance(sentence, str):
        if sentence.lower() not in names:
            raise InputError(f"{name}: no header among the first {TITLE_ROWS} rows has a column {sentence!r}")
        sentence = names.index(sentence.lower())
    elif sentence is None:
        if hints.layout is not None and (ids := _trained_ids(hints.layout, names, columns, gaps)):
            return replace(dialect, ids=ids, hidden=ids if hints.layout.ids_hidden else ())
        sentence = next((at for at, title in enumerate(names) if SENTENCE_NAME.fullmatch(title)), None)
        if sentence is None or sentence == word_column(dialect.names):
            return _with_unnamed_ids(dialect, columns, gaps)
    elif columns and not 0 <= sentence < dialect.width:
        raise InputError(f"{name}: there is no column {sentence} of sentence ids, but {dialect.width} columns")
    ids = [sentence, *(at for at, title in enumerate(names) if DOCUMENT_NAME.fullmatch(title) and at != sentence)]
    return replace(dialect, ids=ids, hidden=ids)


def _trained_ids(layout: Layout, names: list[str], columns: list[Cells], gaps: set[int]) -> list[int]:
    """Return the columns that held the sentence ids in training, if they are here and hold no other numbers."""
    if not layout.ids or not columns:
        return []
    if isinstance(first := layout.ids[0], int):
        there = not names and len(columns) > max(first, len(layout.inputs))
        ids = [first] if there and contents.are_numbered(columns[first]) else []
    else:
        titles = [str(title).lower() for title in layout.ids]
        ids = [names.index(title) for title in titles if title in names] if titles[0] in names else []
    if ids and not _is_id(columns[ids[0]], numbers=False) and (gaps or _restarts(columns[ids[0]])):
        return []
    return ids


def _gaps(rows: list[Row]) -> set[int]:
    """Return the tokens that follow an empty row, unless all do, as in a file with doubled line ends."""
    gaps, token = set(), 0
    for row in rows:
        if row.cells:
            token += 1
        else:
            gaps.add(token)
    gaps -= {0, token}
    return gaps if len(gaps) < token - 1 or token < 4 else set()


def _id_candidates(dialect: Dialect) -> list[int]:
    """Return the columns that are neither the words, nor tags, nor inputs between those."""
    names, words = dialect.names, word_column(dialect.names)
    if not names:
        return [0] if dialect.width > 2 or dialect.format == "csv" else []
    tags = [at for at, title in enumerate(names) if TAG_NAME.fullmatch(title) and "pos" not in title.lower()]
    others = [at for at, title in enumerate(names) if at != words and not TAG_NAME.fullmatch(title)]
    candidates = [
        at for at in others if at < words or at > max(tags, default=len(names)) or ID_NAME.fullmatch(names[at])
    ]
    if words == 0 and not WORD_NAME.fullmatch(names[0]):  # only its place makes it the words
        return [0, *candidates]
    return candidates


def _with_unnamed_ids(dialect: Dialect, columns: list[Cells], gaps: set[int]) -> Dialect:
    """Return the dialect with the columns that name or number sentences which empty rows do not part."""
    if len(columns) < 2 or dialect.ragged:
        return dialect
    names, words = dialect.names, word_column(dialect.names)
    ids, counter = [], None
    for at in _id_candidates(dialect):
        cells, named = columns[at], bool(names) and at != words
        changes = {token for token, (old, new) in enumerate(pairwise(_filled(cells)), 1) if old != new}
        if _is_id(cells, numbers=not named):
            if named and ID_NAME.fullmatch(names[at]):
                ends_sentences = bool(changes - gaps) or not gaps
            elif at > words:  # it may as well hold notes or predictions
                ends_sentences = len(changes) > 1 and not gaps and all(cells) and "predicted" not in names[: at + 1]
            else:
                ends_sentences = bool(changes - gaps)
            if ends_sentences:
                ids.append(at)
        elif counter is None and not gaps and _restarts(cells):
            counter = at
    return replace(dialect, ids=ids, counter=counter)


def _filled(cells: Sequence[str]) -> Iterator[str]:
    """Yield the cells with the value above in place of each empty cell."""
    return accumulate(cells, lambda above, cell: cell or above)


def _is_id(cells: Sequence[str], numbers: bool) -> bool:
    """Return whether each value fills one run of rows, and some run is longer than a row.

    With `numbers`, each value must have a digit.
    """
    if not cells[0] or (numbers and not contents.are_numbered(cells)):
        return False
    runs = [value for value, _ in groupby(_filled(cells))]
    return len(set(runs)) == len(runs) < len(cells) and not contents.are_span_tags(runs)


def _restarts(cells: Sequence[str]) -> bool:
    """Return whether cells count up from 0 or 1, and start again at least once."""
    if cells[0] not in ("0", "1") or not all(map(INTEGER.fullmatch, cells)):
        return False
    starts = {new for old, new in pairwise(cells) if float(new) != float(old) + 1}
    return starts == {cells[0]} and len(set(cells)) > 1
