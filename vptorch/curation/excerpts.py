"""Writing some of a file's sentences as the file has them."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from numpy.typing import NDArray

from vptorch.data.dialect import starts_document
from vptorch.data.files import Source, name_of, opened, read_lines
from vptorch.data.formats.records import json_line
from vptorch.data.reading import Reader
from vptorch.data.table import Additions, Table
from vptorch.data.text import Layout


@dataclass(frozen=True)
class _Copy:
    """A file that messages call by the `name` of its original."""

    path: Path
    name: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.name


@contextmanager
def rereadable(source: Source) -> Iterator[Source]:
    """Yield a file as it is, and a temporary copy of standard input or a pipe."""
    if source != "-" and Path(source).is_file():
        yield source
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, "input")
        with opened(source) as stream, path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield _Copy(path, name_of(source))


def excerpt(source: Source, reader: Reader, table: Table, sentences: NDArray) -> Iterator[str]:
    """Yield, piece by piece, a file of these `sentences` of a source that was read as `table`. None may be empty.

    Parquet comes out as JSON Lines.
    """
    numbers, offsets = table.places.numbers, table.offsets
    assert numbers is not None
    firsts = numbers[offsets[sentences]].tolist()
    match table.dialect.format:
        case "json":
            records = json.loads(_as_json(source, reader))
            yield json_line([records[number] for number in firsts])
        case "parquet":
            rows = _as_json(source, reader).split("\n")
            yield from (rows[number] + "\n" for number in firsts)
        case "jsonl":
            lines = _ended(read_lines(source, reader.encoding))
            yield from (lines[number - 1] for number in firsts)
        case _:
            yield from _rows(_ended(read_lines(source, reader.encoding)), table, sentences.tolist())


def _as_json(source: Source, reader: Reader) -> str:
    nothing = Additions({}, Layout([], [], 0), has_gold=False)
    return "".join(page.annotated(nothing) for page in reader.pages(source))


def _line_end(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _ended(lines: list[str]) -> list[str]:
    """Return the lines, of which the last has been given a line end if it had none."""
    if not _line_end(lines[-1]):
        lines[-1] += _line_end(lines[0]) or "\n"
    return lines


def _rows(lines: list[str], table: Table, sentences: Sequence[int]) -> Iterator[str]:
    """Yield any header, then each sentence's lines with the comments before it. Document markers are left out."""
    dialect, numbers = table.dialect, table.places.numbers
    assert numbers is not None
    header = lines[:1] if dialect.format == "conllu" and "global.columns" in lines[0] else lines[: dialect.header]
    last_lines = numbers[table.offsets[1:] - 1].tolist()
    first_lines = [*numbers[table.offsets[:-1]].tolist(), len(lines) + 1]
    ends_by_itself = dialect.ids or dialect.counter is not None or dialect.lists

    def is_empty(line: str) -> bool:
        return not line.strip(f' \t\r\n"{dialect.delimiter}')

    def is_filler(line: str) -> bool:
        return is_empty(line) or starts_document(line.lstrip('"')) or line in header

    def stop_of(sentence: int) -> int:
        """Return the index after a sentence's last line, which in CoNLL-U may be an empty node and no token."""
        stop = last_lines[sentence]
        while dialect.format != "csv" and stop + 1 < first_lines[sentence + 1] and not is_filler(lines[stop]):
            stop += 1
        return stop

    gap = next(filter(is_empty, lines[last_lines[0] : first_lines[1] - 1]), _line_end(lines[0]))
    yield from header
    for sentence in sentences:
        start, first = stop_of(sentence - 1) if sentence else len(header), first_lines[sentence] - 1
        yield from (line for line in lines[start:first] if not is_filler(line))
        yield from lines[first : stop_of(sentence)]
        if not ends_by_itself:
            yield gap
