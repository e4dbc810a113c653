"""Checkpoints that survive a crash, a full disk and a second writer."""

import io
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from vptorch.data.writing import replace_file, sole_writer
from vptorch.errors import InputError


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning stages a checkpoint in the temporary folder, and moving it from another file system is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        torch.save(checkpoint, content := io.BytesIO())
        try:
            with sole_writer(Path(path).parent):
                replace_file(Path(path), content.getbuffer())
        except OSError as error:
            raise type(error)(
                error.errno,
                f"cannot write the checkpoint {path}: {error.strerror}. Make room there, choose another folder "
                "(--trainer.default_root_dir, or the callback's dirpath), or set --trainer.enable_checkpointing false",
            ) from None

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
        try:
            return super().load_checkpoint(path, *arguments, **options)
        except (FileNotFoundError, PermissionError, MemoryError):
            raise
        except Exception as error:  # torch raises many unrelated types
            raise InputError(
                f"cannot open the checkpoint {path}: it is damaged, or is not a vptorch checkpoint. Name an earlier "
                "one, or remove it and start anew"
            ) from error


def saved_state(checkpoint: Any) -> dict[str, Any]:
    """Return what a module's `get_extra_state` put in a checkpoint: at least the problem's "manifest" and "tensors"."""
    if isinstance(checkpoint, dict) and "network" in checkpoint:  # the gradient learner's, in formats 1 and 2
        manifest, tensors = checkpoint["network"]
        return {"manifest": manifest, "tensors": tensors}
    state = checkpoint.get("state_dict", {}).get("_extra_state") if isinstance(checkpoint, dict) else None
    if not isinstance(state, dict) or "manifest" not in state:
        raise InputError("it is not a vptorch checkpoint")
    return state


def newest_checkpoint(trainer: Trainer) -> Path | None:
    """Return the newest checkpoint of any run. Lightning's "last" looks only in the logger's new folder."""
    pattern, root = "checkpoints/*.ckpt", Path(trainer.default_root_dir)
    if logger := trainer.logger:
        pattern, root = f"*/{pattern}", Path(logger.save_dir or root, str(logger.name))
    return max(root.glob(pattern), key=lambda path: path.stat().st_mtime_ns, default=None)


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
