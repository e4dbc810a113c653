"""Reading a tagger's splits. The training data decides how the others are read, or else the model's own does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from vptorch.data.choosing import Choice
from vptorch.data.matching import Expected
from vptorch.data.reading import Reader
from vptorch.data.sentences import text_of
from vptorch.data.spool import Spool, pieces_of
from vptorch.data.table import Table
from vptorch.data.text import UNKNOWN, Column, Layout, Text
from vptorch.problems.splits import Splits

PIECE_TOKENS = 500_000  # of a streamed corpus, held in memory and shuffled together


class TextSplits(Splits):
    streams, extra = True, "vectors"
    _followed: Expected | None = None  # of the model that this data is for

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
