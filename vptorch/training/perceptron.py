"""The Lightning module that trains every kind of perceptron."""

import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from vptorch.data.spool import Spool
from vptorch.errors import InputError, check_choice
from vptorch.learner.capture import FixedSteps
from vptorch.learner.learner import BYTES_PER_CELL, Learner
from vptorch.ops.memory import check_fits
from vptorch.ops.operators import BACKENDS
from vptorch.ops.trust import kernels_usable
from vptorch.tasks.base import Codec, Corpus, Task, task_named
from vptorch.tasks.model import BaseModel, Model
from vptorch.tasks.saving import describe, load_model, rebuild
from vptorch.tasks.settings import MODES, STRUCTURAL, Settings, check_same, plain
from vptorch.training.base import TrainingModule, seed_or_global
from vptorch.training.datamodule import PerceptronDataModule
from vptorch.training.distributed import Exchange, check_agreement, share
from vptorch.training.resuming import OTHER_DATA, fingerprint
from vptorch.training.steps import Selection, Steps

EXAMPLES_PER_STEP = 64  # at batch size 1, where a Lightning step would cost more than an update


class _Stepper(torch.optim.Optimizer):
    """Runs the closure that learns. Only an optimizer's step advances Lightning's `global_step`."""

    def __init__(self) -> None:
        super().__init__([torch.zeros(())], {"lr": 1.0})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return closure and closure()


class PerceptronModule(TrainingModule):
    """A perceptron tagger, classifier or ranker; the data module's task decides which.

    Args:
        features: Tagging: "auto", "sha-pereira", "ratnaparkhi", "mentions", a list of these and templates, or a file.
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
        scheme: Tagging: the data's tag scheme: "auto", "plain", "IO", "IOB1", "IOB2", "IOE1", "IOE2", "BIOES", "BILOU"
            or "BMES".
        inner_scheme: Tagging: the scheme that the model itself learns: "auto", "IOB2" or "BIOES".
        parts: Tagging: let tags share weights through their parts, such as a span's type or a word's case.
        table_size: Tagging: hash the features into this many rows, so that memory is fixed.
        transforms: Tagging: by name, word lists, cluster files or Python functions for templates to use.
        encoder: Tagging: a Hugging Face encoder, by name or folder, whose frozen word vectors join the features.
        encoder_layers: Tagging: its layers whose mean is read; by default, the upper half.
        warm_start: Tagging: a model folder to train on from, with any new features and tags.
        kernel: Classification: "linear", "poly" or "rbf". Kernels use the classic rule, one example at a time.
        degree: Classification: the degree in (coef0 + gamma x.z)^degree.
        gamma: Classification: the kernel's scale. By default it is 1 for "poly", and follows the data for "rbf".
        coef0: Classification: the constant in the polynomial kernel.
        fit_intercept: Classification: give a linear model a bias.
        update: Ranking: "graded" corrects the whole order, "classic" the first place alone.
        cuda_graphs: On one GPU, replay steps from CUDA graphs.
        backend: "auto" runs the device's kernels, and "torch" only the tensor operations that define them.
    """

    learner_name = "perceptron"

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
        table_size: int | None = None,
        transforms: dict[str, Any] | None = None,
        encoder: str | None = None,
        encoder_layers: list[int] | None = None,
        warm_start: str | Path | None = None,
        kernel: str = "linear",
        degree: int = 3,
        gamma: float | None = None,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        update: str = "graded",
        cuda_graphs: bool = True,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        # Functions have no place in a checkpoint. Left to find the frame, Lightning ties all callers into a cycle.
        self.save_hyperparameters(ignore="transforms", frame=inspect.currentframe())
        self.hparams.update({name: plain(value) for name, value in self.hparams.items()})
        self._hparams_initial = dict(self.hparams)
        self.automatic_optimization = False
        given = {field.name: self.hparams[field.name] for field in fields(Settings) if field.name in self.hparams}
        given |= {"seed": seed_or_global(seed), "transforms": transforms}
        self.settings = Settings(**given)
        check_choice("mode", mode, MODES)
        check_choice("backend", backend, BACKENDS)
        self.mode, self.max_voters, self.cuda_graphs, self.backend = mode, max_voters, cuda_graphs, backend
        #: The model to start from; `warm_start` names its folder.
        self.initial: BaseModel | None = None
        # The weights are no parameters or buffers, so no cast can reach them; checkpoints get them as extra state.
        self.task: Task | None = None
        self.learner: Learner | None = None
        self._model: Model | None = None
        self._schedule: dict[str, Any] = {}
        self._described: tuple[Task | None, Any] = None, None
        self.anchor = torch.nn.Parameter(torch.zeros(()))  # DDP needs one; the ranks exchange updates, not gradients

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """A module that validates and tests a saved model."""
        module = cls(**model.task.settings.saved())
        module.task, module._model = model.task, model
        return module

    def model(self) -> Model:
        if self._model is None:
            if self.task is None or self.learner is None:
                raise InputError("this module has not been trained: fit it, or give a checkpoint")
            self._model = Model.of(self.task, self.learner, self._schedule)
        return self._model.using(self.backend)

    def _initial_model(self) -> BaseModel | None:
        if self.initial is None and self.hparams["warm_start"] is not None:
            self.initial = load_model(self.hparams["warm_start"], self.settings.transforms)
        return self.initial

    def starting_task(self) -> Codec | None:
        if self.task is None and (initial := self._initial_model()) is not None:
            return initial.task
        return self.task

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.precision != "32-true":
            raise InputError(
                f"precision {self.trainer.precision!r} is not supported: the perceptron sums many small updates, which "
                "lower precision would round away, and it keeps its averages in float64 itself. Use precision 32"
            )
        if (kind := self.trainer.strategy.root_device.type) not in ("cpu", "cuda"):
            raise InputError(
                f"the perceptron keeps its averages in float64, so it runs on the CPU or on CUDA, and this trainer "
                f"uses {kind}: give the trainer accelerator='cpu'"
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _Stepper()

    def on_fit_start(self) -> None:
        data = self._data()
        if self.task is None:  # a checkpoint resumes with the settings that it has
            self.settings.check_effective(data.task, data.batch_size)
        if self.mode in ("voted", "sampled") and not self.settings.vote:
            raise InputError(f"mode {self.mode!r} needs the training history: set vote to true")
        if self.max_voters is not None and self.mode != "voted":
            raise InputError(f"max_voters is for the mode 'voted', and the mode is {self.mode!r}")
        task, self._corpus, start = self._encode(data)
        if self.task is None or self.learner is None:
            self._adopt(task, None, start)
        elif fingerprint(describe(self.task)) == fingerprint(describe(task)):
            self._adopt(task, self.learner.state_dict())
        else:
            raise InputError(
                f"{OTHER_DATA}: its features or labels differ. To train a model further on new data, use warm_start"
            )

    def _encode(self, data: PerceptronDataModule) -> tuple[Task, Corpus, list[Tensor] | None]:
        """The task, its corpus, and any weights and experience to start from."""
        data.follow(self)  # a checkpoint is restored only after the data module's `setup`
        if (initial := self._initial_model()) is None:
            fit = self.task.refit if self.task and self.task.name == data.task else task_named(data.task).fit
            return *fit(data.required("train"), replace(self.settings, device=self.device)), None
        if not isinstance(initial, Model) or initial.task.name != data.task:
            raise InputError(f"the warm start is a {initial.task.name} model, not a perceptron for {data.task}")
        saved = initial.task.settings.saved()
        self._inherit({name: saved[name] for name in STRUCTURAL})
        task, corpus, carried = initial.to(self.device).task.extended(data.required("train"), self.settings)
        experience = torch.zeros(1) if initial.experience is None else initial.experience[:, None]
        return task, corpus, [carried(initial.averaged), carried(experience)]

    def _inherit(self, saved: dict[str, Any]) -> None:
        """Take a saved model's settings. One that was set here to something else is an error."""
        defaults = Settings().saved() | {"seed": None}
        check_same({name: self.hparams[name] for name in saved if self.hparams[name] != defaults[name]}, saved)
        self.settings = replace(self.settings, **saved)
        self.hparams.update(saved)

    def _adopt(self, task: Task, state: dict[str, Any] | None, start: list[Tensor] | None = None) -> None:
        self.task, self.learner, self._model = task, None, None
        check_fits(task.structure.shape[0] * task.structure.columns * BYTES_PER_CELL, self.device, task.remedy)
        task.to(self.device)
        task.structure.backend = self.backend
        with torch.inference_mode(False):  # a checkpoint may be loaded for validation and trained on afterwards
            self.learner = Learner(task.structure, task.rule(), task.settings.vote, task.settings.seed, self.device)
            if state is not None:
                self.learner.load_state_dict(state)
            elif start is not None:
                self.learner.start_from(*start)

    def training_loader(self, data: PerceptronDataModule) -> Steps:
        task, learner, corpus = self.task, self.learner, self._corpus
        assert task is not None
        assert learner is not None
        size = (None if task.online else data.batch_size) or task.default_batch_size(len(corpus))
        per_step = data.batches_per_step or (EXAMPLES_PER_STEP if size == 1 else 1)
        self._begin_run(data, batch_size=size, batches_per_step=per_step)
        self._schedule = self._schedule | {"batch_size": plain(data.batch_size), "shuffle": bool(data.shuffle)}
        self._one_by_one = task.online or size == 1
        if size == 1:
            size, per_step = per_step, 1
        if self.trainer.world_size > 1:
            if self._one_by_one:
                raise InputError("kernels and batch size 1 learn one example at a time, so they use one device")
            check_agreement((fingerprint(describe(task)), self.settings.saved(), self.run))
            learner.exchange = Exchange()
        self._steps = Steps(corpus, size, per_step, self.settings.seed if data.shuffle else None, self.device)
        self._fixed: FixedSteps | None = None
        return self._steps

    def on_train_start(self) -> None:
        self._wrong: Tensor | int = 0
        self._items_before = self.items_seen

    def on_train_epoch_start(self) -> None:
        self._schedule = self._schedule | {"epochs": self.current_epoch + 1}

    def training_step(self, number: int, batch_idx: int) -> None:
        optimizer: Any = self.optimizers()
        optimizer.step(self._learn_step)
        self._note_trained(batch_idx)

    def _learn_step(self) -> None:
        batches = self._steps.batches(self.global_step)
        with torch.autocast(self.device.type, enabled=False):
            self._model, self._wrong = None, sum(map(self._learn, batches), self._wrong)
        self.items_seen += sum(batch.items for batch in batches)

    def _learn(self, batch: Selection) -> Tensor | int:
        learner, (corpus, examples, items) = self.learner, batch
        assert learner is not None
        if self._one_by_one:
            return learner.learn_each(corpus[examples])
        if learner.exchange is not None:
            return learner.learn(corpus, examples, share(len(examples), self.global_rank, self.trainer.world_size))
        # Fixed shapes pay only where nothing waits for the host; elsewhere it is faster to touch the wrong items alone.
        if not (self.backend == "auto" and kernels_usable(examples.device) and corpus.inputs.regular):
            return learner.learn(corpus, examples)
        if self._fixed is None or self._fixed.corpus is not corpus:
            graphs = self.cuda_graphs and not isinstance(self._corpus, Spool)
            self._fixed = FixedSteps(learner, corpus, graphs)
        return self._fixed.learn(examples, items)

    def on_train_epoch_end(self) -> None:
        if items := self.items_seen - self._items_before:
            self._report("train_error", self._wrong / items, prog_bar=True, reduce_fx="sum")
        self.on_train_start()

    def on_train_end(self) -> None:
        self._fixed = None

    def get_extra_state(self) -> dict[str, Any]:
        if self.task is None or self.learner is None:
            return {}
        if self._described[0] is not self.task:  # it stays the same for a whole run
            self._described = self.task, describe(self.task)
        manifest, tensors = self._described[1]
        return {
            "manifest": manifest,
            "tensors": tensors,
            "learner": self.learner.state_dict(),
            "schedule": self._schedule,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state:
            task = rebuild(state["manifest"], move_data_to_device(state["tensors"], "cpu"), self.settings.transforms)
            self._inherit(task.settings.saved())
            self._schedule = state.get("schedule", {})
            self._adopt(task, state["learner"])
