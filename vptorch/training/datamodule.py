"""The data module: where examples come from, and how many make a batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pytorch_lightning import LightningDataModule

from vptorch.data import hub
from vptorch.data.choosing import Choice
from vptorch.data.formats.svmlight import read_svmlight
from vptorch.data.matching import Expected
from vptorch.data.reading import Reader
from vptorch.data.sniffing.head import Hints
from vptorch.data.spool import Spool, pieces_of
from vptorch.data.table import Table
from vptorch.data.text import UNKNOWN, Column, Text
from vptorch.data.vectors import vectors_of
from vptorch.errors import InputError, check_choice, check_count
from vptorch.tasks.base import TASKS

SPLITS = ("train", "validation", "test")
SAMPLE = Path(__file__).parents[1] / "data" / "sample"
PIECE_TOKENS = 500_000  # of a streamed corpus, held in memory and shuffled together
Files = str | Path | list[str] | None


class PerceptronDataModule(LightningDataModule):
    """Examples from local files or from a Hugging Face data set.

    The training data decides how the other splits are read. If there is a model already, its own training data does.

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
        format: Tagging: "auto", "columns", "conllu", "csv", "json", "jsonl", "parquet" or "crfsuite". Other tasks read
            SVMlight.
        sentence: Tagging: a CSV file's column of sentence ids, if neither its name nor its cells tell.
        unknown: Tagging: the tag that marks a training token as unlabelled.
        stream: Tagging: keep the training corpus on disk, in the trainer's root folder, and not in memory.
        batch_size: Examples per update, over all devices. By default it follows the size of the corpus.
        batches_per_step: Updates per Lightning step, which `global_step` and `max_steps` count. By default it is 1,
            or 64 at batch size 1.
        shuffle: Whether each epoch takes the examples in a new order.
        header: Tagging: whether the files' first row names the columns, if its cells do not tell.
        tag_names: Tagging: if the tags are integers, their names from 0 up, or "plain" for classes without names.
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
        header: bool | None = None,
        tag_names: str | list[str] | None = None,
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
        self.encoding, self.hints, self.tag_names = encoding, Hints(format, sentence, header), tag_names
        self.batch_size, self.batches_per_step, self.shuffle = batch_size, batches_per_step, shuffle
        self._examples: dict[str, Any] = {}
        self._given: dict[str, Any] = {}  # splits that were not read from a source
        self._followed: Expected | None = None  # of the model that this data is for
        self._plain = False  # whether that model's scheme says that tags are plain classes
        self._validation_limit: float | None = None  # the trainer's own, while a fit without validation data runs
        self._hub: dict[str, Any] | None = None

    @classmethod
    def from_examples(cls, train: Any, validation: Any = None, **options: Any) -> Self:
        module = cls(**options)
        module._given = {"train": train, "validation": validation}
        return module

    def follow(self, module: Any) -> None:
        """Read the columns that the model in a Lightning module was trained on, where no others have been named."""
        schema = getattr(module.starting_task(), "schema", None)
        self._plain = getattr(module.settings, "scheme", None) == "plain"
        expected = schema.expected if schema else None
        before, own = self._followed, self._trained_on(self._examples.get("train"))
        if expected is not None and own is not None and expected.layout == own.layout:
            return  # the model was trained on this data
        if (expected and expected.layout) != (before and before.layout):
            self._examples = {}
        self._followed = expected

    def examples(self, split: str) -> Any:
        """A split, read on first use; None if there is none."""
        if split in self._given:
            return self._given[split]
        if split not in self._examples:
            source, name = self._source(split), None
            if self.files[split] is None:
                name = f"{self.dataset if isinstance(self.dataset, str) else 'data set'} ({split})"
            self._examples[split] = None if source is None else self._read(source, name, split)
        return self._examples[split]

    def _source(self, split: str) -> Any:
        if self.files[split] is not None or self.dataset is None:
            return self.files[split]
        self._hub = self._hub or hub.load_splits(self.dataset, **self.hub_options)
        return self._hub.get(split)

    def required(self, split: str) -> Any:
        if (examples := self.examples(split)) is None:
            raise InputError(f"there is no {split} data: give --data.{split} FILE, or a --data.dataset with that split")
        return examples

    def _read(self, source: Any, name: str | None, split: str) -> Any:
        if self.task != "tagging":
            if hasattr(source, "with_format"):
                return vectors_of(source, name or "the data set", self.label, self.inputs)
            return read_svmlight(source, self.encoding)
        tag_names = "plain" if self._plain and self.tag_names is None else self.tag_names
        choice, expected, own = Choice(self.label, self.inputs, self.unknown, tag_names), self._followed, None
        if split != "train" and (expected is None or "train" in self._examples):
            own = self._trained_on(self.examples("train"))
            expected = own or expected
        hints = replace(self.hints, columns=choice.column_names, layout=expected.layout if expected else None)
        reader = Reader(self.encoding, hints)

        def labelled(table: Table) -> Text:
            if expected is None:
                return choice.labelled(table)
            return expected.labelled(table, choice.carried_over(table, expected.layout) if own else choice)

        if split != "train" or not self.stream:
            return labelled(reader.table(source, name))
        folder = Path(self.trainer.default_root_dir if self.trainer else ".")
        folder.mkdir(parents=True, exist_ok=True)
        return Spool(_alike(_pieces(reader, source, name), labelled, choice), str(folder))

    def _trained_on(self, corpus: Any) -> Expected | None:
        """What a training corpus shows of later files."""
        first = next(iter(pieces_of(corpus)), None)
        if not isinstance(first, Text) or first.layout is None or first.tags is None:
            return None
        tags = [tag for tag in first.tags.values if tag != UNKNOWN]
        if self._followed is not None:
            tags = list(dict.fromkeys([*tags, *self._followed.tags]))
        return Expected(
            first.layout, tags, list(set(tags).intersection(first.columns[-1].values if first.columns else ()))
        )

    def setup(self, stage: str) -> None:
        if (trainer := self.trainer) is None:
            return
        if hasattr(trainer.lightning_module, "starting_task"):
            self.follow(trainer.lightning_module)
        if stage == "fit" and self._given.get("validation") is None and self._source("validation") is None:
            # Any other way to skip validation makes Lightning warn.
            self._validation_limit, trainer.limit_val_batches = trainer.limit_val_batches, 0

    def teardown(self, stage: str) -> None:
        if self.trainer is not None and self._validation_limit is not None:
            self.trainer.limit_val_batches, self._validation_limit = self._validation_limit, None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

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


def _pieces(reader: Reader, source: Any, name: str | None) -> Iterator[Table]:
    tables: list[Table] = []
    for part in source if isinstance(source, list | tuple) else [source]:
        for page in reader.pages(part, name):
            if page.table.tokens and sum(table.tokens for table in tables) >= PIECE_TOKENS:
                yield Table.join(tables)
                tables = []
            tables.append(page.table)
    yield Table.join(tables)


def _alike(tables: Iterator[Table], labelled: Callable[[Table], Text], choice: Choice) -> Iterator[Text]:
    """The pieces of a corpus. The first decides the columns of all."""
    first = next(tables)
    yield (text := labelled(first))
    assert text.layout is not None
    layout, model = text.layout, replace(first, columns=[Column.of([])] * len(first.columns), attributes=None)
    del first, text
    inputs, labels = (list(map(model.index, keys)) for keys in (layout.inputs, layout.label))
    choice = replace(choice, tag_names=layout.tag_names or ("plain" if layout.integers else choice.tag_names))
    for table in tables:
        yield choice.text(table.ordered_as(model), inputs, labels)
