"""Finding the gold and the predicted tags in a file that `predict`, or another tagger, has written."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vptorch.data.contents import INTEGER, are_chunk_tags, are_integers, are_span_tags, has_few_values, holds_tags
from vptorch.data.dialect import CONLLU_NAMES, starts_document
from vptorch.data.formats.conllu import with_predictions
from vptorch.data.formats.sheets import unguarded
from vptorch.data.table import GOLD_COPY, PREDICTED_NAME, Key, Table
from vptorch.data.text import Column
from vptorch.errors import InputError

NO_GOLD = "?"  # fills the copy where a file has no gold tags, but a column that would be taken for them
FEW_TOKENS = 20  # so few may all be tagged wrongly

_SCORE = re.compile(r"_|-?\d+\.\d{3}|-?inf")
_SPAN = re.compile(r"_|.*:\d+:\d+:(-?\d+\.\d{3}|inf)", re.DOTALL)


def scored_columns(table: Table, gold: Key | None = None) -> tuple[Column | None, Column, Column]:
    """Return the words, if there are any, the gold tags and the predicted tags."""
    if not table.tokens:
        raise InputError(f"{table.source} holds no tokens")
    if table.names == CONLLU_NAMES:
        table = with_predictions(table)
    if table.names == CONLLU_NAMES:
        raise InputError(
            f"{table.source} is CoNLL-U with one set of tags. Score what vptorch predict writes for a file with gold "
            "tags, or use vptorch test MODEL --data.test FILE"
        )
    if len(table.columns) < 2:
        raise InputError(f"{table.locate()}: found one column, but a gold and a predicted tag are needed")
    if table.dialect.format == "csv" and not table.names:  # with names, the reader knows which columns were added
        table = replace(table, columns=list(map(unguarded, table.columns)))
    tokens = _without_documents(table)
    predicted = table.index(_predicted(tokens))
    named = _named(tokens, predicted)
    if gold is not None:
        at = table.index(gold)
        if named is not None and not are_integers(tokens.columns[at].values):
            predicted = named
    else:
        if named is not None:
            predicted = named
        at = table.index(_gold_before(tokens, predicted))
    wordless = table.dialect.format == "crfsuite" or table.words == predicted
    words = table.words if table.words != at or at + 1 == predicted else at + 1
    return None if wordless else table.columns[words], table.columns[at], table.columns[predicted]


def is_token(table: Table) -> NDArray:
    """Return, for each row, whether it is a token rather than the start of a document."""
    first = table.columns[0]
    return np.array([not starts_document(value) for value in first.values], bool)[first.codes]


def _without_documents(table: Table) -> Table:
    """Return the table without the rows that start documents. Its offsets and places stay as they were."""
    tokens = is_token(table)
    if tokens.all() or not tokens.any():
        return table
    return replace(table, columns=[Column.of(Column(own.values, own.codes[tokens]).cells()) for own in table.columns])


def _predicted(table: Table) -> int:
    """Return the column of that name, else the last that is not one of margins, spans or the k best paths."""
    columns = table.columns
    if named := [at for at, name in enumerate(table.names) if name.lower() == "predicted"]:
        return named[-1]
    last = len(columns) - 1
    single = table.tokens == len(table.offsets) - 1  # whether every sentence is one token
    followed = [at for at in range(1, last) if _are_extras(columns[at + 1 :], columns[at], single)]
    for at in followed:
        if any(_related(column, columns[at]) for column in columns[:at]):
            return at
    # Without gold tags, a last column of placeholders alone is rather the prediction.
    return next((at for at in followed if any(column.values != ["_"] for column in columns[at + 1 :])), last)


def _are_extras(columns: list[Column], predicted: Column, single: bool) -> bool:
    """Return whether these are what `predict` adds: a margin, a probability, a span, then paths with scores."""

    def match(pattern: re.Pattern[str], column: Column) -> bool:
        return all(map(pattern.fullmatch, column.values))

    for _ in ("margin", "probability"):
        if columns and match(_SCORE, columns[0]) and "_" not in columns[0].values:
            columns = columns[1:]
    if len(columns) % 2 and match(_SPAN, columns[0]):
        columns = columns[1:]
    if len(columns) % 2 or not all(match(_SCORE, column) for column in columns[1::2]):
        return False
    # A score stands only at a sentence's first token, which tells it from a margin unless there are no others.
    return not columns or "_" in columns[1].values or (single and columns[0].cells() == predicted.cells())


def _named(table: Table, predicted: int) -> int | None:
    """Return the column that gives the names of predicted integers, if there is one."""
    if table.names:
        return table.find(PREDICTED_NAME)
    numbers, names, gold = (table.columns[max(at, 0)] for at in (predicted, predicted - 1, predicted - 2))
    if predicted < 3 or not any(map(INTEGER.fullmatch, numbers.values)) or any(map(INTEGER.fullmatch, names.values)):
        return None
    return predicted - 1 if np.array_equal(numbers.codes, names.codes) and _related(gold, names) else None


def _related(column: Column, predicted: Column) -> bool:
    """Return whether two columns are of one tag set."""
    if not has_few_values(column, predicted.values):
        return False
    return holds_tags(column, predicted.values) or holds_tags(predicted, column.values)


def _default_gold(table: Table) -> int | None:
    if table.dialect.format == "crfsuite":
        return 0
    for name in (GOLD_COPY, "gold"):
        if name in table.names:
            return table.names.index(name)
    return table.default_label()


def rival_columns(table: Table, predicted: Column) -> list[int]:
    """Return the columns that hold tags like the predicted ones. A word such as "to" does not make the words one."""
    related = [at for at in table.sound if _related(table.columns[at], predicted)]
    words = table.columns[table.words].values
    if table.words not in related or are_span_tags(words) or table.dialect.format == "crfsuite":
        return related
    others = [at for at in related if at != table.words]
    if others or set(words).isdisjoint(predicted.values):
        return others
    return related


def usual_gold(table: Table, predicted: Column) -> int | None:
    """Return which of the columns before a prediction is taken for its gold one; None if that would be a guess."""
    default, rivals, last = _default_gold(table), rival_columns(table, predicted), len(table.columns) - 1
    if default is not None and table.columns[default].values in ([""], [NO_GOLD]):
        return None
    if not table.names and last in rivals and _ends_in_copy(table):
        return last
    if GOLD_COPY in table.names or table.dialect.format == "crfsuite":
        return default
    if default in rivals:
        agreement = {at: int((table.columns[at].numbered(predicted.values) == predicted.codes).sum()) for at in rivals}
        return default if agreement[default] == max(agreement.values()) else None
    if rivals or default is None:
        return rivals[0] if len(rivals) == 1 else None
    if table.name(default) == "gold":
        return default
    few = last > 0 and len(predicted.codes) < FEW_TOKENS
    return default if few and _are_alike(table.columns[default].values, predicted.values) else None


def _are_alike(gold: list[str], predicted: list[str]) -> bool:
    """Return whether both are plain tags, both phrase chunks or both entities, which may all be O."""

    def kind(tags: list[str]) -> tuple[bool, bool]:
        return are_span_tags(tags) or tags == ["O"], are_chunk_tags(tags)

    return gold == ["O"] or kind(gold) == kind(predicted)


def _ends_in_copy(table: Table) -> bool:
    *others, last = table.columns
    return any(one.values == last.values and np.array_equal(one.codes, last.codes) for one in others)


def _gold_before(table: Table, column: int) -> int:
    """Return the gold column for the predictions in `column`, if there is no doubt about it."""
    if column == 0:
        raise InputError(f"{table.source}: no column comes before the predictions; name the gold one with --gold")
    predicted, table = table.columns[column], replace(table, columns=table.columns[:column], names=table.names[:column])
    if (gold := usual_gold(table, predicted)) is not None:
        return gold
    if table.columns[-1].values != [NO_GOLD] and (rivals := rival_columns(table, predicted)):
        keys = [str(table.key(at)) for at in rivals]
        raise InputError(
            f"{table.source}: the gold tags may be in column {' or '.join(keys)}; name it, as in --gold {keys[0]}"
        )
    raise InputError(
        f"{table.source}: no column holds tags like the predicted ones, such as {predicted.values[0]!r}. If the file "
        "has gold tags, name their column with --gold"
    )
