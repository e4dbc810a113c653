"""What the three estimators share: training, devices, saving and loading."""

from dataclasses import asdict, fields
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from vptorch.data.files import Source
from vptorch.errors import InputError, check_count
from vptorch.ops.memory import torch_device
from vptorch.tasks.folder import load_model, save_model
from vptorch.tasks.model import Model
from vptorch.tasks.settings import Settings

BATCHES_PER_STEP = 256  # nothing watches the steps, so few of them save Lightning's overhead


class Estimator(BaseEstimator):
    _task: ClassVar[str]
    epochs: int
    batch_size: int | None
    shuffle: bool
    device: str
    model_: Model

    def _fit(self, examples: Any) -> Self:
        from vptorch.training import PerceptronDataModule, PerceptronModule
        from vptorch.training.quiet import fit_quietly

        check_count("epochs", self.epochs)
        module = PerceptronModule(**self._own(vars(self), [field.name for field in fields(Settings)]))
        data = PerceptronDataModule.from_examples(
            examples,
            task=self._task,
            batch_size=self.batch_size,
            batches_per_step=BATCHES_PER_STEP,
            shuffle=self.shuffle,
        )
        fit_quietly(module, data, int(self.epochs), torch_device(self.device))
        self.model_ = module.model()
        module.learner = None  # Lightning's reference cycles would keep the training state until a collection
        return self

    @classmethod
    def _own(cls, values: Any, names: Any) -> dict[str, Any]:
        """Those of `names` that are this estimator's parameters, with their values."""
        return {name: values[name] for name in cls._get_param_names() if name in names}

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit or load first")
        return self.model_.to(torch_device(self.device))

    def save(self, folder: Source) -> None:
        """Write the model to a folder. If that fails, a model that was there before is still whole."""
        save_model(self._model, folder)

    @classmethod
    def load(cls, folder: Source, device: str = "cpu") -> Self:
        """Open a model that `save` or `vptorch fit` wrote."""
        model = load_model(folder)
        if model.task.name != cls._task:
            raise InputError(f"the model in {folder} is for {model.task.name}, which a {cls.__name__} does not do")
        settings = asdict(model.task.settings)
        estimator = cls(**cls._own(settings, settings)).set_params(device=device)
        estimator.model_ = model
        return estimator
