"""Dense vectors in the perceptron, gradient-trained taggers, and the comparison of both."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, SAMPLE, data, fitted, trainer
from oracles import random_corpus
from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch import InputError, Tagger, read_conll
from vptorch.comparison.summary import paired_bootstrap
from vptorch.data.sentences import text_of
from vptorch.nn import transformer
from vptorch.training import GradientModule


def test_own_vectors_carry_what_the_words_do_not():
    draw, (_, y) = np.random.default_rng(0), random_corpus(0, 120)
    X = [["w"] * len(row) for row in y]
    vectors = [np.eye(4)[["xyz".index(tag) for tag in row]] + draw.normal(0, 0.1, (len(row), 4)) for row in y]
    tagger = Tagger(vote=True).fit(X[:90], y[:90], vectors=vectors[:90])
    tagger.save("model")
    for mode in ("averaged", "voted"):
        assert Tagger.load("model").score(X[90:], y[90:], mode, vectors=vectors[90:]) > 0.95
    scaled = [torch.tensor(row) * 1024 for row in vectors]
    assert torch.equal(Tagger().fit(X[:90], y[:90], vectors=scaled[:90]).model_.averaged, tagger.model_.averaged)
    assert tagger.partial_fit([["new"]], [["x"]], vectors=[np.eye(4)[:1]]).score(X, y, vectors=vectors) > 0.95
    faults = {"needs the tokens' vectors": None, "size 4, got size 3": [np.ones((1, 3))], "NaN": [[[np.nan] * 4]]}
    for message, given in (faults | {"1 tokens but 2 vectors": [np.ones((2, 4))]}).items():
        with pytest.raises(InputError, match=message):
            tagger.predict([["w"]], vectors=given)


def test_word_vectors_equal_the_encoders_own_in_every_window(tiny_bert):
    encoder = transformer.Transformer.pretrained(tiny_bert, [-1])
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tiny_bert), encoder.model

    def expected(words):
        encoded = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        return model(**encoded).last_hidden_state[0, [encoded.word_ids().index(n) for n in range(len(words))]]

    long = [chr(97 + place % 26) for place in range(30)]
    text = text_of([["the", "cat", "sat"], [], long, ["", "x" * 40]])
    vectors = encoder(encoder.pieces(text), torch.from_numpy(text.offsets))
    torch.testing.assert_close(vectors[:3], expected(["the", "cat", "sat"]))
    windows = [
        expected(long[:14])[:10],
        expected(long[7:21])[3:10],
        expected(long[14:28])[3:5],
        expected(long[16:])[3:],
    ]
    torch.testing.assert_close(vectors[3:33], torch.cat(windows))
    assert vectors[33:].any(1).tolist() == [True, True]


def test_frozen_encoder_is_cached_and_checked(tiny_bert, sample, monkeypatch):
    monkeypatch.setattr("vptorch.nn.frozen.CACHE_FROM", 1)
    shutil.copytree(tiny_bert, "bert")
    first = Tagger(encoder="bert", epochs=2).fit(*sample[:2])
    first.save("model")
    assert Tagger.load("model").predict(sample[2]) == first.predict(sample[2])
    with monkeypatch.context() as patch:
        patch.delattr(transformer.Transformer, "forward")
        assert torch.equal(Tagger(encoder="bert", epochs=2).fit(*sample[:2]).model_.averaged, first.model_.averaged)
    transformers.BertModel(transformers.BertConfig.from_pretrained("bert")).save_pretrained("bert")
    with pytest.raises(InputError, match="has changed"):
        Tagger.load("model").predict(sample[2])
    with pytest.raises(InputError, match="cannot load the encoder"):
        Tagger(encoder="nowhere").fit(*sample[:2])


@pytest.mark.parametrize(
    ("config", "options", "least"),
    [
        ("linear-crf", [], 0.95),
        ("linear-crf", ["--model.head=perceptron"], 0.95),
        ("bilstm-crf", [], 0.7),
        ("bilstm-softmax", [], 0.7),
        ("bilstm-perceptron", [], 0.7),
        ("bert-frozen-crf", ["--model.pretrained=bert", "--model.learning_rate=0.03"], 0),
        ("bert-tuned-crf", ["--model.pretrained=bert", "--model.learning_rate=0.01", "--trainer.max_epochs=6"], 0.3),
        ("bert-frozen-perceptron", ["--model.encoder=bert"], 0.9),
    ],
)
def test_configs_train_save_and_predict(run, tiny_bert, config, options, least):
    shutil.copytree(tiny_bert, "bert")
    train = SAMPLE / "train.txt"
    report = run(
        "fit",
        "--config",
        f"configs/{config}.yaml",
        "--data.train",
        train,
        "--output",
        "model",
        "--trainer.max_epochs=6",
        *options,
    )
    if "tuned" in config:
        shutil.rmtree("bert")  # the model holds all of it
    scores = json.loads(run("score", "--json", stdin=run("predict", "model", train)))
    assert scores["f1"] >= least
    assert scores["accuracy"] > 0.7
    assert f"F1 {100 * scores['f1']:.2f}" in report
    assert f"F1 {100 * scores['f1']:.2f}" in run("test", next(Path().rglob("*.ckpt")), "--data.test", train)
    assert run("predict", "model", stdin="\n") == "\n"


@pytest.mark.parametrize("encoder", ["sparse", "bilstm"])
def test_gradient_training_resumes_exactly(encoder, sample):
    saver = ModelCheckpoint("checkpoints", every_n_train_steps=3, save_top_k=-1)
    whole = fitted(GradientModule(encoder), max_epochs=2, callbacks=[saver])
    resumed = fitted(GradientModule(encoder), ckpt_path="checkpoints/epoch=0-step=3.ckpt", max_epochs=2)
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)
    whole.save("model")
    assert GradientModule.load("model").predict([*sample[2], []]) == [*whole.predict(sample[2]), []]


def test_gradient_training_in_mixed_precision_with_partial_labels():
    Path("train").write_text("Ada B-PER\nsings ?\n\nhear O\nBo ?\nLee I-PER\n\n" * 8)
    module = GradientModule("bilstm", hidden_size=16)
    trainer(max_epochs=4, precision="bf16-mixed").fit(module, data(train="train", unknown="?", batch_size=2))
    assert module.predict([["hear", "Bo", "Lee"]]) == [["O", "B-PER", "I-PER"]]


def test_paired_bootstrap():
    right = (np.random.default_rng(0).random((2, 1, 400)) < [[[0.7]], [[0.75]]]).astype(int)
    first, other = (np.stack([row, row * 0 + 1, row * 0 + 1], 2) for row in right)
    gaps = (right[1] - right[0])[0]
    error, test = gaps.std() / 20, paired_bootstrap(first, other)
    assert test["difference"] == pytest.approx(gaps.mean())
    assert test["interval"] == pytest.approx(gaps.mean() + np.array([-1.96, 1.96]) * error, abs=0.005)
    assert test["p"] == pytest.approx(
        torch.special.erfc(torch.tensor(abs(gaps.mean()) / error / 2**0.5)).item(), abs=0.03
    )
    assert paired_bootstrap(first, first)["p"] == 1


def test_compare_resumes_and_keeps_corpus_text_as_text(run):
    Path("test.txt").write_text((SAMPLE / "test.txt").read_text().replace(". O", "<script>alert(1)</script> B-<img>"))
    config = {"seeds": [0], "data": {"dataset": "sample", "test": "test.txt"}, "systems": {"<b>full": None}}
    Path("plan.yaml").write_text(json.dumps(config))
    run("compare", "--config", "plan.yaml", "--output", "out")
    [done] = Path("out").rglob("run.json")
    written = done.stat().st_mtime_ns
    config["systems"]["weak"] = {
        "config": str(ROOT / "configs/linear-crf.yaml"),
        "model": {"features": ["word.suffix1[0]"]},
    }
    Path("plan.yaml").write_text(json.dumps(config))
    assert "weak" in run("compare", "--config", "plan.yaml", "--output", "out")
    assert done.stat().st_mtime_ns == written

    full, weak = json.loads(Path("out/results.json").read_text())["systems"]
    assert full["mean"] == pytest.approx(Tagger.load(done.parent / "model").score(*read_conll("test.txt")))
    assert weak["against_first"]["difference"] == pytest.approx(weak["mean"] - full["mean"])
    assert weak["against_first"]["p"] < 0.01
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(Path("out/report.html").read_text())
    assert "polyline" in tags
    assert not tags & {"script", "img", "b", "link"}
    assert {"<script>alert(1)</script>", "<b>full", "<img>"} <= set(text)
