"""What `fit` says of its training data before it trains."""

from typing import Any

from pytorch_lightning import Callback

from vptorch.cli.common import printable
from vptorch.data.spool import pieces_of
from vptorch.data.text import UNKNOWN, Layout, Text
from vptorch.tasks.schema import Schema


class DataSummary(Callback):
    """Prints how a tagger's training data was read, so that a wrong column shows at once."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        schema = getattr(module.starting_task(), "schema", None)
        if trainer.is_global_zero and schema is not None:
            corpus = trainer.datamodule.examples("train")
            print(f"{'layout':<12}{printable(_decision(next(iter(pieces_of(corpus))).layout))}")
            print(f"{'corpus':<12}{printable(_contents(corpus, schema))}", flush=True)


def _decision(layout: Layout) -> str:
    source = layout.format
    if layout.format in ("columns", "csv"):
        source += " with a header" if layout.names else " without a header"
    if layout.ids:
        source += f", sentences by column {' and '.join(map(str, layout.ids))}"
    inputs = ", ".join(map(str, layout.inputs)) or "named features"
    return f"{source}; inputs: {inputs}; label: {'+'.join(map(str, layout.label))}"


def _contents(corpus: Any, schema: Schema) -> str:
    tokens, tags = sum(text.tokens for text in pieces_of(corpus)), len(schema.tagset.seen)
    sample = _sample(next(iter(pieces_of(corpus))))
    return f"{len(corpus):,} sentences, {tokens:,} tokens, {tags:,} tags, scheme {schema.tagset.scheme}; {sample}"


def _sample(text: Text) -> str:
    """The first token that has a tag other than O."""
    assert text.tags is not None
    tag = next((tag for tag in text.tags.values if tag not in ("O", UNKNOWN)), text.tags.values[0])
    token = text.tags.first(tag)
    cells = [column.values[column.codes[token]] for column in text.columns]
    if (attributes := text.attributes) is not None:
        codes = attributes.names.codes[attributes.offsets[token] : attributes.offsets[token + 1]]
        cells = [attributes.names.values[code] for code in codes[:3]]
    return f"sample: {' '.join(cells):.60} -> {tag}"
