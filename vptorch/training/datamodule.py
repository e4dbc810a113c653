"""The data module: where examples come from, and how many make a batch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pytorch_lightning import LightningDataModule

from vptorch.data import hub
from vptorch.data.formats.svmlight import read_svmlight
from vptorch.data.reading import Reader
from vptorch.data.spool import Spool
from vptorch.data.table import Table
from vptorch.data.text import Layout, Text
from vptorch.data.vectors import vectors_of
from vptorch.errors import InputError, check_choice, check_count
from vptorch.tasks.base import TASKS

SPLITS = ("train", "validation", "test")
SAMPLE = Path(__file__).parents[1] / "data" / "sample"
PIECE_TOKENS = 500_000  # of a streamed corpus, held in memory and shuffled together
Files = str | Path | list[str] | None


class PerceptronDataModule(LightningDataModule):
    """Examples from local files or from a Hugging Face data set.

    Args:
        train: The training file, or several; in Python also a `datasets.Dataset`. With it, `dataset` is not read.
        validation: The validation file, or several.
        test: The test file, or several.
        dataset: A Hub id such as eriktks/conll2003, a data set folder, or "sample" for the corpus that ships here.
        name: The data set's configuration name.
        data_dir: The folder inside the data set, such as es or nl for CoNLL-2002.
        revision: The data set's revision.
        task: tagging, classification or ranking.
        label: The label column, by index or name. In a file it is the last by default.
        inputs: The input columns. By default, those left of the label in a file, and the tokens in a data set.
        encoding: The files' encoding.
        format: Tagging: "auto", "columns", "conllu", "csv", "jsonl", "parquet" or "crfsuite". Others read SVMlight.
        sentence: Tagging: a CSV file's column of sentence ids, if its name does not tell.
        unknown: Tagging: the tag that marks a training token as unlabelled.
        stream: Tagging: keep the training corpus on disk, in the trainer's root folder, and not in memory.
        batch_size: Examples per update, over all devices. By default it follows the size of the corpus.
        batches_per_step: Updates per Lightning step, which `global_step` and `max_steps` count. By default it is 1,
            or 64 at batch size 1.
        shuffle: Whether each epoch takes the examples in a new order.
    """

    def __init__(
        self,
        train: Files = None,
        validation: Files = None,
        test: Files = None,
        dataset: str | None = None,
        name: str | None = None,
        data_dir: str | None = None,
        revision: str | None = None,
        task: str = "tagging",
        label: int | str | None = None,
        inputs: list[int | str] | None = None,
        encoding: str = "utf-8",
        format: str = "auto",
        sentence: int | str | None = None,
        unknown: str | None = None,
        stream: bool = False,
        batch_size: int | None = None,
        batches_per_step: int | None = None,
        shuffle: bool = True,
    ) -> None:
        super().__init__()
        check_choice("task", task, TASKS)
        for setting, count in {"batch_size": batch_size, "batches_per_step": batches_per_step}.items():
            check_count(setting, 1 if count is None else count)
        self.files = dict(zip(SPLITS, (train, validation, test), strict=True))
        self.dataset = dataset if train is None else None
        if self.dataset == "sample":
            self.dataset, self.files = None, {split: self.files[split] or SAMPLE / f"{split}.txt" for split in SPLITS}
        self.hub_options = {"name": name, "data_dir": data_dir, "revision": revision, "streaming": stream or None}
        if stream and task != "tagging":
            raise InputError("only tagging corpora can be streamed")
        self.task, self.label, self.inputs, self.unknown, self.stream = task, label, inputs, unknown, stream
        self.reader = Reader(encoding, format, sentence)
        self.batch_size, self.batches_per_step, self.shuffle = batch_size, batches_per_step, shuffle
        self._examples: dict[str, Any] = {}
        self._hub: dict[str, Any] | None = None

    @classmethod
    def from_examples(cls, train: Any, validation: Any = None, **options: Any) -> Self:
        module = cls(**options)
        module._examples = {"train": train, "validation": validation}
        return module

    def follow(self, layout: Layout | None) -> None:
        """Read the columns that a model was trained on, where no others have been chosen."""
        if layout is None or self.label is not None or self.inputs is not None:
            return
        if layout.inputs and (layout.label != [layout.width - 1] or layout.inputs != list(range(layout.width - 1))):
            self.label = layout.label[0] if len(layout.label) == 1 else "+".join(map(str, layout.label))
            self.inputs = list(layout.inputs)

    def examples(self, split: str) -> Any:
        """A split, read on first use; None if there is none."""
        if split not in self._examples:
            source, name = self.files[split], None
            if source is None and self.dataset is not None:
                self._hub = self._hub or hub.load_splits(self.dataset, **self.hub_options)
                source = self._hub.get(split)
                name = f"{self.dataset if isinstance(self.dataset, str) else 'data set'} ({split})"
            self._examples[split] = None if source is None else self._read(source, name, split == "train")
        return self._examples[split]

    def required(self, split: str) -> Any:
        if (examples := self.examples(split)) is None:
            raise InputError(f"there is no {split} data: give --data.{split} FILE, or a --data.dataset with that split")
        return examples

    def _read(self, source: Any, name: str | None, training: bool) -> Any:
        if self.task != "tagging":
            if hasattr(source, "with_format"):
                return vectors_of(source, name or "the data set", self.label, self.inputs)
            return read_svmlight(source, self.reader.encoding)
        if not (training and self.stream):
            return self._labelled(self.reader.table(source, name))
        folder = Path(self.trainer.default_root_dir if self.trainer else ".")
        folder.mkdir(parents=True, exist_ok=True)
        return Spool(map(self._labelled, self._pieces(source, name)), str(folder))

    def _labelled(self, table: Table) -> Text:
        return table.labelled(self.label, self.inputs, self.unknown)

    def _pieces(self, source: Any, name: str | None) -> Iterator[Table]:
        tables: list[Table] = []
        for part in source if isinstance(source, list | tuple) else [source]:
            for page in self.reader.pages(part, name):
                if page.table.offsets[-1] and sum(int(table.offsets[-1]) for table in tables) >= PIECE_TOKENS:
                    yield Table.join(tables)
                    tables = []
                tables.append(page.table)
        yield Table.join(tables)

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer is not None and self.examples("validation") is None:
            self.trainer.limit_val_batches = 0

    # Batches are encoded with the module's vocabulary, so the module makes the loaders.

    def train_dataloader(self) -> Any:
        return self._module().training_loader(self)

    def val_dataloader(self) -> Any:
        return self._module().evaluation_loader(self.required("validation"), "val")

    def test_dataloader(self) -> Any:
        return self._module().evaluation_loader(self.required("test"), "test")

    def _module(self) -> Any:
        if self.trainer is None:
            raise InputError("loaders exist only while a Trainer runs; `examples(split)` gives the data itself")
        return self.trainer.lightning_module


class TaggingDataModule(PerceptronDataModule):
    """`PerceptronDataModule` under the name of its default task."""
