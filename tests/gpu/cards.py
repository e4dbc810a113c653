"""Fixtures for `test_cuda_*.py`, which run on a card or, from `test_simulated.py`, on the simulated one."""

import logging
import os

import pytest
import torch

from vptorch.learner import capture
from vptorch.ops import trust

CARD = torch.device("cuda", 0)
simulated = pytest.mark.skipif(not os.environ.get("SIMULATE_CUDA"), reason="needs the simulated card")


@pytest.fixture(autouse=True)
def _no_silent_fallback(request, caplog):
    """A card that gave up its kernels or graphs would pass most tests, so only those that ask for it may."""
    yield
    trust._failed.clear()
    if "notices" not in request.fixturenames:
        assert not [record.getMessage() for record in caplog.get_records("call") if record.name == "vptorch"]


@pytest.fixture
def notices(caplog, monkeypatch):
    """Starts from a card that has had no checks. Returns a function that lists what the user has been told."""
    monkeypatch.setattr(trust, "_passed", set())
    monkeypatch.setattr(capture, "_replays_work", {})
    caplog.set_level(logging.WARNING, "vptorch")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "vptorch"]


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")
