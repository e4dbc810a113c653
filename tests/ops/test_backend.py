"""`backend="torch"` runs the definitions alone, and learns and predicts as the kernels do."""

import numpy as np
import pytest
import torch
from helpers import SAMPLE
from oracles import random_corpus

import vptorch
from vptorch.ops import step
from vptorch.ops.chain import fused_numba, viterbi_numba
from vptorch.problems.classification import structure as classification
from vptorch.problems.ranking import structure as ranking
from vptorch.problems.settings import MODES

X, Y = random_corpus(0, 60, ["O", "B-x", "I-x", "B-y"], 7)
POINTS = np.random.default_rng(0).integers(-2, 3, (60, 4)).astype(float)
LABELS = (POINTS[:, 0] > 0) + 2 * (POINTS[:, 1] > 0)


@pytest.fixture
def break_kernels(monkeypatch):
    def break_kernels():
        for module, names in {
            fused_numba: ["_decode"],
            viterbi_numba: ["search_range", "share_count"],
            step: ["step_cells"],
            classification: ["class_update"],
            ranking: ["ranking_update"],
        }.items():
            for name in names:
                monkeypatch.setattr(module, name, None)

    return break_kernels


def everything(tagger):
    few = X[:5]
    found = [tagger.predict(few, mode) for mode in MODES]
    return [
        *found,
        tagger.predict_kbest(few, 3),
        tagger.predict_spans(few),
        tagger.vote_shares(few),
        tagger.score(X, Y),
    ]


@pytest.mark.parametrize("options", [{}, {"order": 2}, {"batch_size": 1}])
def test_tagger(options, break_kernels):
    options = options | {"epochs": 2, "vote": True}
    expected = vptorch.Tagger(**options).fit(X, Y)
    results = everything(expected)
    break_kernels()
    found = vptorch.Tagger(backend="torch", **options).fit(X, Y)
    assert torch.equal(found.model_.last, expected.model_.last)
    assert torch.equal(found.model_.averaged, expected.model_.averaged)
    assert everything(found) == results
    for call in (lambda: expected.predict(X), lambda: expected.predict_kbest(X, 2), lambda: expected.fit(X, Y)):
        with pytest.raises(TypeError):
            call()
    assert expected.set_params(backend="torch").predict(X[:5]) == results[0]


def test_classifier_and_ranker(break_kernels):
    def weights(**options):
        classifier = vptorch.Classifier(**options).fit(POINTS, LABELS)
        ranker = vptorch.Ranker(**options).fit(POINTS, LABELS, np.arange(60) // 5)
        return classifier.model_.averaged, ranker.model_.averaged

    expected = weights()
    break_kernels()
    torch.testing.assert_close(weights(backend="torch"), expected, rtol=0, atol=0.005)


def test_commands(run, break_kernels):
    def outputs(backend):
        data = "--data.train", SAMPLE / "test.txt", "--trainer.max_epochs", 1
        run("fit", *data, "--model.backend", backend, "--output", backend)
        tested = run("test", backend, "--data.test", SAMPLE / "validation.txt", "--model.backend", backend)
        return tested, run("predict", backend, SAMPLE / "validation.txt", "--margins", "--backend", backend)

    expected = outputs("auto")
    break_kernels()
    assert outputs("torch") == expected


def test_reduced_matmul_precision_changes_nothing(monkeypatch):
    """ "medium" lets a CPU with the units round a float32 product's inputs to bfloat16, which is emulated here."""
    expected, multiply = vptorch.Tagger().fit(X, Y).model_.averaged, torch.Tensor.__matmul__

    def rounding(left, right):
        return multiply(*(x.bfloat16().float() if x.dtype == torch.float32 else x for x in (left, right)))

    monkeypatch.setattr(torch.Tensor, "__matmul__", rounding)
    assert not torch.equal(vptorch.Tagger(backend="torch").fit(X, Y).model_.averaged, expected)
    torch.set_float32_matmul_precision("medium")
    try:
        assert torch.equal(vptorch.Tagger(backend="torch").fit(X, Y).model_.averaged, expected)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_unknown_backend():
    with pytest.raises(vptorch.InputError, match="backend must be one of 'auto', 'torch'"):
        vptorch.Tagger(backend="triton").fit(X, Y)


def test_doctor_without_a_card(run):
    report = run("doctor", "--device", "cpu")
    assert f"vptorch {vptorch.__version__}" in report
    assert report.count(" ms\n") == 3
