"""What the Lightning modules share: their data module, evaluation, prediction, checkpoints and saving."""

import os
from collections.abc import Collection
from dataclasses import asdict
from typing import Any, ClassVar, Self

from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities import move_data_to_device

from vptorch.data.files import Source
from vptorch.errors import InputError
from vptorch.problems.base import Corpus
from vptorch.problems.calibration import Calibration
from vptorch.problems.model import Model
from vptorch.problems.registry import DEFAULT_TASK, check_options, problem_for, problem_named
from vptorch.problems.saving import describe, rebuild, save_model
from vptorch.problems.settings import CODE, Settings, check_same, plain
from vptorch.training.checkpoints import AtomicCheckpoints, saved_state
from vptorch.training.datamodule import PerceptronDataModule
from vptorch.training.distributed import check_agreement
from vptorch.training.internals import INERT_LOADING, set_hyperparameters, settle_counters
from vptorch.training.loaders import Step
from vptorch.training.monitoring import Monitor
from vptorch.training.predicting import PredictionStep
from vptorch.training.resuming import OTHER_DATA, check_same_run, checksum, problem_checksum
from vptorch.training.stopping import StopOnSignal


class TrainingModule(LightningModule):
    """Logs `val_` or `test_` and each figure's name. `figures` holds the latest, headline first."""

    learner_name: ClassVar[str]
    under_estimator = False  # estimators keep no checkpoints, so need no checksum, and they calibrate by themselves
    mode = "averaged"
    max_voters: int | None = None
    backend = "auto"
    problem: Any  # None until there has been training, or a checkpoint

    def __init__(self) -> None:
        super().__init__()
        self.factors_seen = 0
        self.figures: dict[str, float] = {}
        #: What decides the course of a run, apart from the model's settings. Resuming it with other values is refused.
        self.run: dict[str, Any] = {}
        self._trained: tuple[int, int] | None = None  # the epoch of the last step, and the steps done in it
        self._described: tuple[Any, dict[str, Any]] = None, {}
        self.monitor = Monitor()
        self._running = False
        self._current: Any = None  # the model, until the next step

    def _take_options(self, options: dict[str, Any]) -> None:
        """Keep the arguments that are settings. Once the data tells the problem, its settings class takes its own."""
        set_hyperparameters(self, {name: plain(value) for name, value in self.hparams.items()})
        self._unset: dict[str, Any] = {"seed": None}  # what an option holds if the user left it, beside the defaults
        if options["seed"] is None:
            options["seed"] = self._unset["seed"] = int(os.environ.get("PL_GLOBAL_SEED", 0))
        check_options(self.learner_name, options)
        self.options = options

    @property
    def code(self) -> dict[str, Any]:
        """The options that are never saved."""
        return {name: self.options[name] for name in CODE if name in self.options}

    def _inherit(self, settings: Settings, names: Collection[str]) -> None:
        """Take some of a saved model's settings. One that was set here to something else is an error."""
        saved = {name: value for name, value in settings.saved().items() if name in names}
        unset = settings.defaults() | self._unset
        given = self.options.keys() & saved.keys()
        check_same({name: self.options[name] for name in given if plain(self.options[name]) != unset[name]}, saved)
        self.options |= saved
        set_hyperparameters(self, saved)

    @classmethod
    def from_model(cls, model: Model[Any], **options: Any) -> Self:
        """Return a module that holds a saved model. `options` are arguments that are no settings, such as `mode`."""
        settings = model.problem.settings
        saved = {name: getattr(settings, name) for name in settings.defaults()}
        check_same(options, settings.saved())
        module = cls(**saved | options)
        module._hold(model)
        module._current = model
        return module

    def _hold(self, model: Any) -> None:
        raise NotImplementedError

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **options: Any) -> Self:
        """Open a checkpoint, without running or importing anything that it names. Pass any code of yours again."""
        return super().load_from_checkpoint(checkpoint_path, *arguments, **INERT_LOADING | options)

    def model(self) -> Any:
        """Return the model as trained so far."""
        if self.problem is None:
            raise InputError("this module has not been trained: fit it, or give a checkpoint")
        if self._current is None:
            self._current = self._new_model()
        return self._current.using(self.backend)

    def _new_model(self) -> Any:
        raise NotImplementedError

    def weights(self) -> dict[str, Any]:
        """Return all that training changes, as tensors and plain values. They may share memory with the module."""
        raise NotImplementedError

    def take_weights(self, weights: dict[str, Any]) -> None:
        """Go back to some earlier `weights`."""
        raise NotImplementedError

    def save(self, folder: Source, prune: float | None = None, max_bytes: int | None = None) -> None:
        """Write a model folder, for the estimators' `load` and for `vptorch predict`. See `Tagger.save`."""
        save_model(self.model(), folder, prune, max_bytes)

    def _starting_problem(self) -> Any:
        """Return the problem of the model that this module holds or will go on from, if there is one."""
        return self.problem

    def direct(self, data: PerceptronDataModule) -> tuple[Any, Any]:
        """Have a data module read its splits for this module. Returns the class of the problem, and its settings."""
        kind, trained = problem_for(self.learner_name, data.task, self.options), self._starting_problem()
        if kind.task == DEFAULT_TASK:  # the model that is held, or else the data, may tell another
            task = data.shown_task if self.problem is None or self.problem.task == DEFAULT_TASK else self.problem.task
            kind = problem_for(self.learner_name, task, self.options)
        if trained is not None and type(trained) is not kind:
            raise InputError(
                f"the model to go on from is a {trained.learner} model for {trained.task}, not a {kind.learner} model "
                f"for {kind.task}"
            )
        settings = kind.settings_class.of(self.options)
        data.read_for(kind, settings, trained)
        return kind, settings

    @property
    def data(self) -> PerceptronDataModule:
        if not isinstance(data := getattr(self.trainer, "datamodule", None), PerceptronDataModule):
            raise InputError("the trainer needs a TaggingDataModule or a PerceptronDataModule as its datamodule")
        return data

    def configure_callbacks(self) -> list[Callback]:
        return [self.monitor, StopOnSignal()]

    def setup(self, stage: str) -> None:
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = AtomicCheckpoints()
        self.direct(self.data)
        self._running = True

    def teardown(self, stage: str) -> None:
        self._running = False

    @property
    def _training_examples(self) -> Any:
        return self.data.training_examples(self.trainer.strategy.root_device)

    def _begin_run(self, corpus: Corpus, **settings: Any) -> None:
        """Note what decides the run's course, and refuse to resume another run or to train beside one."""
        data, limit = self.data, self.trainer.limit_train_batches
        run: dict[str, Any] = {"stream": bool(data.options.stream), "shuffle": bool(data.shuffle)}
        if not self.under_estimator:
            run["data"] = checksum(self.problem.contents(self._training_examples, corpus))
        settings["limit_train_batches"] = limit if isinstance(limit, int) else f"{limit * 100:g}%"  # 1 is not 1.0
        run |= {name: plain(value) for name, value in settings.items()}
        if self.trainer.ckpt_path or self.global_step:
            check_same_run(run, self.run)
        self.run = run
        if self.trainer.world_size > 1:
            check_agreement((problem_checksum(self.problem), self.problem.settings.saved(), run))

    def _check_same_problem(self, ours: Any, saved: Any) -> None:
        if problem_checksum(ours) != problem_checksum(saved):
            raise InputError(
                f"{OTHER_DATA}: its features or labels differ. To train a tagger further on new data, use warm_start"
            )

    def _report(self, name: str, value: Any, **options: Any) -> None:
        if not self.trainer.barebones:
            self.log(name, value, sync_dist=True, **options)

    def _note_trained(self, step: Step, batch_idx: int) -> None:
        self._current = None
        self.factors_seen += sum(batch.factors for batch in step.batches)
        self._trained = self.current_epoch, batch_idx + 1

    def on_train_epoch_end(self) -> None:
        self.monitor.end_epoch(self.trainer, self)

    def on_train_end(self) -> None:
        if self.trainer.enable_validation and not self.under_estimator:
            self.model().to(self.device).calibrate_after_training(self.data.examples("validation"))

    def get_extra_state(self) -> dict[str, Any]:
        """The problem is part of the `state_dict`, so that a new module can take the weights."""
        if self.problem is not self._described[0]:  # it stays the same for a whole run
            manifest, tensors = describe(self.problem)
            self._described = self.problem, {"manifest": manifest, "tensors": tensors}
        if self._current is None or self._current.calibration is None:
            return dict(self._described[1])
        return self._described[1] | {"calibration": asdict(self._current.calibration)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        if state:
            problem = rebuild(state["manifest"], move_data_to_device(state["tensors"], "cpu"), **self.code)
            self._inherit(problem.settings, problem.settings.saved())
            self._restore(problem, state)
            self._current = None
            if "calibration" in state:
                self.model().calibration = Calibration(**state["calibration"])
            if self._running:  # Lightning restores a checkpoint only after `setup`
                self.direct(self.data)

    def _restore(self, problem: Any, state: dict[str, Any]) -> None:
        """Take on a checkpoint's problem, and whatever else this module put in its extra `state`."""
        raise NotImplementedError

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trained is not None:
            settle_counters(checkpoint, *self._trained, self.trainer.num_training_batches)
        checkpoint["run"] = self.run

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = saved_state(checkpoint)
        if (learner := problem_named(state["manifest"]["task"]).learner) != self.learner_name:
            raise InputError(f"the checkpoint is the {learner} learner's, and this is the {self.learner_name} learner")
        checkpoint["state_dict"]["_extra_state"] = state
        self.run = checkpoint.get("run", {})

    def on_validation_epoch_start(self) -> None:
        loader: Any = self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        loader.metric.reset()
        self._evaluating = loader.metric, self.model().to(self.device).decoder(self.mode, self.max_voters)

    def validation_step(self, step: Step, batch_idx: int) -> None:
        metric, decode = self._evaluating
        for batch in step.batches:
            self.problem.measure(metric, decode(batch), batch)

    def on_validation_epoch_end(self) -> None:
        figures, prefix = self._evaluating[0].figures(), "test" if self.trainer.testing else "val"
        del self._evaluating
        self.figures = {name: float(value) for name, value in figures.items()}
        for place, (name, value) in enumerate(figures.items()):
            self._report(f"{prefix}_{name}", value.float(), prog_bar=place == 0)

    on_test_epoch_start, on_test_epoch_end = on_validation_epoch_start, on_validation_epoch_end
    test_step = validation_step

    def on_predict_start(self) -> None:
        model = self.model().to(self.device)
        self._predicting = model, model.decoder(self.mode, self.max_voters)  # one draw serves all steps

    def predict_step(self, step: PredictionStep, batch_idx: int = 0) -> Any:
        return step.outputs(*self._predicting, self.trainer.world_size)

    def on_predict_end(self) -> None:
        del self._predicting
