"""Reading a tagger's splits. The training data decides how the others are read, or else the model's own does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from vptorch.data.choosing import Choice
from vptorch.data.matching import Expected
from vptorch.data.packing import unpacked
from vptorch.data.reading import Reader
from vptorch.data.sentences import text_of
from vptorch.data.spool import Spool, pieces_of
from vptorch.data.table import Table
from vptorch.data.text import UNKNOWN, Attributes, Column, Layout, Text
from vptorch.features.mentions import WINDOW
from vptorch.problems.base import PredictOptions
from vptorch.problems.splits import Portion, Splits
from vptorch.problems.tagging.annotate import Writer, json_lines, texts_to_tag

PIECE_TOKENS = 500_000  # of a streamed corpus, held in memory and shuffled together
CONTEXT_TOKENS = 20 * WINDOW  # on each side of an excerpt: enough for a word's 20 nearest mentions there


class TextSplits(Splits):
    streams, extra, portion_size = True, "vectors", 4000
    _followed: Expected | None = None  # of the model that this data is for
    _taught: tuple[Any, Any] = None, None  # a training text, and the same with the taught one

    def follow(self, settings: Any, trained: Any) -> None:
        super().follow(settings, trained)
        expected = None if trained is None else trained.schema.expected
        if expected is not None and expected.layout == _layout(self._shown_by(self._examples.get("train"))):
            return  # the model was trained on this data
        if _layout(expected) != _layout(self._followed):
            self._examples = {}
        self._followed = expected

    def of_python(self, split: str, X: Any, y: Any, extra: Any = None) -> Text:
        if self._followed is not None:
            list_columns: bool | None = bool(self._followed.layout.inputs)
        elif split != "train":
            list_columns = bool(self.examples("train").columns)
        else:
            list_columns = None if self.settings is None or self.settings.features == "auto" else True
        return text_of(X, y, extra, list_columns=list_columns)

    def read(self, split: str, source: Any, name: str | None) -> Text | Spool[Text]:
        options, tag_names = self.options, self.options.tag_names
        if tag_names is None and self.settings is not None and self.settings.scheme == "plain":
            tag_names = "plain"
        choice, own = Choice(options.label, options.inputs, options.unknown, tag_names), None
        if split != "train" and (self._followed is None or "train" in self._examples):
            own = self._shown_by(self.examples("train"))
        expected = own or self._followed
        reader = Reader(options.encoding, replace(options.hints, columns=choice.column_names, layout=_layout(expected)))

        def labelled(table: Table) -> Text:
            if expected is None:
                return choice.labelled(table)
            return expected.labelled(table, choice.carried_over(table, expected.layout) if own else choice)

        if split != "train" or not options.stream:
            return labelled(reader.table(source, name))
        self.folder.mkdir(parents=True, exist_ok=True)
        return Spool(_alike(_pieces(reader, source, name), labelled, choice), str(self.folder))

    def with_taught(self, examples: Text, device: Any) -> Text:
        from vptorch.problems.tagging.teaching import with_taught

        if self._taught[0] is not examples:
            held_out = [text for text in map(self.examples, ("validation", "test")) if text is not None]
            self._taught = examples, with_taught(examples, held_out, self.options, self.settings.scheme, device)
        return self._taught[1]

    def _shown_by(self, corpus: Any) -> Expected | None:
        """Return what a training corpus shows of later files."""
        first = next(iter(pieces_of(corpus)), None)
        if first is None or first.layout is None or first.tags is None:
            return None
        tags = [tag for tag in first.tags.values if tag != UNKNOWN]
        if self._followed is not None:
            tags = list(dict.fromkeys([*tags, *self._followed.tags]))
        last_input = first.columns[-1].values if first.columns else ()
        return Expected(first.layout, tags, list(set(tags).intersection(last_input)))

    def unlabelled(self, problem: Any, X: Any, extra: Any) -> Text:
        return text_of(X, None, extra, list_columns=problem.schema.input_columns > 0)

    def portions_of(self, problem: Any, examples: Text) -> Iterator[Portion]:
        return super().portions_of(problem, problem.schema.checked(examples))  # an excerpt could not name the place

    def read_portions(self, problem: Any, source: Any) -> Iterator[Portion]:
        encoding, options = self.options.encoding, PredictOptions()
        for text, own, written in texts_to_tag(problem, source, Reader(encoding, self.options.hints), options):
            yield Portion(problem.schema.checked(text), range(len(text))[own], partial(_with_tags, written), encoding)

    def excerpt(self, problem: Any, examples: Text, wanted: range) -> tuple[Text, slice]:
        first, stop, offsets = wanted.start, wanted.stop, examples.offsets
        if problem.reads_mentions:
            first = max(int(offsets.searchsorted(offsets[first] - CONTEXT_TOKENS)) - 1, 0)
            stop = min(int(offsets.searchsorted(offsets[stop] + CONTEXT_TOKENS, "right")), len(examples))
        return _sentences(examples, first, stop), slice(wanted.start - first, wanted.stop - first)

    def written(self, examples: Text, own: range, outputs: list[list[str]]) -> str:
        offsets = examples.offsets[own.start : own.stop + 1]
        columns = {"tokens": examples.columns[0] if examples.columns else None, "gold": examples.tags}
        found = {
            name: unpacked(column.picked(np.arange(offsets[0], offsets[-1])).cells(), offsets - offsets[0])
            for name, column in columns.items()
            if column is not None
        }
        return json_lines(found | {"predicted": outputs})


def _with_tags(written: Writer, tags: list[list[str]]) -> str:
    return written(Column.of(chain(*tags)), {})


def _sentences(text: Text, first: int, stop: int) -> Text:
    """Return the inputs of a run of sentences."""
    offsets = text.offsets[first : stop + 1]
    tokens, attributes = slice(offsets[0], offsets[-1]), text.attributes
    if attributes is not None:
        bounds = attributes.offsets[tokens.start : tokens.stop + 1]
        entries = slice(bounds[0], bounds[-1])
        attributes = Attributes(_cells(attributes.names, entries), attributes.values[entries], bounds - bounds[0])
    columns = [_cells(column, tokens) for column in text.columns]
    vectors = None if text.vectors is None else text.vectors[tokens]
    return Text(columns, offsets - offsets[0], attributes=attributes, vectors=vectors)


def _cells(column: Column, run: slice) -> Column:
    """Return a run of a column's cells, without the values that it does not use."""
    used, codes = np.unique(column.codes[run], return_inverse=True)
    return Column([column.values[code] for code in used.tolist()], codes)


def _layout(expected: Expected | None) -> Layout | None:
    return None if expected is None else expected.layout


def _pieces(reader: Reader, source: Any, name: str | None) -> Iterator[Table]:
    tables: list[Table] = []
    for part in source if isinstance(source, list | tuple) else [source]:
        for page in reader.pages(part, name):
            if page.table.tokens and sum(table.tokens for table in tables) >= PIECE_TOKENS:
                yield Table.join(tables)
                tables = []
            tables.append(page.table)
    yield Table.join(tables)


def _alike(tables: Iterator[Table], labelled: Callable[[Table], Text], choice: Choice) -> Iterator[Text]:
    """Yield the pieces of a corpus. The first decides the columns of all."""
    first = next(tables)
    text = labelled(first)
    yield text
    assert text.layout is not None
    layout, model = text.layout, replace(first, columns=[Column.of([])] * len(first.columns), attributes=None)
    del first, text
    inputs, labels = list(map(model.index, layout.inputs)), list(map(model.index, layout.label))
    choice = replace(choice, tag_names=layout.tag_names or ("plain" if layout.integers else choice.tag_names))
    for table in tables:
        yield choice.text(table.ordered_as(model), inputs, labels)
