"""The gradient module under a Trainer: modes, clipping and several processes."""

import sys
from pathlib import Path

import pytest
import torch
from helpers import fitted, python
from pytorch_lightning import Callback

from vptorch.training import GradientModule


def test_a_loaded_network_trains_in_train_mode_and_ends_in_eval_mode():
    class Modes(Callback):
        def on_train_batch_start(self, trainer, module, *_):
            modes.update(part.training for part in module.modules())

    modes = set()
    fitted(GradientModule(), max_steps=1).save("model")
    module = fitted(GradientModule.load("model"), max_epochs=2, callbacks=[Modes()])
    assert (modes, module.network.training) == ({True}, False)


@pytest.mark.parametrize(("algorithm", "limit"), [("norm", 0.5), ("value", 0.05), ("norm", 1e6)])
def test_sparse_gradients_are_clipped_as_torch_clips_dense_ones(algorithm, limit):
    class Clipping(GradientModule):
        def configure_gradient_clipping(self, *arguments, **options):
            copies = [torch.zeros_like(parameter) for parameter in self.parameters()]
            for copy, parameter in zip(copies, self.parameters(), strict=True):
                copy.grad = parameter.grad.to_dense().clone()
            unclipped = [copy.grad.clone() for copy in copies]
            getattr(torch.nn.utils, f"clip_grad_{algorithm}_")(copies, limit)
            super().configure_gradient_clipping(*arguments, **options)
            found = [parameter.grad.to_dense() for parameter in self.parameters()]
            torch.testing.assert_close(found, [copy.grad for copy in copies])
            clipped.append(not all(map(torch.allclose, found, unclipped)))

    clipped = []
    fitted(Clipping(), max_steps=3, gradient_clip_val=limit, gradient_clip_algorithm=algorithm)
    assert clipped == [limit < 1] * 3


def test_a_state_dict_fills_a_new_module(sample):
    trained, new = fitted(GradientModule("bilstm"), max_steps=3), GradientModule("bilstm")
    new.load_state_dict(trained.state_dict())
    assert new.predict(sample[2]) == trained.predict(sample[2])


@pytest.mark.parametrize("strategy", ["ddp_spawn", *(["ddp_fork"] if sys.platform == "linux" else [])])
def test_the_parent_keeps_what_its_processes_trained(strategy):
    assert python(Path(__file__).with_name("spawning.py"), strategy).endswith("equal to one process\n")
