"""A user's own structure gets all that the built-in ones do."""

import json
import pickle
import shutil
import sys
from collections import Counter
from pathlib import Path

import datasets
import own_structures
import pytest
import torch
from helpers import assert_same_state, fitted, python, trainer
from own_structures import CASES, BatchedPointers, Pointers, Topics, Words, pointers, topics, words
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.cli import LightningCLI
from sklearn.model_selection import GridSearchCV

from vptorch import InputError, StructuredPerceptron, Tagger, check_structure
from vptorch.problems.custom.rows import KeyedRows, NamedRows
from vptorch.problems.settings import MODES
from vptorch.training import PerceptronDataModule, PerceptronModule

every_case = pytest.mark.parametrize(("kind", "examples"), CASES.values(), ids=CASES)


def naive_hypotheses(structure, X, y, epochs, margin=0.0):
    """Collins's perceptron over dicts: a copy of the weights after each example."""
    weights, copies = Counter(), []
    for text, gold in list(zip(X, y, strict=True)) * epochs:
        features, right = structure.features(text), set(structure.factors(text, gold))
        scores = naive_scores(features, weights)
        scores = {span: score + (-margin if span in right else margin) / 2 for span, score in scores.items()}
        for span in structure.factors(text, structure.argmax(text, scores)):
            weights.subtract(features[span])
        for span in right:
            weights.update(features[span])
        copies.append(weights.copy())
    return copies


def naive_scores(features, weights):
    return {span: sum(weights[name] for name in names) for span, names in features.items()}


@pytest.mark.parametrize("margin", [0, 3])
def test_classic_rule_is_the_naive_perceptron(margin):
    (X, y), structure = words(), Words()
    copies = naive_hypotheses(structure, X, y, 2, margin)
    model = StructuredPerceptron(structure, "classic", 2, 1, True, shuffle=False, margin=margin).fit(X, y)
    unseen = words(8, seed=1)[0]
    results = model.predict_scores(unseen, "last"), model.predict_scores(unseen), model.predict(unseen, "voted")
    for text, last, averaged, voted in zip(unseen, *results, strict=True):
        each = [naive_scores(structure.features(text), weights) for weights in copies]
        assert last == each[-1]
        assert averaged == pytest.approx({span: sum(one[span] for one in each) / len(each) for span in last}, abs=1e-5)
        ballots = [set(structure.factors(text, structure.argmax(text, scores))) for scores in each]
        votes = {span: sum(1 if span in ballot else -1 for ballot in ballots) for span in last}
        assert voted == structure.argmax(text, votes)


@every_case
@pytest.mark.parametrize("options", [{}, {"table_size": 1 << 14}, {"batch_size": 1}], ids=str)
def test_learns_saves_and_loads(kind, examples, options):
    (X, y), (unseen, gold) = examples(150), examples(30, seed=1)
    check_structure(kind(), X[:20], y[:20])
    model = StructuredPerceptron(kind(), vote=True, **options).fit(X, y)
    assert model.score(unseen, gold) > 0.85
    model.save("model")
    loaded = StructuredPerceptron.load("model", kind)
    assert loaded.get_params() | {"structure": None} == model.get_params() | {"structure": None}
    for mode in MODES:
        assert loaded.predict(unseen[:8], mode) == model.predict(unseen[:8], mode)
    assert pickle.loads(pickle.dumps(loaded)).predict(unseen) == model.predict(unseen)
    assert model.predict([]) == []
    model.save("pruned", prune=0.05)
    assert StructuredPerceptron.load("pruned", kind).score(unseen, gold) > 0.85


def test_batched_argmax_learns_the_same_weights():
    plain, batched = (StructuredPerceptron(kind()).fit(*pointers()) for kind in (Pointers, BatchedPointers))
    assert plain.model_.averaged.any()
    assert torch.equal(plain.model_.averaged, batched.model_.averaged)


@pytest.mark.parametrize(("kind", "examples"), [(Words, words), (Pointers, pointers)])
def test_pieces_and_chunks_make_no_difference(kind, examples, monkeypatch):
    X, y = examples()
    whole = StructuredPerceptron(kind(), dropout=0).fit(X, y)
    expected = whole.predict(X), whole.evaluate(X, y)
    for rows in (NamedRows, KeyedRows):
        monkeypatch.setattr(rows, "piece_factors", 9)
    monkeypatch.setattr("vptorch.problems.perceptron.CHUNK_NUMBERS", 400)
    pieces = StructuredPerceptron(kind(), dropout=0).fit(X, y)
    assert (pieces.predict(X), pieces.evaluate(X, y)) == expected


def test_default_figures_count_factors_and_examples():
    model = StructuredPerceptron(Words()).fit(*words(150))
    assert model.predict(["ddab", "dd"]) == [["dd", "ab"], ["dd"]]
    figures = model.evaluate(["ddab", "dd", "dd"], [["dd", "a", "b"], ["dd"], ["dd"]])
    assert figures == pytest.approx({"f1": 2 * 3 / (5 + 4), "exact": 2 / 3})
    assert model.score(["ababab"], [["ababab"]]) == 0  # a gold factor that is no candidate is only an error


def test_validation_keeps_the_best_epoch_and_a_search_works():
    model = StructuredPerceptron(Words(), epochs=6).fit(*words(20), validation=words(30, 1), patience=2)
    assert model.score(*words(30, 1)) == max(model.validation_scores_)
    search = GridSearchCV(StructuredPerceptron(Words(), epochs=1), {"margin": [0, 1]}, cv=2, error_score="raise")
    assert search.fit(*words()).best_score_ > 0.5


def test_the_users_object_is_left_alone():
    structure = Topics()
    model = StructuredPerceptron(structure).fit(*topics())
    assert (structure.labels, model.structure_.labels) == (None, ["art", "law", "sea"])


class Lexical(Words):
    def __init__(self, known=frozenset(), longest=4):
        self.known, self.longest = known, longest


def test_loading_takes_the_class_and_never_imports():
    StructuredPerceptron(Words(3)).fit(*words()).save("model")
    assert "own_structures" not in Path("model/model.json").read_text()
    for given in (Words, Words(), Words(3)):
        assert StructuredPerceptron.load("model", given).structure_.longest == 3
    for given, message in [
        (None, "load it with structure=Words"),
        (Words(5), "longest is 5 here, but the model was trained with 3"),
        (Topics, "trained with the structure Words, and this is Topics"),
        ("own_structures.Words", "must be a vptorch.Structure"),
    ]:
        with pytest.raises(InputError, match=message):
            StructuredPerceptron.load("model", given)
    with pytest.raises(InputError, match=r"open it with StructuredPerceptron\.load"):
        Tagger.load("model")

    StructuredPerceptron(Lexical({"ab"})).fit(*words()).save("model")
    with pytest.raises(InputError, match="'known' could not be saved: pass an instance"):
        StructuredPerceptron.load("model", Lexical)
    assert StructuredPerceptron.load("model", Lexical({"ab"})).structure_.known == {"ab"}


def altered(base=Words, **methods):
    return type("Altered", (base,), methods)()


@pytest.mark.parametrize(
    ("structure", "X", "y", "message"),
    [
        (Words(), ["ab", "ababab"], [["ab"], ["ababab"]], r"X, example 1: factors gave \(0, 6\), but .* a key"),
        (Words(), ["ab"], [["ab"], ["c"]], "1 examples but 2 outputs"),
        (Words(), ["ab", "c"], [["ab"], None], "example 1: it has no output"),
        (Words(), "ab", [["a"], ["b"]], "X must be a list"),
        (Words(), [], [], "holds no examples"),
        (Words(), [""], [[]], "no example has a factor"),
        (Words, ["ab"], [["ab"]], "needs an instance"),
        (Pointers(), [[0]], [[[1, 0]]], r"an index into shape \(1, 1\)"),
        (Pointers(), [[0]], [[[0, 2]]], "a label's number, from 0 to 1"),
        (BatchedPointers(), [[0]], [[[-1, 0]]], "factors gave"),
        (altered(features=lambda self, x: None), ["a"], [["a"]], "example 0: features must return"),
        (altered(features=lambda self, x: {(0, 1): "w=a"}), ["a"], [["a"]], "example 0, factor 0: its features must"),
        (altered(features=lambda self, x: {(0, 1): {"v": float("nan")}}), ["a"], [["a"]], "example 0, factor 0"),
        (altered(features=lambda self, x: torch.ones(1, 2)), ["a"], [["a"]], "must hold integer keys"),
        (altered(argmax=lambda self, x, scores: ["aa"]), ["a"], [["a"]], r"argmax returned \['aa'\] for 'a'"),
        (altered(argmax_batch=lambda self, X, scores: []), ["a"], [["a"]], "returned 0 outputs for 1 examples"),
        (altered(labels="xy"), ["a"], [["a"]], "labels must be None or a list"),
    ],
)
def test_mistakes_are_named(structure, X, y, message):
    with pytest.raises(InputError, match=message):
        StructuredPerceptron(structure).fit(X, y)


def examples_module(examples=words, **options):
    return PerceptronDataModule.from_examples(examples(), examples(20, 1), batch_size=8, **options)


@every_case
def test_lightning_resumes_exactly(kind, examples):
    def module():
        return PerceptronModule(structure=kind(), vote=True, dropout=0.2)

    saver = ModelCheckpoint("checkpoints", "{step}", every_n_train_steps=7, save_top_k=-1)
    whole = fitted(module(), examples_module(examples), max_epochs=3, callbacks=[saver])
    resumed = fitted(module(), examples_module(examples), "checkpoints/step=7.ckpt", max_epochs=3)
    assert_same_state(whole, resumed)
    assert whole.trainer.callback_metrics["val_f1"] == pytest.approx(resumed.figures["f1"])
    opened = PerceptronModule.load_from_checkpoint("checkpoints/step=14.ckpt", structure=kind, weights_only=True)
    assert trainer().validate(opened, examples_module(examples), verbose=False)[0]["val_f1"] > 0.3
    X, y = examples()
    other = PerceptronDataModule.from_examples((X[::-1], y[::-1]), batch_size=8)
    with pytest.raises(InputError, match="other data"):
        fitted(module(), other, "checkpoints/step=7.ckpt", max_epochs=3)


def test_other_problems_options_are_refused():
    with pytest.raises(InputError, match="order=2 has no effect in custom; it is for tagging"):
        fitted(PerceptronModule(structure=Words(), order=2), examples_module())
    with pytest.raises(InputError, match="has no effect in ranking; it is for custom"):
        fitted(PerceptronModule(structure=Words()), examples_module(task="ranking"))


def test_rows_of_a_data_set_are_examples():
    class Rows(Words):
        def features(self, row):
            return super().features(row["text"])

        def argmax(self, row, scores):
            return super().argmax(row["text"], scores)

    X, y = words(100)
    rows = datasets.Dataset.from_dict({"text": X, "words": y})
    module = fitted(PerceptronModule(structure=Rows()), PerceptronDataModule(rows, rows, label="words"), max_epochs=3)
    assert module.figures["f1"] > 0.85


@pytest.fixture
def project(monkeypatch):
    """A working folder with a user's module and files."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(own_structures.__file__, "mine.py")
    for name, seed in {"train": 0, "test": 1}.items():
        records = (json.dumps({"x": x, "y": y}) for x, y in zip(*words(80, seed), strict=True))
        Path(f"{name}.jsonl").write_text("\r\n".join(records) + "\r\n\r\n", "utf-8-sig")
    Path("config.yaml").write_text(
        "model:\n  structure:\n    class_path: mine.Words\n    init_args: {longest: 3}\n"
        "data: {train: train.jsonl, validation: test.jsonl, test: test.jsonl}\n"
    )
    yield
    sys.modules.pop("mine", None)


@pytest.mark.usefixtures("project")
def test_commands(run):
    report = run("fit", "--config", "config.yaml", "--output", "model")
    expected = StructuredPerceptron(Words(3)).fit(*words(80))
    line = f"F1 {100 * expected.score(*words(80, 1)):.2f}"
    assert line in report
    assert line in run("test", "model", "--model.structure", "mine.Words", "--data.test", "test.jsonl")
    [checkpoint] = Path("lightning_logs").rglob("*.ckpt")
    assert line in run("validate", checkpoint, "--config", "config.yaml")
    assert "factors/s" in run("fit", "--config", "config.yaml", "--ckpt_path", checkpoint, "--trainer.max_epochs", 11)
    predicted = run("predict", "model", "test.jsonl", "--structure", "mine.Words")
    assert [json.loads(row)["y"] for row in predicted.splitlines()] == expected.predict(words(80, 1)[0])
    assert run("predict", "model", "--structure", "mine.Words", stdin=predicted) == predicted
    assert "word=" in run("inspect", "model", "--structure", "mine.Words")
    assert "after --structure" in run("predict", "model", "test.jsonl", fails=True)
    assert "cannot import" in run("predict", "model", "--structure", "mine.Absent", fails=True)
    Path("bad.jsonl").write_text('{"x": "a", "y": ["a"]}\nab c\n')
    assert "bad.jsonl, line 2" in run("fit", "--config", "config.yaml", "--data.train", "bad.jsonl", fails=True)


@pytest.mark.usefixtures("project")
def test_two_devices_learn_what_one_does(run):
    options = ["fit", "--config=config.yaml", "--model.dropout=0", "--trainer.max_epochs=2"]
    together = python("-m", "vptorch", *options, "--trainer.devices=2", "--trainer.accelerator=cpu", "--output=two")
    alone = run(*options, "--output=one")
    assert alone.splitlines()[:2] == [line for line in together.splitlines() if "F1" in line]
    one, two = (StructuredPerceptron.load(name, Words).model_.averaged for name in ("one", "two"))
    assert torch.equal(one, two)


@pytest.mark.usefixtures("project")
def test_checkpoints_of_a_users_own_command_line_name_no_code(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "argv", ["cli"])
    arguments = ["fit", "--config=config.yaml", "--trainer.max_epochs=1", "--trainer.accelerator=cpu"]
    LightningCLI(PerceptronModule, PerceptronDataModule, args=arguments, auto_configure_optimizers=False)
    [checkpoint] = Path("lightning_logs").rglob("*.ckpt")
    assert "mine" not in repr(torch.load(checkpoint)["hyper_parameters"])
