"""The data module: where examples come from, and how many make a batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pytorch_lightning import LightningDataModule

from vptorch.data.columns import read_table
from vptorch.data.table import Table
from vptorch.data.text import Layout, Text
from vptorch.data.vectors import Vectors, read_svmlight, vectors_of
from vptorch.errors import InputError, check_choice, check_count
from vptorch.tasks.base import TASKS

SPLITS = ("train", "validation", "test")
SAMPLE = Path(__file__).parents[1] / "data" / "sample"
Files = str | Path | list[str] | None


class PerceptronDataModule(LightningDataModule):
    """Examples from local files or from a Hugging Face data set.

    Args:
        train: The training file, or several: columns or CoNLL-U for tagging, else SVMlight. With it, `dataset` is
            not read.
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
        batch_size: int | None = None,
        batches_per_step: int | None = None,
        shuffle: bool = True,
    ) -> None:
        super().__init__()
        check_choice("task", task, TASKS)
        for setting, count in {"batch_size": batch_size, "batches_per_step": batches_per_step}.items():
            check_count(setting, 1 if count is None else count)
        self.files = dict(zip(SPLITS, (train, validation, test), strict=True))
        self.dataset = None if train else dataset
        if self.dataset == "sample":
            self.dataset, self.files = None, {split: self.files[split] or SAMPLE / f"{split}.txt" for split in SPLITS}
        self.hub_options = {"name": name, "data_dir": data_dir, "revision": revision}
        self.task, self.label, self.inputs, self.encoding = task, label, inputs, encoding
        self.batch_size, self.batches_per_step, self.shuffle = batch_size, batches_per_step, shuffle
        self._examples: dict[str, Text | Vectors | None] = {}
        self._hub: dict[str, Any] | None = None

    @classmethod
    def from_examples(cls, train: Text | Vectors, validation: Text | Vectors | None = None, **options: Any) -> Self:
        module = cls(**options)
        module._examples = {"train": train, "validation": validation}
        return module

    def follow(self, layout: Layout | None) -> None:
        """Read the columns that a model was trained on, where no others have been chosen."""
        if layout is None or self.label is not None or self.inputs is not None:
            return
        if layout.label != [layout.width - 1] or layout.inputs != list(range(layout.width - 1)):
            self.label = layout.label[0] if len(layout.label) == 1 else "+".join(map(str, layout.label))
            self.inputs = list(layout.inputs)

    def examples(self, split: str) -> Text | Vectors | None:
        """A split, read on first use; None if there is none."""
        if split not in self._examples:
            files = self.files[split]
            self._examples[split] = (
                self._read(files if isinstance(files, list) else [files]) if files else self._load(split)
            )
        return self._examples[split]

    def required(self, split: str) -> Text | Vectors:
        if (examples := self.examples(split)) is None:
            raise InputError(f"there is no {split} data: give --data.{split} FILE, or a --data.dataset with that split")
        return examples

    def _read(self, files: Sequence[str | Path]) -> Text | Vectors:
        if self.task != "tagging":
            return read_svmlight(files, self.encoding)
        table = Table.join([read_table(file, self.encoding) for file in files])
        return table.labelled(-1 if self.label is None else self.label, self.inputs)

    def _load(self, split: str) -> Text | Vectors | None:
        if self.dataset is None:
            return None
        from vptorch.data import hub

        if self._hub is None:
            self._hub = hub.load_splits(str(self.dataset), **self.hub_options)
        if split not in self._hub:
            return None
        convert = hub.text_of if self.task == "tagging" else vectors_of
        return convert(self._hub[split], f"{self.dataset} ({split})", self.label, self.inputs)

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer is not None and self.examples("validation") is None:
            self.trainer.limit_val_batches = 0

    # Batches are encoded with the module's vocabulary, so the module makes the loaders.

    def train_dataloader(self) -> Any:
        return self._module().training_loader(self)

    def val_dataloader(self) -> Any:
        return self._module().evaluation_loader(self.required("validation"))

    def test_dataloader(self) -> Any:
        return self._module().evaluation_loader(self.required("test"))

    def _module(self) -> Any:
        if self.trainer is None:
            raise InputError("loaders exist only while a Trainer runs; `examples(split)` gives the data itself")
        return self.trainer.lightning_module


class TaggingDataModule(PerceptronDataModule):
    """`PerceptronDataModule` under the name of its default task."""
