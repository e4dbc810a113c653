"""The Lightning module that trains every kind of perceptron."""

import inspect
from collections.abc import Callable
from itertools import starmap
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from vptorch.data.files import Source
from vptorch.errors import InputError, check_choice
from vptorch.learner.learner import Learner, least_memory
from vptorch.learner.routes import Router
from vptorch.ops.matrices import Update
from vptorch.ops.memory import check_fits
from vptorch.ops.operators import BACKENDS
from vptorch.ops.weights import nonzero_entries
from vptorch.problems.base import Corpus
from vptorch.problems.custom.structure import Structure
from vptorch.problems.perceptron import PerceptronProblem
from vptorch.problems.perceptron_model import PerceptronModel
from vptorch.problems.registry import check_own_options, problems_of
from vptorch.problems.saving import load_model
from vptorch.problems.settings import CODE, MODES, check_max_voters, plain
from vptorch.training.base import TrainingModule
from vptorch.training.distributed import Exchange
from vptorch.training.loaders import Step

EXAMPLES_PER_STEP = 64  # at batch size 1, where a Lightning step would cost more than an update


class _ClosureOptimizer(torch.optim.Optimizer):
    """Runs the closure that learns. Only an optimizer's step advances Lightning's `global_step`."""

    def __init__(self) -> None:
        super().__init__([torch.zeros(())], {"lr": 1.0})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return None if closure is None else closure()


class PerceptronModule(TrainingModule):
    """A perceptron tagger, entity recognizer, classifier or ranker, as the data says; or one for your own `structure`.

    Entities take the settings for tagging too.

    Args:
        features: Tagging: "auto", "sha-pereira", "ratnaparkhi", "mentions", a list of these and templates, or a file.
        order: Tagging: how many previous tags a tag depends on, 1 or 2.
        rule: "adaptive", which suits large batches, or "classic", the published rule.
        vote: Keep the history that the "voted" and "sampled" modes need.
        mode: How validation, testing and prediction decode: "averaged", "voted", "sampled" or "last".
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
        table_size: Tagging and structures: hash the features into this many rows, so that memory is fixed.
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
        structure: A problem of your own: an instance of a subclass of `vptorch.Structure`.
        loss: Tagging: "perceptron" learns from the best path, and "crf" from all paths by their probability.
        nested: Entities: whether to learn those that lie within others. By default, if 1% of the data's do.
        phrases: Entities: by name, lists of phrases that are features, or files with a phrase a line.
        word_vectors: Tagging: a Hugging Face encoder by name or folder, or a word2vec, GloVe or fastText text file,
            whose clusters join the features. The model then needs neither.
        more_settings: Those of a registered problem that are not listed here.
    """

    learner_name = "perceptron"
    fit_problem: Callable[..., Any] | None = None  # in place of the problem's `fit`, for runs that share a corpus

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
        structure: Structure | None = None,
        loss: str = "perceptron",
        nested: bool | None = None,
        phrases: dict[str, Any] | None = None,
        word_vectors: str | None = None,
        **more_settings: Any,
    ) -> None:
        super().__init__()
        # Code has no place in a checkpoint. Left to find the frame, Lightning ties all callers into a cycle.
        self.save_hyperparameters(ignore=CODE, frame=inspect.currentframe())
        own = ("mode", "max_voters", "warm_start", "cuda_graphs", "backend")
        options = {name: value for name, value in self.hparams.items() if name not in own and name[0] != "_"}
        self._take_options(options | {"transforms": transforms, "structure": structure, "phrases": phrases})
        check_choice("mode", mode, MODES)
        check_choice("backend", backend, BACKENDS)
        self.mode, self.max_voters, self.cuda_graphs, self.backend = mode, max_voters, cuda_graphs, backend
        self.automatic_optimization = False
        #: The model to start from; `warm_start` names its folder.
        self.initial: PerceptronModel[Any] | None = None
        # The weights are no parameters or buffers, so no cast can reach them; checkpoints get them as extra state.
        self.problem: PerceptronProblem | None = None
        self.learner: Learner | None = None
        self._schedule: dict[str, Any] = {}
        self.anchor = torch.nn.Parameter(torch.zeros(()))  # DDP needs one; the ranks exchange updates, not gradients

    @classmethod
    def load(cls, folder: Source, **options: Any) -> Self:
        """Open a model folder. `options` are any `transforms` or `structure` that it needs, and `mode` and the like."""
        code = {name: options.pop(name) for name in CODE if name in options}
        return cls.from_model(load_model(folder, *problems_of(cls.learner_name), **code), **options)

    def _hold(self, model: PerceptronModel[Any]) -> None:
        self.problem, self.initial = model.problem, model

    def _new_model(self) -> PerceptronModel[Any]:
        assert self.learner is not None
        return PerceptronModel.of(self.problem, self.learner, self._schedule)

    def _starting_problem(self) -> Any:
        if self.initial is None and self.hparams["warm_start"] is not None:
            self.initial = load_model(self.hparams["warm_start"], **self.code)
        if self.problem is None and self.initial is not None:
            return self.initial.problem
        return self.problem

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
        return _ClosureOptimizer()

    def on_fit_start(self) -> None:
        kind, settings = self.direct(self.data)
        if self.problem is None:  # a checkpoint resumes with the settings that it has
            check_own_options(kind, self.options)
            settings.check_effective(self.data.batch_size)
        if self.mode in ("voted", "sampled") and not settings.vote:
            raise InputError(f"mode {self.mode!r} needs the training history: set vote to true")
        check_max_voters(self.max_voters, self.mode)
        if self.initial is not None:
            self._inherit(self.initial.problem.settings, settings.structural)
        problem, corpus, start = self._encode(kind, kind.settings_class.of(self.options))
        if self.learner is None:
            learner = self._new_learner(problem)
            if start:
                learner.start_from(*start)
        else:
            self._check_same_problem(problem, self.problem)
            state = self.learner.state_dict()
            learner = self._new_learner(problem)
            learner.load_state_dict(state)
        self._plan_steps(problem, learner, corpus)

    def _encode(self, kind: Any, settings: Any) -> tuple[PerceptronProblem, Corpus, list[Update]]:
        """Return the problem, its corpus, and the arguments of `Learner.start_from` if the start is warm."""
        examples, initial = self._training_examples, self.initial
        if initial is None:
            fit = (self.fit_problem or kind.fit) if self.problem is None else self.problem.refit
            problem, corpus = fit(examples, settings, self.device)
            return problem, corpus, []
        problem, corpus, carried = initial.to(self.device).problem.extended(examples, settings)
        return problem, corpus, [carried(nonzero_entries(initial.averaged)), carried(initial.log_square_entries())]

    def _new_learner(self, problem: PerceptronProblem) -> Learner:
        self.problem, self.learner, self._current = problem, None, None
        structure, settings = problem.structure, problem.settings
        structure.backend = self.backend
        check_fits(least_memory(structure, self.device), self.device, problem.remedy)
        problem.to(self.device)
        self.learner = Learner(structure, problem.rule(), settings.vote, settings.seed, self.device)
        return self.learner

    def _plan_steps(self, problem: PerceptronProblem, learner: Learner, corpus: Corpus) -> None:
        data, ranks = self.data, self.trainer.world_size
        size = problem.default_batch_size(len(corpus)) if problem.dual or not data.batch_size else data.batch_size
        per_step = data.batches_per_step or (EXAMPLES_PER_STEP if size == 1 else 1)
        one_by_one = problem.dual or size == 1
        if one_by_one and ranks > 1:
            raise InputError("kernels and batch size 1 learn one example at a time, so they use one device")
        self._begin_run(corpus, batch_size=size, batches_per_step=per_step)
        self._schedule = self._schedule | {"batch_size": plain(data.batch_size), "shuffle": bool(data.shuffle)}
        if size == 1:  # a step's examples come as one block
            size, per_step = per_step, 1
        data.train_on(problem, corpus, size, per_step, problem.settings.seed)
        if ranks > 1:
            learner.exchange = Exchange()
        graphs = self.cuda_graphs and not data.options.stream
        self._router = Router(learner, one_by_one, graphs, self.global_rank, ranks)

    def on_train_start(self) -> None:
        self._wrong: Tensor | int = 0
        self._factors_before = self.factors_seen

    def on_train_epoch_start(self) -> None:
        self._schedule = self._schedule | {"epochs": self.current_epoch + 1}

    def training_step(self, step: Step, batch_idx: int) -> None:
        def learn() -> None:
            with torch.autocast(self.device.type, enabled=False):
                self._wrong = sum(starmap(self._router.learn, step.batches), self._wrong)

        optimizer: Any = self.optimizers()
        optimizer.step(learn)
        self._note_trained(step, batch_idx)

    def on_train_epoch_end(self) -> None:
        if factors := self.factors_seen - self._factors_before:
            self._report("train_error", self._wrong / factors, prog_bar=True, reduce_fx="sum")
        self.on_train_start()
        super().on_train_epoch_end()

    def on_fit_end(self) -> None:
        del self._router  # with any graphs that it holds

    def get_extra_state(self) -> dict[str, Any]:
        if self.learner is None:
            return {}
        return super().get_extra_state() | self.weights()

    def weights(self) -> dict[str, Any]:
        assert self.learner is not None
        return {"learner": self.learner.state_dict(), "schedule": self._schedule}

    def take_weights(self, weights: dict[str, Any]) -> None:
        assert self.problem is not None
        self._restore(self.problem, weights)

    def _restore(self, problem: PerceptronProblem, state: dict[str, Any]) -> None:
        self._schedule = state.get("schedule", {})
        with torch.inference_mode(False):  # a checkpoint may be loaded for validation and trained on afterwards
            self._new_learner(problem).load_state_dict(state["learner"])
