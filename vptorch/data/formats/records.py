"""A sentence a record, with a list per column: JSON Lines, Parquet and `datasets`."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch

from vptorch.data import formats
from vptorch.data.table import WORD_NAME, Page, Table
from vptorch.data.text import Column, Places, is_text
from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

RECORDS_PER_PAGE = 4096


def _page(
    records: list[dict[str, Any]],
    numbers: Sequence[int],
    names: list[str],
    source: str,
    unit: str,
    labels: Mapping[str, Any],
) -> Page:
    """`names` are the list columns, and `labels` has the class names of those that hold indices.

    A column with a fault is kept, blank, since it does no harm unless it is chosen.
    """
    words = next(filter(WORD_NAME.fullmatch, names), names[0] if names else "tokens")
    for number, record in zip(numbers, records, strict=True):
        if not isinstance(record.get(words), list):
            raise InputError(
                f"{source}, {unit} {number}: expected {words} as a list; the fields are {', '.join(record)}"
            )
    lengths = torch.tensor([len(record[words]) for record in records], dtype=torch.int64)
    places = Places({0: source}, torch.tensor(numbers, dtype=torch.int64).repeat_interleave(lengths), unit)
    offsets, columns, faults = offsets_of(lengths), [], {}

    def column_of(name: str) -> Column:
        for number, record in zip(numbers, records, strict=True):
            if not isinstance(row := record.get(name), list) or len(row) != len(record[words]):
                count = len(row) if isinstance(row, list) else "no list of"
                raise InputError(f"{source}, {unit} {number}: {len(record[words])} {words} but {count} {name}")
        try:
            column = Column.of(chain.from_iterable(record[name] for record in records))
        except TypeError:
            raise InputError(f"{source}: {name} must hold a string or a number per token") from None
        classes = labels.get(name)
        for value in column.values:
            if value is None or (classes and value not in range(len(classes))) or not is_text(str(value)):
                place = places.name(offsets, column.first(value))
                raise InputError(f"{place}: {name} holds {value!r}, which is no valid value")
        return column.renamed(classes[value] if classes else str(value) for value in column.values)

    for name in names:
        try:
            columns.append(column_of(name))
        except InputError as error:
            faults[name] = str(error)
            columns.append(Column([""], torch.zeros(int(offsets[-1]), dtype=torch.int64)))
    table = Table(columns, offsets, places, names, True, faults)
    return Page(table, partial(_write, records, table))


def _write(records: list[dict[str, Any]], table: Table, added: Mapping[str, list[str]], _: object) -> str:
    new = {name: table.unlabelled([]).by_sentence(cells) for name, cells in added.items()}
    return "".join(json_line(record | {name: new[name][at] for name in new}) for at, record in enumerate(records))


def json_line(record: Mapping[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False, default=str) + "\n"


def read_json_lines(lines: Iterable[str], source: str) -> Iterator[Page]:
    """The first record's lists are the columns."""
    records: list[dict[str, Any]] = []
    numbers: list[int] = []
    names, size = None, 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            record = error
        if not isinstance(record, dict):
            cause = f" ({record.msg})" if isinstance(record, json.JSONDecodeError) else ""
            raise InputError(f"{source}, line {number}: expected one JSON object a line{cause}")
        names = names or [name for name, value in record.items() if isinstance(value, list)]
        records.append(record)
        numbers.append(number)
        if (size := size + len(line)) >= 16 * formats.PAGE_TOKENS:
            yield _page(records, numbers, names, source, "line", {})
            records, numbers, size = [], [], 0
    yield _page(records, numbers, names or [], source, "line", {})


def read_arrow(batches: Iterable[Any], source: str) -> Iterator[Page]:
    """Arrow tables or batches. The metadata that `datasets` leaves in them names the classes."""
    first = 0
    for batch in batches:
        names = [field.name for field in batch.schema if hasattr(field.type, "value_type")]
        labels = {}
        if b"huggingface" in (batch.schema.metadata or {}):
            features = json.loads(batch.schema.metadata[b"huggingface"]).get("info", {}).get("features", {})
            labels = {name: _class_names(features.get(name)) for name in names}
        yield _page(batch.to_pylist(), range(first, first + len(batch)), names, source, "row", labels)
        first += len(batch)
    if not first:
        yield _page([], [], [], source, "row", {})


def _class_names(feature: Any) -> list[str] | None:
    inner = feature[0] if isinstance(feature, list) else (feature or {}).get("feature", {})
    return inner.get("names")


def read_dataset(dataset: Any, source: str) -> Iterator[Page]:
    """A `datasets.Dataset` or `IterableDataset`. Unlike `.data`, iterating honours `select` and `filter`."""
    if isinstance(dataset, Mapping):
        raise InputError(f"choose one split of the data set: {', '.join(dataset)}")
    batches = dataset.with_format("arrow").iter(RECORDS_PER_PAGE)
    metadata = dataset.features and dataset.features.arrow_schema.metadata
    return read_arrow((batch.replace_schema_metadata(metadata) for batch in batches), source)


def read_parquet(stream: Any, source: str) -> Iterator[Page]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream if stream.seekable() else pyarrow.BufferReader(stream.read()))
        yield from read_arrow(file.iter_batches(RECORDS_PER_PAGE), source)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"cannot read {source} as Parquet: {error}") from None
