"""Lightning modules and data modules: the one place that knows Lightning's Trainer."""

from vptorch.training.datamodule import PerceptronDataModule, TaggingDataModule
from vptorch.training.module import PerceptronModule

__all__ = ["PerceptronDataModule", "PerceptronModule", "TaggingDataModule"]
