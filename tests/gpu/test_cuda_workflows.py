"""Every estimator, mode, input kind and command on a card, against the CPU."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from cards import CARD, simulated
from helpers import ROOT
from oracles import random_corpus
from own_structures import CASES, BatchedPointers, pointers
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import MPSAccelerator
from pytorch_lightning.callbacks import EarlyStopping
from scipy import sparse

import vptorch
from vptorch.data.sentences import text_of
from vptorch.problems.settings import MODES
from vptorch.training import GradientModule, PerceptronModule, PredictionWriter, TaggingDataModule

X, Y = random_corpus(0, 6, ["O", "B-x", "I-x"], 3)
FEW = X[1:3]
POINTS = np.random.default_rng(0).integers(-2, 3, (12, 4)).astype(float)
WIDE = sparse.hstack([sparse.csr_array(POINTS), sparse.csr_array((12, 60))], "csr")
LABELS, QUERIES = (POINTS[:, 0] > 0) + 2 * (POINTS[:, 1] > 0), np.arange(12) // 3
VECTORS = [torch.eye(len(row), 3) for row in X]
DICTS = [[{"word": word, "length": len(row) / 2} for word in row] for row in X]


def on_both(estimator, *arguments, **options):
    """The estimator fitted on the card, and on the CPU."""
    estimators = (type(estimator)(**estimator.get_params() | {"device": name}) for name in ("cuda:0", "cpu"))
    found, expected = (one.fit(*arguments, **options) for one in estimators)
    assert found.model_.device == CARD
    assert found.model_.averaged.any()
    torch.testing.assert_close(found.model_.averaged.cpu(), expected.model_.averaged, rtol=1e-4, atol=0.002)
    return found, expected


def small_tagger(**options):
    return vptorch.Tagger(**{"epochs": 1, "batch_size": 3} | options)


def test_every_way_to_predict(tf32):
    found, expected = on_both(small_tagger(vote=True), X, Y, validation=(FEW, Y[1:3]))
    assert found.validation_scores_ == expected.validation_scores_
    for mode in MODES:
        assert found.predict(FEW, mode) == expected.predict(FEW, mode)
    forced = [["B-x", *[None] * (len(row) - 1)] for row in FEW]
    assert found.predict(FEW, forced=forced) == expected.predict(FEW, forced=forced)
    for method in ("predict_margins", "predict_spans", "vote_shares"):
        assert getattr(found, method)(FEW) == getattr(expected, method)(FEW)
    assert found.predict_kbest(FEW, 2) == expected.predict_kbest(FEW, 2)
    assert found.explain(X[0], 1) == expected.explain(X[0], 1)
    assert found.top_features() == expected.top_features()
    assert found.transition_features_ == expected.transition_features_

    found.save("model")
    found.save("pruned", prune=0.1)
    assert vptorch.Tagger.load("model").predict(X, "voted") == expected.predict(X, "voted")
    assert vptorch.Tagger.load("model", "cuda:0").predict(FEW) == expected.predict(FEW)
    found, expected = (one.partial_fit([["new", "word"]], [["B-y", "O"]]) for one in (found, expected))
    assert torch.equal(found.model_.averaged.cpu(), expected.model_.averaged)


@pytest.mark.parametrize(
    ("options", "sentences", "given"),
    [
        ({"order": 2}, X, {}),
        ({"rule": "classic", "batch_size": 1}, X, {}),
        ({"table_size": 50}, X, {}),
        ({"backend": "torch"}, X, {}),
        ({"features": ["word[0]", "word[1]@-1", "tag[-1] word[0]"]}, X, {}),
        ({}, X, {"vectors": VECTORS}),
        ({}, DICTS, {}),
        ({}, [[{"word": word} for word in row] for row in X], {}),
        ({}, [[{} for _ in row] for row in X], {}),
    ],
    ids=["order 2", "one at a time", "hashed", "plain torch", "pairs", "vectors", "dicts", "binary dicts", "empty"],
)
def test_every_kind_of_input(options, sentences, given, tf32):
    found, expected = on_both(small_tagger(**options), sentences, Y, **given)
    given = {name: values[:2] for name, values in given.items()}
    assert found.predict(sentences[:2], **given) == expected.predict(sentences[:2], **given)


@pytest.mark.parametrize(("sentences", "batch_size"), [(DICTS, 3), (X, 1)], ids=["dicts", "one at a time"])
def test_the_crf_loss(sentences, batch_size, tf32):
    found, expected = on_both(small_tagger(loss="crf", batch_size=batch_size), sentences, Y)
    [found], [expected] = (tagger.predict_marginals(sentences[:1]) for tagger in (found, expected))
    assert found == [pytest.approx(token, abs=0.002) for token in expected]


def test_partial_labels_and_weights():
    on_both(small_tagger(), X, [[None, *row[1:]] for row in Y], [1, 0.3] * 3)


def test_frozen_encoder(tiny_bert):
    found, expected = on_both(small_tagger(encoder=tiny_bert), X, Y)
    assert found.predict(FEW) == expected.predict(FEW)


@pytest.mark.parametrize("features", [POINTS, WIDE], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_classifier(features, kernel, tf32):
    size = {"batch_size": 6} if kernel == "linear" else {}
    found, expected = on_both(vptorch.Classifier(kernel, epochs=2, vote=True, **size), features, LABELS)
    for mode in MODES:
        np.testing.assert_allclose(*(one.decision_function(features, mode) for one in (found, expected)), atol=0.02)


@pytest.mark.parametrize("features", [POINTS, WIDE], ids=["dense", "sparse"])
def test_ranker(features, tf32):
    found, expected = on_both(vptorch.Ranker(epochs=2, vote=True), features, LABELS, QUERIES)
    for mode in MODES:
        np.testing.assert_allclose(*(one.predict(features, mode, QUERIES) for one in (found, expected)), atol=0.02)
    assert found.score(features, LABELS, QUERIES) == pytest.approx(expected.score(features, LABELS, QUERIES))


@pytest.mark.parametrize(("kind", "examples"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("options", [{}, {"table_size": 256}, {"batch_size": 1}], ids=str)
def test_a_users_structure(kind, examples, options, tf32):
    (inputs, outputs), unseen = examples(8), examples(4, seed=1)
    estimator = vptorch.StructuredPerceptron(kind(), **{"epochs": 2, "batch_size": 4, "vote": True} | options)
    found, expected = on_both(estimator, inputs, outputs, validation=unseen)
    assert torch.equal(found.model_.last.cpu(), expected.model_.last)
    assert found.validation_scores_ == expected.validation_scores_
    for mode in MODES:
        assert found.predict(unseen[0], mode) == expected.predict(unseen[0], mode)
    np.testing.assert_equal(*(one.predict_scores(unseen[0], "last") for one in (found, expected)))
    found.save("model")
    assert vptorch.StructuredPerceptron.load("model", kind, "cuda:0").predict(inputs) == expected.predict(inputs)


def test_a_batched_argmax_gets_its_scores_on_the_card(monkeypatch):
    devices, argmax_batch = set(), BatchedPointers.argmax_batch

    def noting_the_device(structure, inputs, scores):
        devices.add(scores.device)
        return argmax_batch(structure, inputs, scores)

    model = vptorch.StructuredPerceptron(BatchedPointers(), epochs=1, device="cuda:0").fit(*pointers(8))
    monkeypatch.setattr(BatchedPointers, "argmax_batch", noting_the_device)
    model.predict(pointers(8)[0])
    assert devices == {CARD}


@pytest.fixture
def corpus():
    rows = ("".join(f"{word} {tag}\n" for word, tag in zip(*pair, strict=True)) for pair in zip(X, Y, strict=True))
    Path("train.txt").write_text("\n".join(rows))
    return "train.txt"


def fitted(module, data, accelerator, steps, resume=None):
    trainer = Trainer(accelerator=accelerator, devices=1, max_steps=steps, logger=False, enable_checkpointing=False)
    trainer.fit(module, data, ckpt_path=resume)
    trainer.save_checkpoint("stop.ckpt")
    return module


@pytest.mark.parametrize(
    ("first", "second", "stream"), [("cpu", "cuda", False), ("cuda", "cpu", False), ("cuda", "cuda", True)]
)
def test_resuming_is_exact_on_any_device(first, second, stream, corpus):
    def trained(accelerator, steps, resume=None):
        data = TaggingDataModule(corpus, batch_size=3, stream=stream)
        return fitted(PerceptronModule(vote=True), data, accelerator, steps, resume).model()

    expected = trained("cpu", 3)
    trained(first, 1)
    found = trained(second, 3, "stop.ckpt")
    assert torch.equal(found.averaged.cpu(), expected.averaged)
    assert found.history.votes.tolist() == expected.history.votes.tolist()


@pytest.mark.parametrize("kind", ["CRF", "PerceptronHead", "SoftmaxHead"])
@pytest.mark.parametrize("device", [CARD, pytest.param(torch.device("mps:0"), marks=simulated)])
def test_heads(kind, device):
    def results(device):
        torch.manual_seed(0)
        head = getattr(vptorch.nn, kind)(3, ["O", "B-x", "I-x"])
        torch.nn.init.normal_(head.transitions)
        emissions, head = torch.randn(2, 3, 3).to(device).requires_grad_(), head.to(device)
        mask, tags = (torch.tensor(rows, device=device) for rows in ([[1, 1, 1], [1, 0, 1]], [[1, 2, 0], [0, 0, 1]]))
        (loss := head.loss(emissions, tags, mask)).backward()
        assert head.sample(emissions, 2, mask).device == device
        spans = [span[1:] for row in head.spans(emissions, mask) for span in row]
        decoded = head.decode(emissions, mask), *head.kbest(emissions, 2, mask), head.marginals(emissions, mask)
        return [tensor.detach().cpu() for tensor in (loss, emissions.grad, *decoded)], spans

    torch.testing.assert_close(results(device), results(torch.device("cpu")), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("encoder", ["sparse", "bilstm", "frozen", "tuned"])
def test_gradient_training(encoder, tiny_bert):
    options = {"encoder": encoder}
    if encoder in ("frozen", "tuned"):
        options = {"encoder": "transformer", "pretrained": tiny_bert, "freeze": encoder == "frozen"}
    data = TaggingDataModule.from_examples(text_of(X, Y), text_of(FEW, Y[1:3]), batch_size=3)
    module = fitted(GradientModule(**options), data, "cuda", 2)
    assert module.network.head.transitions.any()
    module.save("model")
    assert module.to(CARD).predict(FEW) == GradientModule.load("model").predict(FEW)


@simulated
@pytest.mark.parametrize("encoder", ["sparse", "bilstm"])
def test_gradient_training_on_an_apple_gpu(encoder, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr("lightning_fabric.accelerators.mps.MPSAccelerator.is_available", staticmethod(lambda: True))
    data = TaggingDataModule.from_examples(text_of(X, Y), text_of(FEW, Y[1:3]), batch_size=3)
    module = fitted(GradientModule(encoder), data, "mps", 2)
    assert module.network.head.transitions.any()
    assert "f1" in module.figures
    with pytest.raises(vptorch.InputError, match="accelerator='cpu'"):
        fitted(PerceptronModule(), data, "mps", 2)


@pytest.mark.parametrize("kind", [PerceptronModule, GradientModule])
def test_the_trainer_keeps_the_best_epoch_predicts_and_writes(kind, corpus):
    def results(accelerator):
        callbacks = [EarlyStopping("val_accuracy", mode="max"), PredictionWriter("out")]
        quiet = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
        trainer = Trainer(accelerator=accelerator, devices=1, max_epochs=2, callbacks=callbacks, **quiet)
        module, data = kind(dropout=0), TaggingDataModule(corpus, corpus, predict=corpus, batch_size=6)
        trainer.fit(module, data)
        return trainer.predict(module, data), Path("out").read_text(), module.monitor.best["epoch"]

    assert results("cuda") == results("cpu")


def test_an_encoder_a_head_and_an_optimizer_of_ones_own():
    example = runpy.run_path(str(ROOT / "scripts" / "examples" / "own_network.py"))
    classes = {"encoder": example["Convolution"], "head": example["CostlyCRF"]}
    data = TaggingDataModule.from_examples((X, Y), (FEW, Y[1:3]), predict=FEW, batch_size=3)
    module = fitted(GradientModule(**classes, optimizer=torch.optim.Adam), data, "cuda", 2)
    assert module.network.head.transitions.any()
    module.save("model")
    assert module.trainer.predict(module, data) == [GradientModule.load("model", **classes).predict(FEW)]


def test_commands(run, corpus):
    pytest.importorskip("jsonargparse")
    options = "--data.train", corpus, "--data.batch_size", 3, "--trainer.max_epochs", 1
    run("fit", *options, "--output", "on-card")  # the card is the default
    run("fit", *options, "--output", "on-cpu", "--trainer.accelerator", "cpu")
    assert torch.equal(*(vptorch.Tagger.load(name).model_.averaged for name in ("on-card", "on-cpu")))
    for command, split in {"validate": "--data.validation", "test": "--data.test"}.items():
        assert run(command, "on-card", split, corpus) == run(
            command, "on-cpu", split, corpus, "--trainer.accelerator=cpu"
        )
    options = "on-card", corpus, "--margins", "--spans", "--kbest", 2
    assert run("predict", *options, "--device", "cuda") == run("predict", *options)


def test_a_run_of_compare(corpus):
    """`compare` does its jobs in other processes, which a simulated card would not reach."""
    pytest.importorskip("jsonargparse")
    from vptorch.cli import trial
    from vptorch.comparison.jobs import Job, Partition, read_outcome

    def outcome(purpose, card):
        options = [f"--data.train={corpus}", f"--data.test={corpus}", "--trainer.max_epochs=1", "--data.batch_size=6"]
        options += ["--trainer.logger=false", "--trainer.enable_checkpointing=false"]
        Job(purpose, options, partition=Partition("test"), scheme="IOB2").write(Path(purpose))
        trial.perform(Path(purpose), card)
        return read_outcome(Path(purpose))

    check = outcome("check", None)
    assert (check["on_card"], check["alone"], len(check["cards"])) == (True, False, torch.cuda.device_count())
    assert outcome("test", 0)["device"] == "cuda:0"


def test_doctor(run, notices, monkeypatch, capsys):
    from vptorch.cli import diagnosis, main
    from vptorch.ops.chain import partition_triton

    monkeypatch.setattr(diagnosis, "TIMED_LATTICE", (1, 2, 17))
    monkeypatch.setattr(diagnosis, "TIMED_SENTENCES", 1)
    report = run("doctor", "--device", "cuda:0")
    assert (report.count(" ok in "), report.count(" ms\n"), notices()) == (6, 3, [])

    monkeypatch.setattr(partition_triton, "launch", lambda *_, **__: None)
    monkeypatch.setattr(diagnosis, "_timings", lambda device: [])
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "--device", "cuda:0"])
    [failure] = [line for line in capsys.readouterr().out.splitlines() if "FAILED" in line]
    assert "forward-backward" in failure


def test_a_sparse_table_is_dense_on_a_card(monkeypatch):
    monkeypatch.setattr("vptorch.problems.tagging.chain.SPARSE_FROM", [(0, 0)])
    tagger = small_tagger().fit(X, Y)
    table, tags = tagger.model_.averaged[:], tagger.predict(FEW)
    assert tagger.set_params(device="cuda:0").predict(FEW) == tags
    assert torch.equal(tagger.model_.averaged.cpu(), table)
    assert torch.equal(small_tagger(device="cuda:0").fit(X, Y).model_.averaged.cpu(), table)


def test_word_vectors_and_a_teacher():
    Path("vectors.txt").write_text("O0 1 0\nB-x1 0 1\nn2 1 1\n")
    small_tagger(loss="crf", epochs=5).fit(X, Y).save("teacher")
    on_both(small_tagger(word_vectors="vectors.txt"), X, Y, raw=FEW, teacher="teacher")
