"""Calibrated probabilities and precision targets, on data whose true probabilities are known."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import SAMPLE, X, Y, data, fitted, trainer
from oracles import spans_of, write_spans
from scipy.stats import binomtest
from sklearn.ensemble import StackingClassifier
from sklearn.metrics import log_loss

from vptorch import Classifier, InputError, Tagger
from vptorch.problems.calibration import Calibration, Predictions, best_temperature, reliability, with_threshold
from vptorch.training import GradientModule, PerceptronModule, TaggingDataModule

CHANCES = {"sure": 1.0, "likely": 0.8, "even": 0.6, "rare": 0.1, "never": 0.0}  # that a word is a name


def noisy(count, seed, scheme="IOB2"):
    draw = random.Random(seed)
    sentences = [[word for word in draw.choices(list(CHANCES), k=2) for word in (word, "and")] for _ in range(count)]
    spans = [[("X", at, at) for at in (0, 2) if draw.random() < CHANCES[words[at]]] for words in sentences]
    return sentences, [write_spans(own, 4, scheme) for own in spans]


def write(path, sentences, tags):
    rows = ("".join(map("{} {}\n".format, *row)) for row in zip(sentences, tags, strict=True))
    Path(path).write_text("\n".join(rows))
    return path


def precision(predicted, gold):
    pairs = [(set(spans_of(ours)), set(spans_of(right))) for ours, right in zip(predicted, gold, strict=True)]
    return sum(len(ours & right) for ours, right in pairs) / sum(len(ours) for ours, _ in pairs)


def test_the_temperature_that_made_the_data_is_found():
    draw = np.random.default_rng(0)
    scores = draw.normal(0, 20, 20_000)
    signs = np.where(draw.random(len(scores)) < 1 / (1 + np.exp(-scores / 7)), 1, -1)

    def found(signed):
        return best_temperature(lambda temperature: (1 + np.tanh(signed / temperature / 2)) / 2)

    assert found(signs * scores) == pytest.approx(7, rel=0.05)
    for scale in (1, 40, 900):  # with every score far from 0, the loss is flat at lower temperatures
        assert found(np.array([scale] * 990 + [-scale] * 10)) == pytest.approx(scale / np.log(990 / 11), rel=0.03)
    assert 1 / (1 + np.exp(-5 / found(np.full(8, 5.0)))) == pytest.approx(0.9, abs=0.01)  # eight right answers


@pytest.mark.parametrize("rule", ["adaptive", "classic"])
def test_calibrated_probabilities_come_true(rule):
    tagger = Tagger(["word[0]"], rule=rule).fit(*noisy(2000, 0))
    for method in (tagger.predict_marginals, lambda X: tagger.predict_spans(X, probability=True)):
        with pytest.raises(InputError, match=r"call calibrate\(X, y\)"):
            method([["sure"]])
    before, test = tagger.predict(noisy(50, 2)[0]), noisy(2000, 2)
    tagger.calibrate(*noisy(2000, 1)).save("model")
    loaded = Tagger.load("model")
    assert (loaded.calibration_, loaded.predict(noisy(50, 2)[0])) == (tagger.calibration_, before)
    found = loaded.reliability(*test)
    assert found["error"] < 0.08
    spans = loaded.predict_spans(test[0], probability=True)
    assert sum(row["count"] for row in found["bins"]) == sum(map(len, spans))
    right = sum(row["count"] * row["right"] for row in found["bins"]) / sum(map(len, spans))
    assert right == pytest.approx(precision(loaded.predict(test[0]), test[1]))
    loaded.partial_fit(*noisy(9, 3))
    assert loaded.calibration_ is None


def test_reliability_by_hand():
    found = reliability(Predictions(np.array([0.95, 1.0, 0.25]), np.array([True, False, False]), None, None))
    assert [(row["low"], row["count"], row["right"]) for row in found["bins"]] == [(0.2, 1, 0), (0.9, 2, 0.5)]
    assert found["error"] == pytest.approx((0.25 + 2 * 0.475) / 3)


@pytest.mark.parametrize("cluster", [1, 10])
def test_the_interval_covers_the_true_precision(cluster):
    """Probabilities are uniform and true, so above a threshold t the precision is (1 + t) / 2. Clusters are copies."""
    draw, covered, precisions = np.random.default_rng(0), 0, []
    for _ in range(200):
        probabilities = draw.random(1500)
        right = (draw.random(1500) < probabilities).repeat(cluster)
        found = Predictions(probabilities.repeat(cluster), right, np.arange(len(right)), np.ones(len(right), int))
        chosen = with_threshold(Calibration(1.0), found, 0.8)
        true = (1 + chosen.threshold) / 2
        covered += chosen.precision_interval[0] <= true <= chosen.precision_interval[1]
        precisions.append(true)
        assert chosen.precision == pytest.approx(right[found.probabilities >= chosen.threshold].mean())
    assert covered >= 184
    assert 0.8 <= np.quantile(precisions, 0.05) < np.median(precisions) < 0.87


def test_the_interval_is_clopper_and_pearsons():
    right = np.arange(29) > 1
    found = Predictions(np.full(29, 0.9), right, np.arange(29), np.full(29, 2))
    chosen = with_threshold(Calibration(1.0), found, 0.5)
    assert chosen.precision_interval == pytest.approx(tuple(binomtest(27, 29).proportion_ci()))
    assert (chosen.threshold, chosen.recall) == (0, 27 / 58)


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES"])
def test_a_precision_target_holds_on_new_data(scheme):
    (sentences, gold), held_out = noisy(1500, 2, scheme), noisy(1500, 1, scheme)
    tagger = Tagger(["word[0]"], scheme=scheme).fit(*noisy(2000, 0, scheme), validation=held_out)
    everything = tagger.predict_spans(sentences, probability=True)
    assert precision(tagger.predict(sentences), gold) < 0.93
    tagger.calibrate(*held_out, precision=0.95).save("model")
    tagger = Tagger.load("model")
    predicted, chosen = tagger.predict(sentences), tagger.calibration_
    assert precision(predicted, gold) >= 0.95
    assert chosen.precision == pytest.approx(precision(tagger.predict(held_out[0]), held_out[1]))
    assert 0.2 < chosen.recall < chosen.recall_without_threshold
    assert tagger.score(*held_out) == pytest.approx(2 / (1 / chosen.precision + 1 / chosen.recall))
    assert list(map(tagger.predict_single, sentences[:30])) == predicted[:30]
    for probability in (False, True):
        spans = tagger.predict_spans(sentences, probability=probability)
        assert [{(kind, a, b - 1) for kind, a, b, _ in row} for row in spans] == [set(spans_of(x)) for x in predicted]
    assert list(map(len, tagger.predict_spans(sentences, threshold=0))) == list(map(len, everything))
    forced = write_spans([("X", 0, 0)], 2, scheme)[0]
    assert spans_of(tagger.predict([["even", "and"]], forced=[[forced, None]])[0])
    with pytest.raises(InputError, match="prune first"):
        tagger.save("small", prune=0.1)


def test_what_cannot_be_calibrated_is_refused():
    tagger = Tagger(vote=True).fit(*noisy(300, 0), validation=noisy(300, 1))
    before = tagger.calibration_
    for arguments, message in [
        (([], []), "holds no tokens"),
        (([[]], [[]]), "holds no tokens"),
        (([["sure"]], None), "y is None"),
        (([["sure"]], [[None]]), "this token has no tag"),
        ((*noisy(9, 1), 95), "such as 0.95"),
        ((*noisy(9, 1), 0.95), "cannot show a precision of 95.0%.* at least 72 spans"),
    ]:
        with pytest.raises(InputError, match=message):
            tagger.calibrate(*arguments)
    assert tagger.calibration_ == before
    for mode in ("last", "voted"):
        with pytest.raises(InputError, match="mode"):
            tagger.predict_marginals([["sure"]], mode)
    tagger.save("small", prune=0.1)
    assert Tagger.load("small").calibration_ is None  # its weights are others
    plain = Tagger().fit([["a", "b"]], [["x", "y"]]).calibrate([["a", "b"]], [["x", "unseen"]])
    assert set(plain.predict_marginals([["a"]])[0][0]) == {"x", "y"}
    with pytest.raises(InputError, match="needs a tagger of spans"):
        plain.calibrate([["a"]], [["x"]], precision=0.9)


def test_classifier():
    classifier = Classifier().fit(X[:100], Y[:100])
    assert not hasattr(classifier, "predict_proba")
    with pytest.raises(InputError, match="call calibrate"):
        classifier.predict_proba(X)
    assert StackingClassifier([("ours", Classifier())], cv=2).fit(X, Y).stack_method_ == ["decision_function"]
    Classifier().fit(X[:100], Y[:100], validation=(X[100:], Y[100:])).save("model")
    classifier = Classifier.load("model")
    found = classifier.predict_proba(X[100:])
    np.testing.assert_array_equal(classifier.classes_[found.argmax(1)], classifier.predict(X[100:]))
    for factor in (0.5, 2):
        other = found**factor / (found**factor).sum(1, keepdims=True)
        assert log_loss(Y[100:], found) < log_loss(Y[100:], other)
    assert sum(row["count"] for row in classifier.reliability(X[100:], Y[100:])["bins"]) == 100
    for arguments in ((X[:0], Y[:0]), (X, Y + 9)):
        with pytest.raises(InputError, match="calibration needs"):
            classifier.calibrate(*arguments)


@pytest.mark.parametrize("kind", [PerceptronModule, GradientModule])
def test_a_trainer_calibrates_where_there_is_validation_data(kind):
    module = fitted(kind(), max_epochs=2)
    chosen = module.model().calibration
    module.trainer.save_checkpoint("end.ckpt")
    assert chosen is not None
    assert kind.load_from_checkpoint("end.ckpt", weights_only=True).model().calibration == chosen
    trainer(max_epochs=3).fit(module, data(train=SAMPLE / "train.txt"))
    assert module.model().calibration is None


def test_a_perceptron_head_needs_calibrating():
    module = fitted(GradientModule(head="perceptron"), TaggingDataModule.from_examples(noisy(200, 0)), max_epochs=1)
    with pytest.raises(InputError, match="calibrate"):
        module.predict_marginals([["sure"]])
    module.calibrate(*noisy(200, 1)).save("model")
    assert GradientModule.load("model").predict_marginals([["sure"]]) == module.predict_marginals([["sure"]])


def test_commands(run):
    train, dev, test = (write(name, *noisy(1500, seed)) for seed, name in enumerate(["train", "dev", "test"]))
    fit = ["fit", "--data.train", train, '--model.features=["word[0]"]']
    run(*fit, "--output=model")
    assert "vptorch calibrate" in run("predict", "model", test, "--probabilities", fails=True)
    assert "temperature" in run("calibrate", "model", dev)
    tagger, (sentences, gold) = Tagger.load("model"), noisy(1500, 2)

    record = json.loads(run("predict", "model", test, "--probabilities", "--spans", "--jsonl").splitlines()[0])
    marginals = tagger.predict_marginals_single(sentences[0])
    expected = [token[tag] for token, tag in zip(marginals, record["predicted"], strict=True)]
    assert record["probabilities"] == pytest.approx(expected, abs=1e-4)
    assert [max(token.values()) for token in record["marginals"]] == record["probabilities"]
    spans = tagger.predict_spans(sentences[:1], probability=True)[0]
    assert [span["probability"] for span in record["spans"]] == pytest.approx([x.probability for x in spans], abs=1e-4)
    scored = run("score", stdin=run("predict", "model", test))
    for extras in ([], ["--margins"], ["--margins", "--spans", "--kbest=2"], ["--spans"], ["--jsonl"]):
        assert run("score", stdin=run("predict", "model", test, "--probabilities", *extras)) == scored
    assert run("predict", "model", test, "--probabilities").split()[3] == f"{expected[0]:.3f}"

    found = json.loads(run("test", "model", "--data.test", test, "--reliability", "--json"))["reliability"]
    assert found == tagger.reliability(sentences, gold)
    assert f"calibration error {found['error']:.4f}" in run("test", "model", "--data.test", test, "--reliability")

    assert "give --data.validation" in run(*fit, "--precision=0.95", fails=True)
    report = run(*fit, "--data.validation", dev, "--precision=0.95", "--max_bytes=3000", "--output=strict")
    assert str(Tagger.load("strict").calibration_) in report
    assert sum(path.stat().st_size for path in Path("strict").iterdir()) <= 3000
    assert json.loads(run("test", "strict", "--data.test", test, "--json"))["precision"] >= 0.95
    assert "saved without" in run(*fit, "--data.validation", dev, "--precision=0.9999", "--output=kept", fails=True)
    assert Tagger.load("kept").calibration_.target is None


def test_commands_for_vectors(run):
    rows = (f"{label} 1:{row[0]} 2:{row[1]} 3:{row[2]} # note\n" for label, row in zip(Y, X, strict=True))
    Path("rows").write_text("".join(rows))
    run("fit", "--data.task=classification", "--data.train=rows", "--data.validation=rows", "--output=model")
    lines = run("predict", "model", "rows", "--probabilities")
    assert run("score", stdin=lines) == run("score", stdin=run("predict", "model", "rows"))
    assert 1 / 3 < float(lines.partition("probability=")[2].split()[0]) <= 1
    assert "calibration error" in run("test", "model", "--data.test=rows", "--reliability")
    Path("queries").write_text("1 qid:1 1:2\n0 qid:1 1:1\n")
    run("fit", "--data.task=ranking", "--data.train=queries", "--data.validation=queries", "--output=ranker")
    for command in (["predict", "ranker", "queries", "--probabilities"], ["calibrate", "ranker", "queries"]):
        assert "this is a ranking model" in run(*command, fails=True)
