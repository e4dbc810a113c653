"""The data module: where examples come from, and how many make a batch."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning import LightningDataModule, Trainer

from vptorch.data.files import SAMPLE
from vptorch.data.sniffing.head import Hints
from vptorch.errors import InputError, check_count
from vptorch.learner.routes import share
from vptorch.problems.base import Corpus, Problem
from vptorch.problems.registry import DEFAULT_TASK, problem_for, problems_of
from vptorch.problems.settings import Settings
from vptorch.problems.splits import SPLITS, DataOptions
from vptorch.training.internals import steps_done
from vptorch.training.loaders import EvaluationLoader, Schedule, TrainingLoader
from vptorch.training.predicting import PredictionLoader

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
        task: tagging, entities, classification or ranking. Texts with offsets need no mention of entities. A model with
            a structure reads the files by its own method.
        label: The label column, by index or name. In a file it is the last by default.
        inputs: The input columns. By default, those left of the label in a file, and the tokens in a data set.
        encoding: The files' encoding.
        format: Tagging: "auto", "columns", "conllu", "csv", "json", "jsonl", "parquet" or "crfsuite". Entities: see
            `read_annotations`. Other tasks read SVMlight.
        sentence: Tagging: a CSV file's column of sentence ids, if neither its name nor its cells tell.
        unknown: Tagging: the tag that marks a training token as unlabelled.
        stream: Tagging: keep the training corpus on disk, in the trainer's root folder, and not in memory.
        batch_size: Examples per update, over all devices. By default it follows the size of the corpus.
        batches_per_step: Updates per Lightning step, which `global_step` and `max_steps` count. By default it is 1,
            or 64 at batch size 1.
        shuffle: Whether each epoch takes the examples in a new order.
        header: Tagging: whether the files' first row names the columns, if its cells do not tell.
        tag_names: Tagging: if the tags are integers, their names from 0 up, or "plain" for classes without names.
        annotator: Entities: whose annotations to read, where an export has several annotators'.
        predict: For `Trainer.predict`: a file with or without labels, or several. By default it takes the test split.
        raw: Tagging: a file of running text, or several, for the `teacher` to label. It joins the training data.
        teacher: Tagging: a tagger's model folder, or a Hugging Face token classifier by name or folder.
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
        task: str = DEFAULT_TASK,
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
        annotator: str | int | None = None,
        predict: Files = None,
        raw: Files = None,
        teacher: str | Path | None = None,
    ) -> None:
        super().__init__()
        for setting, count in {"batch_size": batch_size, "batches_per_step": batches_per_step}.items():
            if count is not None:
                check_count(setting, count)
        sources: dict[str, Any] = dict(zip(SPLITS, (train, validation, test), strict=True))
        if train is not None:
            dataset = None
        elif dataset == "sample":
            dataset, sources = None, {split: sources[split] or SAMPLE / f"{split}.txt" for split in SPLITS}
        sources["predict"] = predict
        hub_options = {"name": name, "data_dir": data_dir, "revision": revision, "streaming": stream or None}
        hints = Hints(format, sentence, header)
        self.options = DataOptions(
            sources,
            dataset,
            hub_options,
            label,
            inputs,
            encoding,
            hints,
            unknown,
            tag_names,
            stream,
            annotator,
            raw=raw,
            teacher=teacher,
        )
        self.task, self.batch_size, self.batches_per_step, self.shuffle = task, batch_size, batches_per_step, shuffle
        self.splits = problem_for("perceptron", task, {}).splits_class()(self.options)
        self._problem: Problem | None = None
        self._training: tuple[Corpus, Schedule] | None = None
        self._validation_limit: float | None = None  # the trainer's own, while a fit without validation data runs

    @classmethod
    def from_examples(
        cls, train: Any = None, validation: Any = None, test: Any = None, predict: Any = None, **options: Any
    ) -> Self:
        """Return a data module for examples in Python. Each split is `(X, y)`, as an estimator's `fit` takes them.

        A tagger's split may be `(X, y, vectors)`, and a ranker's is `(X, y, qid)`. `predict` is `X` alone,
        or a tuple like the others, whose `y` is not read and may be None.
        """
        module = cls(train, validation, test, predict=predict, **options)
        module.options = module.splits.options = replace(module.options, in_python=True)
        return module

    @cached_property
    def shown_task(self) -> str:
        """The task that the first split's contents show, or else `task`."""
        source = next((source for source in map(self.options.source, SPLITS) if source is not None), None)
        for task, kind in problems_of("perceptron").items():
            if source is not None and kind.splits_class().recognises(source, self.options):
                return task
        return self.task

    def examples(self, split: str) -> Any:
        """Return a split, which is read on first use; or None if there is none."""
        if self.trainer is not None:
            self.splits.folder = Path(self.trainer.default_root_dir)
        return self.splits.examples(split)

    def required(self, split: str) -> Any:
        if (examples := self.examples(split)) is None:
            raise InputError(f"there is no {split} data: give --data.{split} FILE, or a --data.dataset with that split")
        return examples

    def training_examples(self, device: torch.device) -> Any:
        """Return the training split, with any taught text. A teacher works on the `device`."""
        examples = self.required("train")
        return examples if self.options.teacher is None else self.splits.with_taught(examples, device)

    # A module tells its data module how to read and encode, as one would hand it a tokenizer. Nothing calls back.

    def read_for(self, kind: type[Problem], settings: Settings, trained: Problem | None) -> None:
        """Read the splits for this kind of problem. If one has been `trained`, it reads and encodes them."""
        if type(self.splits) is not kind.splits_class():
            self.splits = kind.splits_class()(self.options)
        self.splits.follow(settings, trained)
        self._problem = trained

    def train_on(self, problem: Problem, corpus: Corpus, batch_size: int, batches_per_step: int, seed: int) -> None:
        """Take the training split as `problem` encoded it, in the same pass that found its features."""
        self._problem = problem
        self._training = corpus, Schedule(batch_size, batches_per_step, seed if self.shuffle else None)

    def setup(self, stage: str) -> None:
        if self.trainer is not None and stage == "fit" and self.options.source("validation") is None:
            # Any other way to skip validation makes Lightning warn.
            self._validation_limit, self.trainer.limit_val_batches = self.trainer.limit_val_batches, 0

    def teardown(self, stage: str) -> None:
        if self.trainer is not None and self._validation_limit is not None:
            self.trainer.limit_val_batches, self._validation_limit = self._validation_limit, None

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def train_dataloader(self) -> TrainingLoader:
        trainer = self._running_trainer()
        if self._training is None:
            raise InputError(
                "the steps are not planned yet: a module's own configure_optimizers must call the inherited one before "
                "it asks for their number"
            )
        return TrainingLoader(*self._training, trainer.strategy.root_device, partial(steps_done, trainer))

    def val_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("validation")

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> PredictionLoader:
        trainer, problem = self._running_trainer(), self._trained_problem()
        if self.options.sources["predict"] is None and self.examples("test") is None:
            raise InputError("there is nothing to predict: give the data module predict, or a test split")
        if trainer.world_size > 1 and "-" in self.splits.sources_to_predict():
            raise InputError("every rank reads the data to predict, so it cannot be standard input: name a file")
        return PredictionLoader(self.splits, problem, trainer.global_rank, trainer.world_size)

    def _trained_problem(self) -> Problem:
        if self._problem is None:
            raise InputError("this module has not been trained: fit it, or give a checkpoint")
        return self._problem

    def _evaluation_loader(self, split: str) -> EvaluationLoader:
        trainer, problem = self._running_trainer(), self._trained_problem()
        device = trainer.strategy.root_device
        problem.to(device)
        corpus, metric = problem.evaluation(self.required(split))
        own = corpus[share(len(corpus), trainer.global_rank, trainer.world_size)]
        batches = [chunk.to(device) for chunk in problem.chunks(own)]
        steps = int(trainer.strategy.all_gather(torch.tensor(len(batches), device=device)).max())
        return EvaluationLoader(batches, steps, metric.to(device))

    def _running_trainer(self) -> Trainer:
        if self.trainer is None:
            raise InputError("loaders exist only while a Trainer runs; `examples(split)` gives the data itself")
        return self.trainer


class TaggingDataModule(PerceptronDataModule):
    """`PerceptronDataModule` under the name of its default task."""
