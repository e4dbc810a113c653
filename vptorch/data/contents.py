"""What a column holds, as far as its name and its cells tell."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import boundaries
from vptorch.data.spans import split_tag
from vptorch.data.text import Column
from vptorch.data.unicode import nfc

_NUMBER = r"(id|idx|index|#|no\.?|nr\.?|num|number)"
WORD_NAME = re.compile(r"words?|tokens?|form|text", re.IGNORECASE)
TAG_NAME = re.compile(r"(\w+[-_ ])?(tags?|labels?)|[ux]?pos|ner?|chunk|entity|iob2?|bio|gold", re.IGNORECASE)
SENTENCE_NAME = re.compile(rf"(sent|sentence|seq|sequence)([ _.-]*{_NUMBER})?|sid", re.IGNORECASE)
DOCUMENT_NAME = re.compile(rf"(doc|document)([ _.-]*{_NUMBER})?", re.IGNORECASE)
#: A column that numbers something. pandas gives its index no name, or "Unnamed: 0" once it has been read back.
ID_NAME = re.compile(rf"(?!tag|label)((.*[ _.-])?{_NUMBER}|.*(?-i:[a-z]I[dD])|unnamed: \d+|)", re.IGNORECASE)

INTEGER = re.compile(r"-?\d+(\.0)?")
BLANKS = {"", "_", "-"}
#: The types of phrase chunks, which are an ordinary input beside other span tags.
CHUNK_TYPES = {"np", "vp", "pp", "adjp", "advp", "sbar", "prt", "conjp", "intj", "lst", "ucp", "nc", "vc", "pc"}
SAMPLE = 100  # tokens that stand for a whole column

_NUMBERED = re.compile(r"\d|^$")
_PHRASE = re.compile(r"\S \S+ \S|\w[。，！？]")


def mostly(answers: Iterable[object]) -> bool:
    """Return whether more than half of the answers are true."""
    counts = Counter(map(bool, answers))
    return counts[True] > counts[False]


def are_numbered(values: Iterable[str]) -> bool:
    """Return whether every value that is not empty has a digit, as ids do."""
    return all(map(_NUMBERED.search, values))


def are_integers(values: Collection[str]) -> bool:
    return bool(values) and all(map(INTEGER.fullmatch, values))


def span_tag(tag: str) -> tuple[str, str] | None:
    """Return the letter and the type of a span tag in any spelling."""
    return split_tag(tag) or split_tag(tag, "X-B")


def are_span_tags(values: Collection[str]) -> bool:
    """Return whether all values but placeholders are span tags, and some open a span. The word "I" alone is none."""
    tags = {}
    for value in values:
        if part := span_tag(value):
            tags[value] = part
        elif value[:1].isalnum():
            return False
    letters = {letter for letter, _ in tags.values()}
    if any(kind for _, kind in tags.values()):
        return not letters.isdisjoint("BIO")
    return len(tags) > 1 and not letters.isdisjoint("BI") and "".join(tags).isupper()


def types_of(tags: Collection[str]) -> dict[str, str]:
    """Return the type of each tag that has one: "per" for `B-PER`, `PER` and `I-per.name`.

    `O` and punctuation have none.
    """
    spans = are_span_tags(tags)
    types = {}
    for tag in tags:
        if tag not in ("O", "o") and re.search(r"[^\W_]", tag):
            part = span_tag(tag) if spans else None
            types[tag] = nfc(re.split(r"[-_.:/]", part[1])[0] if part else tag).lower()
    return types


def are_chunk_tags(values: Collection[str]) -> bool:
    return are_span_tags(values) and not CHUNK_TYPES.isdisjoint(types_of(values).values())


def has_few_values(column: Column, tags: Collection[str]) -> bool:
    """Return whether a column has few enough values to be of the tag set that `tags` come from."""
    return len(column.values) <= 4 * len(tags) + 100


def holds_tags(column: Column, tags: Collection[str]) -> bool:
    """Return whether a column is of the tag set of `tags`: at least half of its typed cells have their types."""
    if not has_few_values(column, tags):
        return False
    own, known = types_of(column.values), set(types_of(tags).values())
    if not own or not known:
        return not set(tags).isdisjoint(column.values) and not are_chunk_tags(column.values)
    return 2 * column.count(tag for tag, kind in own.items() if kind in known) >= column.count(own)


def is_numbering(column: Column, offsets: NDArray) -> bool:
    """Return whether a column numbers the tokens or names the sentences: it rises, or stays the same, within each."""
    if "" in column.values or not are_numbered(column.values):
        return False
    codes = column.codes[: 10 * SAMPLE]
    inside = ~boundaries(offsets, len(column.codes))[1 : len(codes)]
    if not inside.any():
        return set(column.values) <= {"0", "1"}
    if (codes[1:] == codes[:-1])[inside].all():
        return True
    cells = Column(column.values, codes).cells()
    if not all(re.fullmatch(r"[\d._:-]+", cell) for cell in cells):
        return False
    last_numbers = np.array([float(re.findall(r"\d+", cell)[-1]) for cell in cells])
    return bool((last_numbers[1:] > last_numbers[:-1])[inside].mean() >= 0.75)


def is_wordlike(cell: str) -> bool:
    """Return whether a cell has letters that are not capitals, as words do and most tags do not."""
    return not cell.isupper() and any(map(str.isalpha, cell))


def sample_of(column: Column) -> list[str]:
    """Return a column's first cells."""
    return Column(column.values, column.codes[:SAMPLE]).cells()


def are_phrases(cells: Sequence[str]) -> bool:
    return mostly(map(_PHRASE.search, cells))


def kind_of(column: Column) -> str:
    """Return one of "phrases", "numbers", "spans", "codes" (such as parts of speech) and "words"."""
    cells = sample_of(column)
    if are_phrases(cells):
        return "phrases"
    if are_integers(column.values):
        return "numbers"
    if are_span_tags(column.values):
        return "spans"
    return "codes" if 4 * sum(map(is_wordlike, cells)) < len(cells) else "words"
