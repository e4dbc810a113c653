"""Hugging Face data sets, from the Hub or from a folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch

from vptorch.data.table import Key
from vptorch.data.text import Column, Layout, Text
from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

#: These hold loading scripts, which `datasets` no longer runs; their Parquet conversions load.
CONLL_SETS = ("eriktks/conll2000", "eriktks/conll2002", "eriktks/conll2003")
SPLIT_NAMES = {"train": ["train"], "validation": ["validation", "valid", "dev"], "test": ["test"]}
TOKEN_COLUMNS = ("tokens", "words")
TAG_COLUMNS = ("ner_tags", "tags", "labels", "chunk_tags", "upos", "pos_tags")


def load_splits(dataset: str, **options: Any) -> dict[str, Any]:
    """The train, validation and test splits that a data set has. `options` go to `datasets.load_dataset`."""
    import datasets

    options = {name: value for name, value in options.items() if value is not None}
    folder = Path(dataset)
    local = folder.exists()
    if not local:
        if dataset.startswith((".", "/", "~")) or dataset.count("/") > 1:
            raise InputError(f"there is no data set folder at {dataset}")
        dataset = f"eriktks/{dataset}" if f"eriktks/{dataset}" in CONLL_SETS else dataset
        if dataset in CONLL_SETS:
            options.setdefault("revision", "refs/convert/parquet")
        if dataset == "eriktks/conll2002" and "data_dir" not in options:
            raise InputError("eriktks/conll2002 holds two languages: choose one with --data.data_dir es or nl")
    elif not folder.is_dir():
        raise InputError(f"{dataset} is a file, not a data set folder; give it as --data.train")
    try:
        saved = (folder / "dataset_dict.json").exists()
        splits = datasets.load_from_disk(dataset) if saved else datasets.load_dataset(dataset, **options)
    except Exception as error:  # the library raises many unrelated types
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:160]
        raise InputError(
            f"cannot load {dataset} from {'that folder' if local else 'the Hugging Face Hub'} ({cause}). To use local "
            "files, give --data.train FILE (and --data.validation, --data.test) or --data.dataset FOLDER"
        ) from None
    return {split: splits[name] for split, names in SPLIT_NAMES.items() for name in names[::-1] if name in splits}


def column_name(key: Key, names: Sequence[str], source: str) -> str:
    if key in names:
        return str(key)
    if isinstance(key, int) and -len(names) <= key < len(names):
        return names[key]
    raise InputError(f"{source} has no column {key!r}; its columns are {', '.join(names)}")


def text_of(dataset: Any, source: str, label: Key | None = None, inputs: Sequence[Key] | None = None) -> Text:
    """Read a `datasets.Dataset` whose rows are sentences. By default the tokens are the only input."""
    table = dataset.with_format("arrow")[:]  # unlike `.data`, this honours `select` and `filter`
    names = [field.name for field in table.schema if hasattr(field.type, "value_type")]
    if len(names) < 2:
        raise InputError(f"{source} needs list columns for tokens and tags; its columns are {table.column_names}")
    chosen = [column_name(key, names, source) for key in inputs or [_first_of(TOKEN_COLUMNS, names) or names[0]]]
    if label is None:
        others = [name for name in names if name not in chosen]
        label = others[0] if len(others) == 1 else _first_of(TAG_COLUMNS, others)
    if label is None:
        raise InputError(f"{source}: name the tag column with --data.label; the columns are {', '.join(names)}")
    if (label := column_name(label, names, source)) in chosen:
        raise InputError(f"{source}: the label column, {label!r}, is also an input")

    lengths = {name: _tensor(pc.list_value_length(table[name]).fill_null(0)) for name in (*chosen, label)}
    for name, counts in lengths.items():
        for row in (counts != lengths[chosen[0]]).nonzero()[:1, 0].tolist():
            raise InputError(f"{source}, row {row}: {lengths[chosen[0]][row]} {chosen[0]} but {counts[row]} {name}")
    text = Text([], offsets_of(lengths[label]), place=lambda row, token: f"{source}, row {row}, token {token}")
    *columns, tags = (_column(table, dataset.features, name, text) for name in (*chosen, label))
    return Text(columns, text.offsets, tags, text.place, Layout(chosen, [label], len(names)))


def _first_of(usual: Sequence[str], names: Sequence[str]) -> str | None:
    return next((name for name in usual if name in names), None)


def _tensor(array: Any) -> torch.Tensor:
    return torch.tensor(array.to_numpy(), dtype=torch.int64)


def _column(table: pa.Table, features: Mapping[str, Any], name: str, text: Text) -> Column:
    encoded = pc.list_flatten(table[name]).combine_chunks().dictionary_encode(null_encoding="encode")
    column = Column(encoded.dictionary.to_pylist(), _tensor(encoded.indices))
    labels = getattr(getattr(features[name], "feature", None), "names", None)
    for value in column.values:
        if value is None or (labels and value not in range(len(labels))):
            raise InputError(f"{text.locate_value(column, value)}: {name} is {value}, which is no value of the column")
    return Column([labels[value] if labels else str(value) for value in column.values], column.codes)
