"""A new problem needs its own code and a line in the registry, and no change to anything that is shared."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from vptorch import InputError, metrics
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.problems import registry
from vptorch.problems.classification.structure import Classes
from vptorch.problems.perceptron import one_column_each
from vptorch.problems.scaling import Scaling
from vptorch.problems.settings import PerceptronSettings
from vptorch.problems.vectors import VectorProblem
from vptorch.training import PerceptronModule


@dataclass(frozen=True, kw_only=True)
class ThresholdSettings(PerceptronSettings):
    limit: float = 0.0


@dataclass
class Threshold(VectorProblem):
    """Whether a number lies above a limit."""

    settings: ThresholdSettings
    scaling: Scaling
    columns = None

    name = task = "threshold"
    settings_class = ThresholdSettings
    opened_by, unit, batches_per_epoch = "load_model", "numbers", 8

    def __post_init__(self):
        self.structure = Classes(len(self.scaling) + 1, 2)

    @classmethod
    def fit(cls, examples, settings, device=None):
        problem = cls(settings, Scaling.fit(examples.features, centre=True, stretch=True, intercept=True))
        return problem, problem.evaluation(examples)[0]

    def encode(self, examples):
        return Batch(self.scaled(examples, np.float32), torch.arange(len(examples) + 1))

    def outputs(self, decoded, examples):
        return np.array(["below", "above"])[torch.cat(decoded).numpy()]

    def evaluation(self, examples):
        above = torch.from_numpy(examples.targets.astype(float) > self.settings.limit)
        return replace(self.encode(examples), targets=above.long()), metrics.Accuracy()

    def measure(self, metric, decoded, batch):
        metric.update(decoded, batch.gold)

    def adaptive_defaults(self):
        return Rule(damping=10.0)

    def output_columns(self):
        return one_column_each(["below", "above"])

    def state(self):
        return {}, {"scaling": vars(self.scaling)}

    @classmethod
    def restore(cls, settings, values, tensors):
        return cls(settings, Scaling(**tensors["scaling"]))


def test_a_registered_problem_has_every_command(run, monkeypatch):
    monkeypatch.setitem(registry.PROBLEMS, "threshold", f"{__name__}:Threshold")
    Path("numbers").write_text("".join(f"{number} 1:{number}\n" for number in [1, 2, 3, 7, 8, 9] * 9))
    data = ["--data.train=numbers", "--data.task=threshold"]
    assert "accuracy 100.00" in run("fit", *data, "--model.limit=5", "--output=model")
    assert "accuracy 100.00" in run("test", "model", "--data.test=numbers")
    assert run("predict", "model", stdin="1:0\n1:12\n") == "1:0 below\n1:12 above\n"
    assert "threshold model with 3 features" in run("inspect", "model")
    [checkpoint] = Path("lightning_logs").rglob("*.ckpt")
    assert "accuracy 100.00" in run("fit", *data, "--ckpt_path", checkpoint, "--trainer.max_epochs=12")
    assert "it is for threshold" in run("fit", "--data.dataset=sample", "--model.limit=5", fails=True)
    assert "it is for tagging" in run("fit", *data, "--model.order=2", fails=True)


def test_a_setting_that_no_problem_has_is_refused():
    with pytest.raises(InputError, match="there is no setting 'feature'"):
        PerceptronModule(feature="auto")
