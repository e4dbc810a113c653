"""The data of a run: its labelled splits, and what is to be predicted. Each problem says how they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from vptorch.data import hub
from vptorch.data.sniffing.head import Hints
from vptorch.errors import InputError, check_split

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class DataOptions:
    """`PerceptronDataModule` documents the fields. `sources` has each split's files, or its examples in Python."""

    sources: dict[str, Any]
    dataset: Any
    hub_options: dict[str, Any]
    label: int | str | None
    inputs: list[int | str] | None
    encoding: str
    hints: Hints
    unknown: str | None
    tag_names: str | list[str] | None
    stream: bool
    annotator: str | int | None = None
    in_python: bool = False
    raw: Any = None
    teacher: Any = None

    def __post_init__(self) -> None:
        if (self.raw is None) != (self.teacher is None):
            raise InputError("a teacher labels raw text: give both raw and teacher, or neither")
        if not isinstance(self.teacher, str | PathLike | None):
            raise InputError(f"a teacher is given by its folder or its Hub name, got {self.teacher!r:.60}")
        if self.teacher is not None and self.stream:
            raise InputError("taught text is held in memory, so it cannot be streamed")

    @cached_property
    def _hub(self) -> dict[str, Any]:
        return hub.load_splits(self.dataset, **self.hub_options)

    def source(self, split: str) -> Any:
        """Return a split's files, data set or examples in Python, or None if there is no such split."""
        if self.sources.get(split) is not None or self.dataset is None:
            return self.sources.get(split)
        return self._hub.get(split)


class Portion(NamedTuple):
    """Examples that are predicted in one step: those numbered `own` among `examples`. The others may be their context.

    `written` turns their outputs into a piece of a file, which has that `encoding`.
    """

    examples: Any
    own: range
    written: Callable[[Any], str]
    encoding: str = "utf-8"


class Splits(ABC):
    """Reads each split on first use, for a model with `settings`."""

    streams: ClassVar[bool] = False
    extra: ClassVar[str | None] = None  # what examples in Python may have beside X and y
    portion_size: ClassVar[int] = 1000  # of examples in memory, so many are predicted in one step
    writes_records: ClassVar[bool] = False  # whether the predictions for several files can be written as one

    def __init__(self, options: DataOptions) -> None:
        if options.stream and not self.streams:
            raise InputError("only tagging corpora can be streamed")
        self.options = options
        self.settings: Any = None
        self.folder = Path()  # for a streamed corpus
        self._examples: dict[str, Any] = {}

    @classmethod
    def recognises(cls, source: Any, options: DataOptions) -> bool:
        """Return whether a source plainly holds this kind of examples, so that the user need not name the task."""
        return False

    def follow(self, settings: Any, trained: Any) -> None:
        """From now on read for a model with these settings, and as its `trained` problem expects, if it has one."""
        self.settings = settings

    def examples(self, split: str) -> Any:
        """Return a split's examples, or None if there is no such split."""
        if split not in self._examples:
            self._examples[split] = self._examples_in(self.options.source(split), split)
        return self._examples[split]

    def with_taught(self, examples: Any, device: Any) -> Any:
        """Return the training `examples`, and the raw ones as the teacher has labelled them on a `device`."""
        raise InputError("only a tagger of tokens can have a teacher")

    def _examples_in(self, source: Any, split: str) -> Any:
        if source is None:
            return None
        if self.options.in_python:
            if not isinstance(source, tuple | list):
                return source  # an estimator has checked and converted them
            check_split(f"the {split} data", source, self.extra)
            return self.of_python(split, *source)
        if self.options.sources.get(split) is not None:
            return self.read(split, source, None)
        dataset = self.options.dataset
        return self.read(split, source, f"{dataset if isinstance(dataset, str) else 'data set'} ({split})")

    @abstractmethod
    def read(self, split: str, source: Any, name: str | None) -> Any:
        """Return the examples in a file, a list of files or a data set. Messages call a data set by `name`."""

    @abstractmethod
    def of_python(self, split: str, X: Any, y: Any, extra: Any = None) -> Any:
        """Return the examples that the arguments of an estimator's `fit` make."""

    # The rest serves prediction, by a trained `problem`.

    def sources_to_predict(self) -> list[Any]:
        """Return the files or data sets that are to be predicted. Examples in Python and the test split have none."""
        source = self.options.sources.get("predict")
        if source is None or self.options.in_python:
            return []
        return list(source) if isinstance(source, list | tuple) else [source]

    def portions(self, problem: Any) -> Iterator[Portion]:
        """Yield the data to predict, or else the test split, in order. Files are read as they are needed."""
        source = self.options.sources.get("predict")
        if source is None:
            yield from self.portions_of(problem, self.examples("test"))
        elif self.options.in_python:
            yield from self.portions_of(problem, self.unlabelled(problem, *self._inputs_in(source)))
        for one in self.sources_to_predict():
            yield from self.read_portions(problem, one)

    def _inputs_in(self, source: Any) -> tuple[Any, Any]:
        """Return `X` and any extra of examples in Python. A tuple is a split, whose `y` is not read."""
        if not isinstance(source, tuple):
            return source, None
        if len(source) != 1:
            check_split("a tuple of data to predict", source, self.extra)
        return source[0], source[2] if len(source) == 3 else None

    def portions_of(self, problem: Any, examples: Any) -> Iterator[Portion]:
        """Yield the portions of examples in memory."""
        for first in range(0, len(examples), self.portion_size):
            own = range(first, min(first + self.portion_size, len(examples)))
            yield Portion(examples, own, partial(self.written, examples, own))

    @abstractmethod
    def unlabelled(self, problem: Any, X: Any, extra: Any) -> Any:
        """Return the examples that the arguments of an estimator's `predict` make."""

    @abstractmethod
    def read_portions(self, problem: Any, source: Any) -> Iterator[Portion]:
        """Yield the portions of a file or data set, labelled or not. They are written as `vptorch predict` does."""

    @abstractmethod
    def excerpt(self, problem: Any, examples: Any, wanted: range) -> tuple[Any, Any]:
        """Return the examples that it takes to predict the `wanted` ones, and the index of those among them."""

    @abstractmethod
    def written(self, examples: Any, own: range, outputs: Any) -> str:
        """Return the `outputs` for some examples in memory as a piece of a file."""
