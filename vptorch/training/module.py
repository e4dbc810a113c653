"""The Lightning module that trains every kind of perceptron."""

import os
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from vptorch.data.files import Source
from vptorch.errors import InputError, check_choice
from vptorch.learner.learner import Learner
from vptorch.tasks.base import Task, task_named
from vptorch.tasks.folder import describe, rebuild, save_model
from vptorch.tasks.model import Model
from vptorch.tasks.settings import MODES, Settings
from vptorch.training.datamodule import PerceptronDataModule
from vptorch.training.steps import Numbers, Steps

EXAMPLES_PER_STEP = 64  # at batch size 1, where a Lightning step would cost more than an update


class _Stepper(torch.optim.Optimizer):
    """Runs the closure that learns. Only an optimizer's step advances Lightning's `global_step`."""

    def __init__(self) -> None:
        super().__init__([torch.zeros(())], {"lr": 1.0})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return closure and closure()


class PerceptronModule(LightningModule):
    """A perceptron tagger, classifier or ranker; the data module's task decides which.

    Args:
        features: Tagging: "auto", "sha-pereira", "ratnaparkhi", or a list of templates and these names.
        order: Tagging: how many previous tags a tag depends on, 1 or 2.
        rule: "adaptive", which suits large batches, or "classic", the published rule.
        vote: Keep the history that the "voted" and "sampled" modes need.
        mode: How validation and testing predict: "averaged", "voted", "sampled" or "last".
        max_voters: Approximate the vote with at most this many hypotheses.
        seed: Decides the order of examples and the dropout. By default it is `seed_everything`'s, or 0.
        margin: How far gold must lead to count as right. By default it is tuned, or 0 under the classic rule.
        dropout: The share of features left out at random. By default it is tuned, or 0 under the classic rule.
        damping: The adaptive rule's d0 in d / sqrt(d0 + sum of d squared).
        min_count: Tagging: ignore features seen fewer times than this.
        scheme: Tagging: the data's tag scheme: "auto", "plain", "IO", "IOB1", "IOB2", "BIOES", "BILOU" or "BMES".
        inner_scheme: Tagging: the scheme that the model itself learns: "auto", "IOB2" or "BIOES".
        parts: Tagging: let tags share weights through their parts, such as a span's type or a word's case.
        kernel: Classification: "linear", "poly" or "rbf". Kernels use the classic rule, one example at a time.
        degree: Classification: the degree in (coef0 + gamma x.z)^degree.
        gamma: Classification: the kernel's scale. By default it is 1 for "poly", and follows the data for "rbf".
        coef0: Classification: the constant in the polynomial kernel.
        fit_intercept: Classification: give a linear model a bias.
        update: Ranking: "graded" corrects the whole order, "classic" the first place alone.
    """

    def __init__(
        self,
        features: str | list[str] = "auto",
        order: int = 1,
        rule: str = "adaptive",
        vote: bool = False,
        mode: str = "averaged",
        max_voters: int | None = None,
        seed: int | None = None,
        margin: float | None = None,
        dropout: float | None = None,
        damping: float | None = None,
        min_count: int = 1,
        scheme: str = "auto",
        inner_scheme: str = "auto",
        parts: bool = True,
        kernel: str = "linear",
        degree: int = 3,
        gamma: float | None = None,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        update: str = "graded",
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = False
        given: dict[str, Any] = {field.name: self.hparams[field.name] for field in fields(Settings)}
        given["seed"] = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.settings = Settings(**given)
        check_choice("mode", mode, MODES)
        self.mode, self.max_voters = mode, max_voters
        # The weights are no parameters or buffers, so no cast can reach them; checkpoints get them as extra state.
        self.task: Task | None = None
        self.learner: Learner | None = None
        self._model: Model | None = None
        self.items_seen = 0

    @classmethod
    def from_model(cls, model: Model, **options: Any) -> Self:
        """A module that validates and tests a saved model."""
        module = cls(**asdict(model.task.settings), **options)
        module.task, module._model = model.task, model
        return module

    def model(self) -> Model:
        """The model as trained so far."""
        if self._model is None:
            if self.task is None or self.learner is None:
                raise InputError("this module has not been trained: fit it, or give a checkpoint")
            self._model = Model.of(self.task, self.learner)
        return self._model

    def save(self, folder: Source) -> None:
        """Write a model folder, for `Tagger.load`, `Classifier.load`, `Ranker.load` or `vptorch predict`."""
        save_model(self.model(), folder)

    def setup(self, stage: str) -> None:
        if self.trainer.precision != "32-true":
            raise InputError(
                f"precision {self.trainer.precision!r} is not supported: the perceptron sums many small updates, which "
                "lower precision would round away, and it keeps its averages in float64 itself. Use precision 32"
            )
        if self.trainer.strategy.root_device.type not in ("cpu", "cuda"):
            raise InputError("the perceptron runs on the CPU or on CUDA: set the trainer's accelerator to one of them")
        if self.trainer.world_size > 1:
            raise InputError("training runs on one device: set the trainer's devices to 1")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _Stepper()

    def on_fit_start(self) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, PerceptronDataModule):
            raise InputError("fit needs a TaggingDataModule or a PerceptronDataModule as its datamodule")
        if self.mode in ("voted", "sampled") and not self.settings.vote:
            raise InputError(f"mode {self.mode!r} needs the training history: set vote to true")
        task, corpus = task_named(data.task).fit(data.required("train"), self.settings)
        if self.task is not None and self.learner is not None and not _same(self.task, task):
            raise InputError("the checkpoint or module was trained on other data: its features or labels differ")
        self._adopt(task, None if self.learner is None else self.learner.state_dict())
        self.corpus = corpus.to(self.device)

    def _adopt(self, task: Task, state: dict[str, Any] | None) -> None:
        task.structure.to(self.device)
        self.task, self._model = task, None
        with torch.inference_mode(False):  # a checkpoint may be loaded for validation and trained on afterwards
            self.learner = Learner(task.structure, task.rule(), task.settings.vote, task.settings.seed, self.device)
            if state:
                self.learner.load_state_dict(state)

    def training_loader(self, data: PerceptronDataModule) -> Steps:
        assert self.task is not None
        size = self.task.default_batch_size(self.corpus) if self.task.online else data.batch_size
        size, per_step = size or self.task.default_batch_size(self.corpus), data.batches_per_step or 1
        self._one_by_one = self.task.online or size == 1
        if size == 1:
            size, per_step = data.batches_per_step or EXAMPLES_PER_STEP, 1
        self._steps = Steps(self.corpus, size, per_step, self.settings.seed if data.shuffle else None)
        return self._steps

    def on_train_start(self) -> None:
        self._wrong: Tensor | int = 0
        self._items = 0

    def training_step(self, batch: int, batch_idx: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.step(self._learn)

    def _learn(self) -> None:
        assert self.learner is not None
        self._model = None
        learn = self.learner.learn_each if self._one_by_one else self.learner.learn
        with torch.autocast(self.device.type, enabled=False):
            for batch in self._steps.batches(self.global_step):
                self._wrong = self._wrong + learn(batch)
                self._items += len(batch.inputs)
                self.items_seen += len(batch.inputs)

    def on_train_epoch_end(self) -> None:
        if self._items:
            self.log("train_error", self._wrong / self._items, prog_bar=True)
        self.on_train_start()

    def evaluation_loader(self, examples: Any) -> Numbers:
        """Like the training loader, it yields numbers: the batches are on the device already."""
        model = self.model().to(self.device)
        corpus, self._metric = model.task.evaluation(examples)
        self._evaluation = list(model.chunks(corpus))
        return Numbers(len(self._evaluation))

    def on_validation_epoch_start(self) -> None:
        self._decode = self.model().decoder(self.mode, self.max_voters)
        self._metric.to(self.device).reset()

    def validation_step(self, number: int, batch_idx: int) -> None:
        batch = self._evaluation[number]
        self.model().task.measure(self._metric, self._decode(batch), batch)

    def on_validation_epoch_end(self) -> None:
        prefix = "test" if self.trainer.testing else "val"
        for place, (name, value) in enumerate(self._metric.figures().items()):
            self.log(f"{prefix}_{name}", value.float(), prog_bar=not place)

    on_test_epoch_start, test_step, on_test_epoch_end = (
        on_validation_epoch_start,
        validation_step,
        on_validation_epoch_end,
    )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lightning counts an epoch that `max_steps` cut short as done, and a resumed run would lose one."""
        loop = checkpoint.get("loops", {}).get("fit_loop")
        if loop and 0 < loop["epoch_loop.batch_progress"]["current"]["processed"] < self.trainer.num_training_batches:
            for epochs in loop["epoch_progress"].values():
                epochs["processed"] = epochs["completed"] = epochs["started"] - 1

    def get_extra_state(self) -> dict[str, Any]:
        if self.task is None or self.learner is None:
            return {}
        manifest, tensors = describe(self.task)
        return {"manifest": manifest, "tensors": tensors, "learner": self.learner.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state:
            task = rebuild(state["manifest"], move_data_to_device(state["tensors"], "cpu"))
            chosen = {name: value for name, value in self.hparams.items() if value != getattr(Settings, name, value)}
            check_settings({name: value for name, value in chosen.items() if value is not None}, asdict(task.settings))
            self.settings = task.settings
            self.hparams.update(asdict(task.settings))
            self._adopt(task, state["learner"])


def check_settings(chosen: dict[str, Any], saved: dict[str, Any]) -> None:
    for name in chosen.keys() & saved.keys():
        if chosen[name] != saved[name]:
            raise InputError(f"{name} is {chosen[name]!r} here, but the model was trained with {saved[name]!r}")


def _same(first: Task, second: Task) -> bool:
    (manifest, tensors), (other_manifest, others) = describe(first), describe(second)
    return manifest == other_manifest and all(
        torch.equal(part, others[group][name]) for group in tensors for name, part in tensors[group].items()
    )
