"""What the estimators share: training, devices, saving and loading."""

from typing import Any, ClassVar, Generic, Self

from vptorch.data.files import Source
from vptorch.errors import InputError, check_choice, check_count, check_split
from vptorch.estimators.parameters import Parameters
from vptorch.ops.memory import torch_device
from vptorch.ops.operators import BACKENDS
from vptorch.ops.state import isolated
from vptorch.problems.perceptron import PerceptronProblem
from vptorch.problems.perceptron_model import AnyProblem, PerceptronModel
from vptorch.problems.saving import PackedModel, load_model, save_model
from vptorch.problems.settings import plain

BATCHES_PER_STEP = 256  # nothing watches the steps, so few of them save Lightning's overhead
PATIENCE = 3


class Estimator(Parameters, Generic[AnyProblem]):
    _problem: ClassVar[type[PerceptronProblem]]
    epochs: int
    batch_size: int | None
    shuffle: bool
    device: str
    backend: str
    model_: PerceptronModel[AnyProblem]

    @isolated
    def _fit(
        self,
        examples: Any,
        validation: Any = None,
        patience: int = 1,
        initial: PerceptronModel[AnyProblem] | None = None,
        epochs: int | None = None,
        **data_options: Any,
    ) -> Self:
        from vptorch.training import PerceptronDataModule, PerceptronModule
        from vptorch.training.quiet import KeepBest, fit_quietly

        epochs = self.epochs if epochs is None else epochs
        check_count("epochs", epochs)
        check_count("patience", patience)
        settings = {name: getattr(self, name) for name in self._problem.settings_class.defaults()}
        module = PerceptronModule(**settings, backend=self.backend)
        module.initial, module.under_estimator, keeper = initial, True, KeepBest(patience)
        options = {"batch_size": self.batch_size, "batches_per_step": BATCHES_PER_STEP, "shuffle": self.shuffle}
        data = PerceptronDataModule.from_examples(
            examples, validation, task=self._problem.task, **options | data_options
        )
        fit_quietly(module, data, int(epochs), torch_device(self.device), keeper)
        self.model_, self.validation_scores_ = keeper.best or module.model(), keeper.scores
        if validation is not None:
            self.model_.calibrate_after_training(validation)
        self.model_.schedule = {name: plain(getattr(self, name)) for name in ("epochs", "batch_size", "shuffle")}
        # Lightning's reference cycles would keep the corpus and the tables until a collection.
        for holder in (module.trainer.train_dataloader, module, data, keeper):
            vars(holder).clear()
        return self

    @property
    def _model(self) -> PerceptronModel[AnyProblem]:
        if not hasattr(self, "model_"):
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit or load first")
        model = self.model_
        if self.backend != model.problem.structure.backend:
            check_choice("backend", self.backend, BACKENDS)
            model.using(self.backend)
        return model if self.device == "cpu" and model.averaged.is_cpu else model.to(torch_device(self.device))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what a model folder does, which is far less than the tables in memory."""
        state = dict(vars(self))
        if "model_" in state:
            state["model_"] = PackedModel.of(state["model_"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "model_" in state:
            self.model_ = state["model_"].unpacked()

    def save(self, folder: Source, prune: float | None = None, max_bytes: int | None = None) -> None:
        """Write the model to a folder. If that fails, a model that was there before is still whole.

        With `prune` or `max_bytes`, only the averaged weights are saved, less those whose size is below `prune`. To
        fit in `max_bytes` they are compressed and, if that is not enough, rounded, and the least useful are left out.
        """
        save_model(self._model, folder, prune, max_bytes)

    @classmethod
    def load(cls, folder: Source, device: str = "cpu", transforms: dict[str, Any] | None = None) -> Self:
        """Open a model that `save` or `vptorch fit` wrote. `transforms` are any Python functions that it uses."""
        return cls._load(folder, device, transforms=transforms)

    @classmethod
    def _load(cls, folder: Source, device: str, **code: Any) -> Self:
        return cls._holding(load_model(folder, cls._problem.name, **code), device)

    @classmethod
    def _holding(cls, model: PerceptronModel[AnyProblem], device: str) -> Self:
        estimator = cls(**vars(model.problem.settings), **model.schedule or {}).set_params(device=device)
        estimator.model_ = model
        return estimator


def check_patience(validation: Any, patience: int) -> None:
    if validation is None and patience != PATIENCE:
        raise InputError(f"patience={patience!r} has no effect without validation")


def check_validation(validation: Any, extra: str | None = None) -> None:
    if validation is not None:
        check_split("validation", validation, extra)
