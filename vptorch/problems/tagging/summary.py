"""What `vptorch fit` says of a tagger's training data, so that a wrong column shows at once."""

from vptorch.data.spool import Spool, pieces_of
from vptorch.data.tagset import Tagset
from vptorch.data.text import UNKNOWN, Layout, Text


def summary(corpus: Text | Spool[Text], tagset: Tagset) -> dict[str, str]:
    first, tokens = next(iter(pieces_of(corpus))), sum(text.tokens for text in pieces_of(corpus))
    assert first.layout is not None
    sizes = f"{len(corpus):,} sentences, {tokens:,} tokens, {len(tagset.seen):,} tags"
    return {"layout": _described(first.layout), "corpus": f"{sizes}, scheme {tagset.scheme}; sample: {_sample(first)}"}


def _described(layout: Layout) -> str:
    source = layout.format
    if layout.format in ("columns", "csv"):
        source += " with a header" if layout.names else " without a header"
    if layout.ids:
        source += f", sentences by column {' and '.join(map(str, layout.ids))}"
    inputs = ", ".join(map(str, layout.inputs)) or "named features"
    return f"{source}; inputs: {inputs}; label: {'+'.join(map(str, layout.label))}"


def _sample(text: Text) -> str:
    """Return the first token that has a tag other than O, with that tag."""
    assert text.tags is not None
    tag = next((tag for tag in text.tags.values if tag not in ("O", UNKNOWN)), text.tags.values[0])
    token = text.tags.first(tag)
    cells = [column.values[column.codes[token]] for column in text.columns]
    if (attributes := text.attributes) is not None:
        codes = attributes.names.codes[attributes.offsets[token] : attributes.offsets[token + 1]]
        cells = [attributes.names.values[code] for code in codes[:3]]
    return f"{' '.join(cells):.60} -> {tag}"
