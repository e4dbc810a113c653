"""Hugging Face data sets, from the Hub or from a folder."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vptorch.errors import InputError

#: These hold loading scripts, which `datasets` no longer runs; their Parquet conversions load.
CONLL_SETS = ("eriktks/conll2000", "eriktks/conll2002", "eriktks/conll2003")
SPLIT_NAMES = {"train": ["train"], "validation": ["validation", "valid", "dev"], "test": ["test"]}


def load_splits(dataset: Any, **options: Any) -> dict[str, Any]:
    """Return the train, validation and test splits that a data set has. `options` go to `datasets.load_dataset`."""
    splits = dataset if isinstance(dataset, Mapping) else _load(str(dataset), options)
    return {split: splits[name] for split, names in SPLIT_NAMES.items() for name in names[::-1] if name in splits}


def _load(dataset: str, options: dict[str, Any]) -> Any:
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
    bars = not datasets.are_progress_bars_disabled()
    try:
        if not sys.stderr.isatty():
            datasets.disable_progress_bars()
        saved = (folder / "dataset_dict.json").exists()
        return datasets.load_from_disk(dataset) if saved else datasets.load_dataset(dataset, **options)
    except Exception as error:  # the library raises many unrelated types
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:160]
        raise InputError(
            f"cannot load {dataset} from {'that folder' if local else 'the Hugging Face Hub'} ({cause}). To use local "
            "files, give --data.train FILE (and --data.validation, --data.test) or --data.dataset FOLDER"
        ) from None
    finally:
        if bars:
            datasets.enable_progress_bars()
