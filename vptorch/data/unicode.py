"""One form for text that Unicode can write in several ways, such as `é` in one character or in two."""

from dataclasses import replace
from functools import partial
from unicodedata import is_normalized, normalize

from vptorch.data.text import Column, Text

nfc = partial(normalize, "NFC")


def column_in_nfc(column: Column) -> Column:
    if is_normalized("NFC", "\n".join(column.values)):  # the usual case, in one call
        return column
    return column.renamed(map(nfc, column.values))


def text_in_nfc(text: Text) -> Text:
    """Return the same text with its input columns and feature names in NFC. Its tags stay as they are."""
    attributes = text.attributes
    if attributes is not None:
        attributes = replace(attributes, names=column_in_nfc(attributes.names))
    return replace(text, columns=list(map(column_in_nfc, text.columns)), attributes=attributes)
