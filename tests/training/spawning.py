"""Run by `test_gradient_training`: two processes that Lightning spawns or forks train as one does."""

import sys

import torch
import torch.distributed as dist
from pytorch_lightning import Callback, Trainer

from vptorch.training import GradientModule, PerceptronModule, TaggingDataModule


class DenseOnly(Callback):
    """Like NCCL, and unlike gloo, takes no sparse tensor. DDP's own reductions show in the profile."""

    def on_train_batch_start(self, *_):
        self.profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]).__enter__()

    def on_train_batch_end(self, trainer, module, *_):
        self.profile.__exit__(None, None, None)
        names = {event.name for event in vars(self).pop("profile").events() if event.name.startswith("gloo:")}
        assert bool(names) == dist.is_initialized()
        assert not any("sparse" in name for name in names), names


def trained(module, **options):
    data = TaggingDataModule(dataset="sample", batch_size=89)  # the last batch has one sentence
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", max_epochs=2, callbacks=[DenseOnly()], **quiet, **options)
    trainer.fit(module, data)
    return module


def weights(module):
    if isinstance(module, PerceptronModule):
        return module.model().averaged
    return module.model().problem.state_dict()


if __name__ == "__main__":
    torch.set_num_threads(2)
    torch.ones(10**7).sum()  # the parent's threads are running when it forks
    kinds = (PerceptronModule, GradientModule)
    together = [trained(kind(dropout=0), strategy=sys.argv[1], devices=2) for kind in kinds]
    for kind, module in zip(kinds, together, strict=True):
        torch.testing.assert_close(weights(module), weights(trained(kind(dropout=0))), rtol=0, atol=1e-4)
        module.save(kind.__name__)
    print("equal to one process")
