"""Reading tagged text from any source: telling the format, and choosing the columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath
from typing import Any

from vptorch.data.files import decoded, name_of, opened
from vptorch.data.formats import columns, records, sheets
from vptorch.data.table import Key, Page, Table
from vptorch.data.text import UNKNOWN, Text
from vptorch.errors import InputError, check_choice

FORMATS = ("columns", "conllu", "csv", "jsonl", "parquet", "crfsuite")
HEAD_ROWS = 10  # a sheet's header is looked for among this many lines
_JSON = re.compile(r'\s*\{\s*"')


@dataclass(frozen=True)
class Reader:
    """A source is a path, "-" for standard input, or a `datasets.Dataset`. `read_conll` documents the fields."""

    encoding: str = "utf-8"
    format: str = "auto"
    sentence: Key | None = None
    documents: bool = False

    def pages(self, source: Any, name: str | None = None) -> Iterator[Page]:
        check_choice("format", self.format, ("auto", *FORMATS))
        if hasattr(source, "with_format"):
            yield from records.read_dataset(source, name or "the data set")
            return
        name, kind = name_of(source), self.format
        with opened(source) as stream:
            if kind == "parquet" or (kind == "auto" and stream.peek(5)[:5] == b"PAR1\x15"):
                yield from records.read_parquet(stream, name)
                return
            head, sample, lines = _look_ahead(decoded(stream, name, self.encoding))
            suffix = PurePath(name.lower().removesuffix(".gz")).suffix[1:]
            if kind == "auto" and suffix in ("csv", "jsonl", "crfsuite", "conllu"):
                kind = suffix
            if kind == "jsonl" or (kind == "auto" and _JSON.match(sample) and sample.endswith("}")):
                yield from records.read_json_lines(lines, name)
            elif kind in ("auto", "csv") and (dialect := self._dialect(head, kind, name)):
                yield from sheets.read_sheet(lines, name, dialect)
            else:
                if kind == "auto":
                    kind = "conllu" if columns.CONLLU_ROW.match(sample) else "columns"
                yield from columns.read_columns(lines, name, sample, kind, self.documents)

    def _dialect(self, head: list[str], kind: str, name: str) -> sheets.Dialect | None:
        try:
            return sheets.find_dialect(head[:HEAD_ROWS], self.sentence, kind == "csv" or self.sentence is not None)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def table(self, sources: Any, name: str | None = None) -> Table:
        """One source, or a list of them, whole."""
        sources = sources if isinstance(sources, list | tuple) else [sources]
        return Table.join([page.table for source in sources for page in self.pages(source, name)])


def _look_ahead(lines: Iterator[str]) -> tuple[list[str], str, Iterator[str]]:
    """The first lines, the first that is surely a row of data, and all the lines."""
    head: list[str] = []
    sample = ""
    for line in lines:
        head.append(line)
        row = line.rstrip(" \t\r\n")
        if not sample and row and not row.upper().startswith(columns.DOCUMENT_START) and ("\t" in row or row[0] != "#"):
            sample = row
        if sample and len(head) >= HEAD_ROWS:
            break
    return head, sample, chain(head, lines)


def sentences_of(text: Text) -> tuple[list[list[Any]], list[list[Any]]]:
    """`Text` as Python lists."""
    assert text.tags is not None
    tokens: list[Any] = list(zip(*(column.cells() for column in text.columns), strict=True))
    if (attributes := text.attributes) is not None:
        pairs = list(zip(attributes.names.cells(), attributes.values.tolist(), strict=True))
        tokens = list(map(dict, Text([], attributes.offsets).by_sentence(pairs)))
    tags = text.tags.renamed(None if tag == UNKNOWN else tag for tag in text.tags.values)
    return text.by_sentence(tokens), text.by_sentence(tags.cells())


def read_conll(
    path: Any,
    label: Key | None = None,
    encoding: str = "utf-8",
    inputs: Sequence[Key] | None = None,
    *,
    format: str = "auto",
    sentence: Key | None = None,
    unknown: str | None = None,
) -> tuple[list[list[Any]], list[list[Any]]]:
    """Read tagged text as sentences `X`, whose tokens are tuples of input columns, and their tags `y`.

    Args:
        path: A file, gzipped or not; "-" for standard input; a `datasets.Dataset`; or a list of these.
        label: The tag column, by name or by index from 0, or from the end if negative. By default it is the last,
            or UPOS in CoNLL-U. Several may be joined, as in "upos+feats".
        encoding: The file's encoding.
        inputs: The columns that make up a token. By default, those left of the label; in CoNLL-U, JSON Lines,
            Parquet and data sets, the words alone.
        format: "auto", "columns", "conllu", "csv", "jsonl", "parquet", or "crfsuite", whose tokens become dicts.
        sentence: The column of sentence ids in a CSV file, if its name does not tell.
        unknown: The tag that marks a token as unlabelled. It becomes None.
    """
    return sentences_of(Reader(encoding, format, sentence).table(path).labelled(label, inputs, unknown))
