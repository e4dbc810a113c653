"""Run by `test_scale` under Lightning's DDP launcher: each rank trains, and writes what it ends with."""

import sys

import torch
from pytorch_lightning import Trainer

from vptorch.training import GradientModule, PerceptronModule, TaggingDataModule

if __name__ == "__main__":
    for name, module in {
        "perceptron": PerceptronModule(vote=True, dropout=0),
        "gradient": GradientModule("bilstm"),
    }.items():
        data = TaggingDataModule(sys.argv[1], sys.argv[2], batch_size=89)  # the last batch has one sentence
        trainer = Trainer(
            accelerator="cpu", devices=int(sys.argv[3]), max_epochs=3, logger=False, enable_checkpointing=False
        )
        trainer.fit(module, data)
        counted = trainer.val_dataloaders.metric.total
        torch.save((module.state_dict(), module.figures, counted), f"{name}-{sys.argv[3]}-{trainer.global_rank}.pt")
