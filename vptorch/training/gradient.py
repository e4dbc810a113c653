"""The Lightning module for gradient-trained taggers."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from vptorch.data.files import Source
from vptorch.data.sentences import Sentences
from vptorch.learner.routes import share
from vptorch.nn import CRF, Encoder
from vptorch.nn.interface import Vocabularies
from vptorch.nn.own_classes import ROLES
from vptorch.ops.state import isolated
from vptorch.problems.saving import load_model
from vptorch.problems.settings import CODE, check_same
from vptorch.problems.tagging.methods import TaggerMethods
from vptorch.problems.tagging.network import GradientModel, Network
from vptorch.training.base import TrainingModule
from vptorch.training.distributed import average_gradients
from vptorch.training.loaders import Step
from vptorch.training.optimizers import (
    Optimization,
    OptimizerCallable,
    SchedulerCallable,
    clip_sparse_gradients,
    takes_sparse_gradients,
)
from vptorch.training.resuming import check_same_run

LEAST_STEPS = 16  # in an epoch, by default
EncoderChoice = Literal["sparse", "bilstm", "transformer"] | Callable[[Vocabularies, int], Encoder]
HeadChoice = Literal["softmax", "crf", "perceptron"] | Callable[[int, list[str], str], CRF]


class GradientModule(TrainingModule, TaggerMethods):
    """An encoder and a head, trained by backpropagation on a `TaggingDataModule`.

    Args:
        encoder: "sparse" (all the perceptron's inputs), "bilstm" (over words and characters), "transformer", or a
            subclass of `vptorch.nn.Encoder`. `functools.partial` gives a class its arguments.
        head: "softmax", "crf", "perceptron", or a subclass of `vptorch.nn.CRF`.
        features: The sparse encoder's templates, as for the perceptron.
        pretrained: The transformer: a Hub name or a folder. With the sparse encoder, its vectors join the features.
        freeze: Keep the transformer as it is and cache its vectors, or else fine-tune it.
        layers: The transformer's layers whose mean the head reads: by default the upper half, or the last if tuned.
        hidden_size: Of the BiLSTM's word embeddings, and of each of its directions.
        dropout: By default it suits the encoder.
        learning_rate: By default it suits the encoder. It is for the default optimizer.
        margin: The perceptron head's cost of a wrong tag.
        scheme: The data's tag scheme, as for the perceptron.
        inner_scheme: The scheme that the model itself learns.
        seed: Decides the first weights, the order of examples and the dropout. By default `seed_everything`'s, or 0.
        min_count: The sparse encoder ignores features seen fewer times than this.
        table_size: The sparse encoder hashes its features into this many rows.
        transforms: Word lists, cluster files or Python functions for the sparse encoder's templates, by name.
        optimizer: A function from parameters to an optimizer. By default the sparse encoder has AdaGrad, and the
            others AdamW with a warm-up and a linear fall.
        lr_scheduler: A function from the optimizer to a scheduler.
        lr_scheduler_interval: When that steps: each "step" or "epoch". With "auto", only cyclic ones take each step.
        word_vectors: An encoder or a file whose clusters join the sparse encoder's features, as for the perceptron.
    """

    learner_name = "gradient"

    def __init__(
        self,
        encoder: EncoderChoice = "sparse",
        head: HeadChoice = "crf",
        features: str | list[str] = "auto",
        pretrained: str | None = None,
        freeze: bool = True,
        layers: list[int] | None = None,
        hidden_size: int = 128,
        dropout: float | None = None,
        learning_rate: float | None = None,
        margin: float = 1.0,
        scheme: str = "auto",
        inner_scheme: str = "auto",
        seed: int | None = None,
        min_count: int = 1,
        table_size: int | None = None,
        transforms: dict[str, Any] | None = None,
        optimizer: OptimizerCallable | None = None,
        lr_scheduler: SchedulerCallable | None = None,
        lr_scheduler_interval: str = "auto",
        word_vectors: str | None = None,
    ) -> None:
        super().__init__()
        classes = {role: given for role, given in {"encoder": encoder, "head": head}.items() if callable(given)}
        self.save_hyperparameters(ignore=[*CODE, *classes, "optimizer", "lr_scheduler", "lr_scheduler_interval"])
        options = {name: value for name, value in self.hparams.items() if name[0] != "_"}
        self._take_options(options | classes | {"transforms": transforms})
        self.optimization = Optimization(optimizer, lr_scheduler, lr_scheduler_interval)
        self.network: Network | None = None
        self._new = self._resuming = self._planned = False

    @property
    def code(self) -> dict[str, Any]:
        return super().code | {role: self.options[role] for role in ROLES if not isinstance(self.options[role], str)}

    @property
    def problem(self) -> Any:
        return self.network

    def _hold(self, model: GradientModel) -> None:
        self.network = model.problem

    @classmethod
    def load(cls, folder: Source, transforms: dict[str, Any] | None = None, **options: Any) -> Self:
        """Open a model folder. `transforms` are any Python functions that it uses.

        `options` are the classes of any own `encoder` or `head`, and an `optimizer` and the like for further training.
        """
        classes = {role: options.pop(role) for role in ROLES if callable(options.get(role))}
        return cls.from_model(load_model(folder, Network.name, transforms=transforms, **classes), **options)

    def weights(self) -> dict[str, Any]:
        return dict(self.problem.state_dict())

    def take_weights(self, weights: dict[str, Any]) -> None:
        self.problem.load_state_dict(weights)
        self._current = None

    def _new_model(self) -> GradientModel:
        return GradientModel(self.problem)

    @property
    def _model(self) -> GradientModel:
        return self.model()

    @isolated
    def predict(self, X: Sentences, **given: Any) -> list[list[str]]:
        """Return a legal tag sequence for each sentence, as `Tagger.predict` does."""
        return self.model().predict(self._text(X, **given))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._new, self._planned = stage == "fit" and self.network is None, False
        self.optimization.encoder_group = None
        if self._new:  # now, since Lightning moves and wraps the parameters next
            settings = self.direct(self.data)[1]
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(settings.seed)
                self.network = Network.fit(self._training_examples, settings)

    def _restore(self, problem: Network, state: dict[str, Any]) -> None:
        if self.network is None:
            self.network = problem
        elif self._resuming:  # presets and defaults may have changed since, so the data is prepared as it was then
            self._resuming = False
            self._check_same_problem(problem.refit(self._training_examples, problem.settings), problem)
            self.network = problem
        else:
            check_same(self.network.settings.saved(), problem.settings.saved())
            self._check_same_problem(self.network, problem)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._resuming = self._running and self.trainer.state.fn == "fit"
        if states := checkpoint.get("optimizer_states"):
            self.optimization.encoder_group = len(states[0]["param_groups"][0]["params"])

    def on_fit_start(self) -> None:
        if not self._planned:  # a subclass has its own `configure_optimizers`
            self._plan_steps()
        self.train()  # a loaded or fitted network is in eval mode, and Lightning keeps the mode that it finds
        if self.problem.encoder.sparse_gradients and isinstance(self.trainer.model, DistributedDataParallel):
            self.trainer.model.register_comm_hook(None, average_gradients)

    def on_fit_end(self) -> None:
        self.eval()

    def _plan_steps(self) -> None:
        network, data, trainer = self.problem, self.data, self.trainer
        if self._new and not trainer.ckpt_path:  # a saved model goes on with the settings that it has
            network.settings.check_effective()
            if self.optimization.optimizer is not None:
                network.settings.check_unset(["learning_rate"], "with an optimizer of your choice: set its lr")
        corpus = network.corpus(self._training_examples)
        size = data.batch_size or min(network.encoder.batch_size, math.ceil(len(corpus) / LEAST_STEPS))
        self._begin_run(
            corpus,
            batch_size=size,
            gradient_clip_algorithm="value" if trainer.gradient_clip_algorithm == "value" else "norm",
            accumulate_grad_batches=trainer.accumulate_grad_batches,
            gradient_clip_val=trainer.gradient_clip_val or None,
            precision=trainer.precision,
        )
        data.train_on(network, corpus, size, 1, network.settings.seed)
        self._planned = True

    def configure_optimizers(self) -> Any:
        earlier = self.run
        self._plan_steps()  # here, since the learning rate's schedule needs their number
        optimizer, schedules, names = self.optimization.build(self.problem, self.trainer.estimated_stepping_batches)
        if self.trainer.ckpt_path:
            check_same_run(names, dict.fromkeys(names) | earlier)
        self.run |= names
        return [optimizer], schedules

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.problem.encoder.sparse_gradients and not takes_sparse_gradients(optimizer):
            for parameter in self.parameters():
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        with torch.sparse.check_sparse_tensor_invariants(False):  # the default; left unsaid, sparse AdaGrad warns
            super().optimizer_step(*arguments, **options)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if not self.problem.encoder.sparse_gradients or not gradient_clip_val:
            return super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        clip_sparse_gradients(self.parameters(), gradient_clip_val, gradient_clip_algorithm)

    def training_step(self, step: Step, batch_idx: int) -> Tensor:
        [(corpus, examples, _)], ranks = step.batches, self.trainer.world_size
        own = examples[share(len(examples), self.global_rank, ranks)]
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):  # so that resuming is exact
            seed = (self.problem.settings.seed * 1_000_003 + step.number) * ranks + self.global_rank
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            if len(own):
                loss = self.problem(corpus[own]) * (ranks / len(examples))
            else:  # a rank without examples must still take part in the gradients' exchange
                loss = self.problem(corpus[examples[:1]]) * 0.0
        self._note_trained(step, batch_idx)
        self.log(
            "train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(examples), sync_dist=True
        )
        return loss
