"""What the Lightning modules share: evaluation, checkpoints and saving."""

import os
from typing import Any, ClassVar

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.plugins.io import TorchCheckpointIO

from vptorch.data.files import Source
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.tasks.base import Codec
from vptorch.tasks.model import BaseModel
from vptorch.tasks.saving import save_model
from vptorch.tasks.settings import plain
from vptorch.training.checkpoints import AtomicCheckpoints, learner_of
from vptorch.training.datamodule import PerceptronDataModule
from vptorch.training.distributed import share
from vptorch.training.resuming import check_same_run, data_fingerprint, settle_counters
from vptorch.training.steps import Numbers
from vptorch.training.stopping import StopOnSignal


def seed_or_global(seed: int | None) -> int:
    return int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed


class TrainingModule(LightningModule):
    """Logs `val_` or `test_` and each figure's name. `figures` holds the latest, headline first."""

    learner_name: ClassVar[str]
    resumable = True  # the estimators keep no checkpoints, and save the time to checksum the data
    mode = "averaged"
    max_voters: int | None = None

    def __init__(self) -> None:
        super().__init__()
        self.items_seen = 0
        self._trained: tuple[int, int] | None = None  # the epoch of the last step, and the steps done in it
        #: What decides the course of a run, apart from the model's settings. Resuming it with other values is refused.
        self.run: dict[str, Any] = {}
        self.figures: dict[str, float] = {}
        self._evaluations: dict[str, tuple[list[Batch], Any]] = {}

    def model(self) -> BaseModel:
        """The model as trained so far."""
        raise NotImplementedError

    def starting_task(self) -> Codec | None:
        """The task of the model that this module holds or will go on from, if there is one."""
        raise NotImplementedError

    def save(self, folder: Source, prune: float | None = None, max_bytes: int | None = None) -> None:
        """Write a model folder, for the estimators' `load` and for `vptorch predict`. See `Tagger.save`."""
        save_model(self.model(), folder, prune, max_bytes)

    def _data(self) -> PerceptronDataModule:
        if not isinstance(data := getattr(self.trainer, "datamodule", None), PerceptronDataModule):
            raise InputError("fit needs a TaggingDataModule or a PerceptronDataModule as its datamodule")
        return data

    def configure_callbacks(self) -> Callback:
        return StopOnSignal()

    def setup(self, stage: str) -> None:
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = AtomicCheckpoints()

    def _begin_run(self, data: PerceptronDataModule, **settings: Any) -> None:
        run: dict[str, Any] = {"stream": bool(data.stream), "shuffle": bool(data.shuffle)}
        if self.resumable:
            run["data"] = data_fingerprint(data.required("train"))
        limit = self.trainer.limit_train_batches  # 1 is one batch, and 1.0 all
        settings["limit_train_batches"] = limit if isinstance(limit, int) else f"{limit * 100:g}%"
        run |= {name: plain(value) for name, value in settings.items()}
        if self.trainer.ckpt_path or self.global_step:
            check_same_run(run, self.run)
        self.run = run

    def _report(self, name: str, value: Any, **options: Any) -> None:
        if not self.trainer.barebones:
            self.log(name, value, sync_dist=True, **options)

    def _note_trained(self, batch_idx: int) -> None:
        self._trained = self.current_epoch, batch_idx + 1

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (loop := checkpoint.get("loops", {}).get("fit_loop")) and self._trained is not None:
            settle_counters(loop, *self._trained, self.trainer.num_training_batches)
        checkpoint["run"] = self.run

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if (learner := learner_of(checkpoint)) != self.learner_name:
            raise InputError(
                f"the checkpoint is the {learner} learner's, and this is the {self.learner_name} learner"
                if learner
                else "this is not a vptorch checkpoint"
            )
        self.run = checkpoint.get("run", {})

    def evaluation_loader(self, examples: Any, prefix: str) -> Numbers:
        """Like the training loader, it yields numbers: this rank's batches are on the device already."""
        model = self.model().to(self.device)
        corpus, metric = model.task.evaluation(examples)
        batches = list(model.chunks(corpus[share(len(corpus), self.global_rank, self.trainer.world_size)]))
        self._evaluations[prefix] = batches, metric.to(self.device)
        # Every rank takes as many steps, since each step may involve all of them.
        return Numbers(int(self.trainer.strategy.all_gather(torch.tensor(len(batches), device=self.device)).max()))

    @property
    def _prefix(self) -> str:
        return "test" if self.trainer.testing else "val"

    def on_validation_epoch_start(self) -> None:
        self._decode = self.model().decoder(self.mode, self.max_voters)
        self._evaluations[self._prefix][1].reset()

    def validation_step(self, number: int, batch_idx: int) -> None:
        batches, metric = self._evaluations[self._prefix]
        for batch in batches[number : number + 1]:
            self.model().task.measure(metric, self._decode(batch), batch)

    def on_validation_epoch_end(self) -> None:
        del self._decode
        figures = self._evaluations[self._prefix][1].figures()
        self.figures = {name: float(value) for name, value in figures.items()}
        for place, (name, value) in enumerate(figures.items()):
            self._report(f"{self._prefix}_{name}", value.float(), prog_bar=not place)

    on_test_epoch_start, on_test_epoch_end = on_validation_epoch_start, on_validation_epoch_end
    test_step = validation_step
