"""Checkpoints that survive a crash, a full disk, Ctrl-C and SIGTERM."""

import io
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from vptorch.data.files import write_atomically


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning stages a checkpoint in the temporary folder, and moving it from another file system is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        torch.save(checkpoint, content := io.BytesIO())
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), content.getbuffer(), scratch="checkpoint")


def settle_counters(loop: dict[str, Any], epochs: int, steps: int, steps_per_epoch: float) -> None:
    """Write a checkpoint's loop counters as they stand between two steps, after whole `epochs` and further `steps`.

    Lightning's own depend on the hook that saves, and drift: a run that is resumed twice, or after `max_steps`, would
    gain or lose steps.
    """
    if steps >= steps_per_epoch:
        epochs, steps = epochs + 1, 0
    begun, batches = epochs + bool(steps), loop["epoch_loop.batch_progress"]
    for counters in loop["epoch_progress"].values():
        counters.update(ready=begun, started=begun, processed=epochs, completed=epochs)
    for name, count in {"total": batches["total"]["processed"], "current": steps}.items():
        batches[name] = dict.fromkeys(batches[name], count)
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation.update({name: dict.fromkeys(validation[name], 0) for name in ("total", "current")})
    batches["is_last_batch"] = validation["is_last_batch"] = False


class SaveOnSignal(Callback):
    """On Ctrl-C or SIGTERM, finish the step, write `last.ckpt` beside the other checkpoints, and exit.

    A second Ctrl-C stops at once. With checkpointing off, signals are left to Lightning.
    """

    def __init__(self) -> None:
        self._signal = 0
        self._handlers: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._signal = 0
        if trainer.checkpoint_callback is not None and threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}

    def _note(self, number: int, frame: Any) -> None:
        if self._signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if not self._handlers:
            return
        number = self._signal
        if trainer.world_size > 1:  # a signal may reach one rank alone
            number = int(
                trainer.strategy.reduce(torch.tensor(number, device=trainer.strategy.root_device), reduce_op="max")
            )
        if number:
            path = f"{getattr(trainer.checkpoint_callback, 'dirpath', None) or trainer.default_root_dir}/last.ckpt"
            trainer.save_checkpoint(path, weights_only=False)
            if trainer.is_global_zero:
                print(f"Stopped after step {trainer.global_step}. Resume with --ckpt_path {path}", file=sys.stderr)
            raise SystemExit(128 + number)

    def on_train_end(self, *_: Any) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._handlers = {}

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


class OccasionalCheckpoint(ModelCheckpoint):
    """Lightning's default checkpoint, except that an epoch within `SECONDS` of the last save is saved only if final.

    A perceptron's epoch can take less time than writing its checkpoint.
    """

    SECONDS = 20.0
    _saved_at = 0.0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        final = (
            trainer.should_stop
            or trainer.current_epoch + 1 == trainer.max_epochs
            or trainer.global_step == trainer.max_steps
        )
        if trainer.strategy.broadcast(final or time.monotonic() > self._saved_at + self.SECONDS):
            super().on_train_epoch_end(trainer, module)
            self._saved_at = time.monotonic()
