"""Running a Trainer as a library call: no output, no files, and nothing left changed."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from tqdm.auto import tqdm

from vptorch.tasks.model import Model


@contextmanager
def hushed() -> Iterator[None]:
    """Hide Lightning's notices and tips. Warnings still show."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")  # torch's deprecation notice to Lightning
            warnings.filterwarnings("ignore", ".*tensorboardX")  # says that the default logger writes CSV
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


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
        self.best: Model | None = None

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.scores.append(next(iter(module.figures.values())))
        waited = self.scores[::-1].index(max(self.scores))  # of equals, the later has averaged more
        if not waited:
            model = module.model()
            self.best = replace(model, last=model.last.clone())
        trainer.should_stop = len(self.scores) - 1 - self.scores.index(max(self.scores)) >= self.patience


def fit_quietly(
    module: LightningModule, data: LightningDataModule, epochs: int, device: torch.device, *callbacks: Callback
) -> None:
    interrupt_handler = signal.getsignal(signal.SIGINT)
    with hushed(), warnings.catch_warnings(action="ignore", category=PossibleUserWarning):
        trainer = Trainer(
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index or 0],
            max_epochs=epochs,
            callbacks=[*callbacks, _Progress()] if sys.stderr.isatty() else list(callbacks),
            barebones=True,
            plugins=[LightningEnvironment()],  # one process, even inside a SLURM or torchrun job
        )
        try:
            trainer.fit(module, datamodule=data)
        except SystemExit:
            if trainer.interrupted and not trainer.received_sigterm:  # Lightning turns Ctrl-C into an exit
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGINT, interrupt_handler)
                raise KeyboardInterrupt from None
            raise
