"""Lightning modules and data modules: the one place that knows Lightning's Trainer."""

from vptorch.training.datamodule import PerceptronDataModule, TaggingDataModule
from vptorch.training.gradient import GradientModule
from vptorch.training.perceptron import PerceptronModule

__all__ = ["GradientModule", "PerceptronDataModule", "PerceptronModule", "TaggingDataModule"]
