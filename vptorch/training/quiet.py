"""Running a Trainer as a library call: no output, no files, and nothing left changed."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import LightningDataModule, LightningModule, Trainer
from pytorch_lightning.utilities.warnings import PossibleUserWarning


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


def fit_quietly(module: LightningModule, data: LightningDataModule, epochs: int, device: torch.device) -> None:
    interrupt_handler = signal.getsignal(signal.SIGINT)
    with hushed(), warnings.catch_warnings(action="ignore", category=PossibleUserWarning):
        trainer = Trainer(
            accelerator=device.type,
            devices=1 if device.type == "cpu" else [device.index or 0],
            max_epochs=epochs,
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
