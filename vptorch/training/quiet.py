"""Running a Trainer as a library call: no output, no files, and nothing left changed."""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from tqdm.auto import tqdm

from vptorch import signals
from vptorch.problems.perceptron_model import PerceptronModel


class _Hush:
    """Log levels and warning filters belong to the process. The first thread in sets them; the last out resets them."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()
        if hasattr(os, "register_at_fork"):
            release = self.lock.release
            os.register_at_fork(before=self.lock.acquire, after_in_parent=release, after_in_child=release)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Hide Lightning's notices and tips. Warnings still show."""
        with self.lock:
            self.users += 1
            if self.users == 1:
                self._begin()
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.undo.close()

    def _begin(self) -> None:
        for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            self.undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        self.undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*LeafSpec")  # torch's deprecation notice to Lightning
        warnings.filterwarnings("ignore", ".*tensorboardX")  # says that the default logger writes CSV
        warnings.filterwarnings("ignore", ".*with manual optimization")  # says that checkpoints follow the step


hushed = _Hush()


class _CallersSignals(Callback):
    """Takes Ctrl-C and SIGTERM back from the trainer: the program that calls `fit` decides what they do."""

    def __init__(self) -> None:
        self.handlers = signals.current_handlers()

    def on_train_epoch_start(self, *_: Any) -> None:
        signals.install(self.handlers)


class _Progress(Callback):
    """One bar for the whole run, on standard error."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar = tqdm(total=trainer.estimated_stepping_batches, desc="training", leave=False, unit="step")

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()


class KeepBest(Callback):
    """Keeps the model that validated best, and stops after `patience` epochs without a better one."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.scores: list[float] = []
        self.best: PerceptronModel[Any] | None = None

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.scores.append(next(iter(module.figures.values())))
        if self.scores[-1] == max(self.scores):  # of equals, the later has averaged more
            model = module.model()
            self.best = replace(model, last=model.last.clone())
        trainer.should_stop = len(self.scores) - 1 - self.scores.index(max(self.scores)) >= self.patience


def fit_quietly(
    module: LightningModule, data: LightningDataModule, epochs: int, device: torch.device, *callbacks: Callback
) -> None:
    """Lightning changes the grad mode and the current GPU; both are put back."""
    on_gpu = device.type == "cuda"
    with hushed(), signals.stoppable(), torch.enable_grad(), torch.cuda.device(device) if on_gpu else nullcontext():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)  # `hushed` resets it
        progress = [_Progress()] if sys.stderr.isatty() else []
        trainer = Trainer(
            accelerator=device.type,
            devices=[torch.cuda.current_device()] if on_gpu else 1,
            max_epochs=epochs,
            callbacks=[*callbacks, *progress, _CallersSignals()],
            barebones=True,
            plugins=[LightningEnvironment()],  # one process, even inside a SLURM or torchrun job
            default_root_dir=Path(__file__).parent,  # under SLURM, Lightning resumes any hpc_ckpt that it finds there
        )
        trainer.fit(module, datamodule=data)
