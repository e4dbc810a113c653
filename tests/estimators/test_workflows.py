"""What users of CRFsuite do and ask for: own features, further training, confidence, inspection and small models."""

import itertools
import json
import os
import pickle
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from helpers import SAMPLE
from oracles import random_corpus
from sklearn.base import clone
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score

from vptorch import InputError, Tagger, metrics
from vptorch.data import text as text_module
from vptorch.data.sentences import text_of
from vptorch.ops.weights import nonzero_entries


@pytest.fixture(scope="module")
def tagger(sample):
    return Tagger(vote=True).fit(*sample[:2])


def dicts(X):
    return [
        [
            {"word": word.lower(), "title": word.istitle(), "length": len(word), "before": row[at - 1][0]}
            for at, (word,) in enumerate(row)
        ]
        for row in X
    ]


def test_feature_dicts_mean_what_they_do_in_crfsuite():
    from pycrfsuite import ItemSequence

    for tokens in (
        [{"w": "a", "x": -1.5, "yes": True, "no": False}, {}],
        [["a", "b"], []],
        [{"n": {"k": "v", "l": ["p"], "x": 2}}, ["q"]],
    ):
        found = text_of([tokens]).attributes
        pairs = list(zip(found.names.cells(), found.values.tolist(), strict=True))
        assert [dict(pairs[a:b]) for a, b in itertools.pairwise(found.offsets)] == ItemSequence(tokens).items()
    with pytest.raises(InputError, match="sentence 1, token 0: feature 'x' is nan"):
        text_of([[{"x": 1}], [{"x": float("nan")}]])


def test_sklearn_crfsuite_workflow(sample):
    X, y, test, gold = dicts(sample[0]), sample[1], dicts(sample[2]), sample[3]
    crf = Tagger().fit(X, y)
    labels = [label for label in crf.classes_ if label != "O"]
    assert metrics.flat_f1_score(gold, crf.predict(test), average="weighted", labels=labels) > 0.6
    assert "B-LOC" in metrics.flat_classification_report(gold, crf.predict(test), labels=labels, digits=3)
    assert crf.state_features_["before:in", "S-LOC"] > 0
    scorer = pickle.loads(pickle.dumps(make_scorer(metrics.flat_f1_score, average="weighted", labels=labels)))
    search = GridSearchCV(Tagger(epochs=4), {"min_count": [1, 99]}, cv=2, scoring=scorer).fit(X, y)
    assert search.best_params_ == {"min_count": 1}
    assert cross_val_score(clone(crf), *sample[:2], cv=2).min() > 0.5


def test_negative_values_and_odd_names_survive(run):
    X, y = [[{"a\nb": -3e4}], [{"a\nb": 2e4}]] * 4, [["minus"], ["plus"]] * 4
    Tagger().fit(X, y).save("model")
    tagger = Tagger.load("model")
    assert tagger.predict([[{"a\nb": -4e4, "new": 1}], [{"a\nb": 3e4}]]) == y[:2]
    assert tagger.top_features()["plus"][0][0] == "a\nb"
    assert "a\\nb" in run("inspect", "model")


def test_lexicons_are_saved_and_functions_asked_for():
    Path("cities").write_text("Oslo\nLima\n")
    Path("paths").write_text("010\tcat\t9\n011\tdog\t8\n110\truns\t7\n")
    transforms = {"city": "cities", "brown": Path("paths"), "size": len}
    X, y = [["Oslo"], ["cat"], ["runs"], ["sevenxx"]] * 3, [["place"], ["animal"], ["other"], ["long"]] * 3
    Tagger(["word.city[0]", "word.brown.prefix2[0]", "word.size[0]"], transforms=transforms).fit(X, y).save("model")
    os.remove("cities"), os.remove("paths")
    with pytest.raises(InputError, match=r"load it with transforms=\{'size': function\}"):
        Tagger.load("model")
    tagger = Tagger.load("model", transforms={"size": len})
    assert tagger.predict([["Lima"], ["dog"], ["another"]]) == [["place"], ["animal"], ["long"]]
    tagger.partial_fit(X, y).save("again")
    assert Tagger.load("again", transforms={"size": len}).predict([["Lima"]]) == [["place"]]


@pytest.mark.parametrize(
    "options",
    [{}, {"order": 2}, {"parts": False}, {"features": ["auto", "tag[-1] word.shape[0]"]}, {"table_size": 9999}],
)
def test_warm_start_keeps_old_scores_and_learns_new_tags(sample, options):
    new = (
        [["It", "costs", amount, "euros", "in", "Oslo"] for amount in ("12", "7", "300")],
        [["O", "O", "B-CASH", "I-CASH", "O", "B-LOC"]] * 3,
    )
    tagger = Tagger(vote=True, **options).fit(*sample[:2])
    old = tagger.model_
    task, _, carry = old.problem.extended(text_of(*new), old.problem.settings)
    carried = clone(tagger)
    carried.model_ = type(old)(task, task.structure.table_of(carry(nonzero_entries(old.averaged))))
    for before, after in zip(
        tagger.predict_kbest(sample[0], 1),
        carried.predict_kbest(sample[0], 1, forced=tagger.predict(sample[0])),
        strict=True,
    ):
        assert after[0][1] == pytest.approx(before[0][1], abs=1e-2)
    tagger.save("model")
    tagger = Tagger.load("model").partial_fit(*new)
    assert tagger.predict(new[0]) == tagger.predict(new[0], "voted") == new[1]
    assert tagger.score(*sample[2:]) > 0.7
    with pytest.raises(InputError, match="inner_scheme is 'IOB2' here"):
        tagger.set_params(inner_scheme="IOB2").partial_fit(*new)


def test_warm_start_on_the_command_line(run, tagger):
    tagger.save("old")
    Path("new").write_text("paid O\n12 B-CASH\n\n" * 4)
    run("fit", "--data.train", "new", "--model.warm_start", "old", "--output", "model")
    tagged = run("predict", "model", stdin="paid\n12\n\nflew\nto\nOslo\n.\n")
    assert tagged == "paid O\n12 B-CASH\n\nflew O\nto O\nOslo B-LOC\n. O\n"


def test_sample_weights():
    X, y = [["a"], ["a"], ["a"]], [["x"], ["y"], ["y"]]
    assert [Tagger(epochs=30).fit(X, y, weights).predict(X[:1]) for weights in ([9, 1, 1], None)] == [[["x"]], [["y"]]]
    X, y = random_corpus(0)
    options = {"rule": "classic", "batch_size": 99, "shuffle": False}
    weighted, repeated = (
        Tagger(**options).fit(X, y, [3] + [1] * 11),
        Tagger(**options).fit(X + X[:1] * 2, y + y[:1] * 2),
    )
    assert weighted.predict_kbest(X, 1, "last") == repeated.predict_kbest(X, 1, "last")
    with pytest.raises(InputError, match=r"sample_weight\[1\] is -1"):
        Tagger().fit(X[:2], y[:2], [1, -1])


def test_partial_labels(sample):
    y = [[None if (row + at) % 3 == 0 else tag for at, tag in enumerate(tags)] for row, tags in enumerate(sample[1])]
    assert Tagger().fit(sample[0], y).score(*sample[:2]) > 0.9
    with pytest.raises(InputError, match="sentence 0, token 0: no legal BIOES"):
        Tagger().fit([["a", "b", "c"]], [["B-X", None, "E-Y"]])


def test_confidence_on_the_command_line(run, tagger):
    tagger.save("model")
    words, options = ["in", "New", "York"], ("predict", "model", "--margins", "--spans", "--kbest", 2)
    record = json.loads(run(*options, "--jsonl", stdin="\n".join(words)))
    [[span]], [margins] = tagger.predict_spans([words]), tagger.predict_margins([words])
    assert record["spans"] == [
        {"type": "LOC", "start": 1, "end": 3, "margin": round(span.margin, 4), "text": "New York"}
    ]
    assert record["margins"] == pytest.approx(margins, abs=1e-4)
    assert [path["tags"] for path in record["kbest"]] == [tags for tags, _ in tagger.predict_kbest([words], 2)[0]]
    row = run(*options, stdin="\n".join(words)).splitlines()[1].split()
    assert row[:5] == ["New", "B-LOC", f"{margins[1]:.3f}", f"LOC:1:3:{span.margin:.3f}", "B-LOC"]
    assert run("predict", "model", "--forced", 1, stdin="in ?\nNew ?\nYork I-ORG\n").split()[2::3] == [
        "O",
        "B-ORG",
        "I-ORG",
    ]
    assert "line 1: the model has no tag 'B-CAT'" in run(
        "predict", "model", "--forced", 1, stdin="in B-CAT\n", fails=True
    )


def test_inspection(run, tagger):
    tagger.save("model")
    overview = json.loads(run("inspect", "model", "--json", "--top", 20))
    assert any("[-1]=to" in name for name, _ in overview["features"]["S-LOC"])
    assert overview["features"] == json.loads(json.dumps(tagger.top_features(20)))
    assert ("B-PER", "E-PER") in tagger.transition_features_
    assert ("O", "E-PER") not in tagger.transition_features_
    why = tagger.explain(["He", "lives", "in", "Oslo"], 3)
    assert (why["tag"], why["margin"]) == ("B-LOC", tagger.predict_margins([["He", "lives", "in", "Oslo"]])[0][3])
    assert dict(why["reasons"])["word.lower.zeros[-1]=in"] > 0
    assert "Oslo: B-LOC over" in run("inspect", "model", "--explain", "He lives in Oslo", "--token", 3)


def test_error_analysis(run, tagger):
    result = json.loads(
        run("score", "--json", "--confusion", "--errors", 1, stdin="a B-X O\nb O O\n\na B-X O\nc O B-X\n")
    )
    assert result["confusion"] == {"B-X": {"O": 2}, "O": {"B-X": 1, "O": 1}}
    assert result["errors"] == [{"word": "a", "gold": "B-X", "predicted": "O", "count": 2}]
    assert json.loads(run("score", "--json", "--strict", stdin="a B-X I-X\n"))["f1"] == 0
    tagger.save("model")
    tagged, options = run("predict", "model", SAMPLE / "test.txt"), ("--confusion", "--errors", 3)
    tested = "test", "model", "--data.test", SAMPLE / "test.txt", *options
    assert json.loads(run(*tested, "--json")) == json.loads(run("score", *options, "--json", stdin=tagged))
    assert run(*tested).split("\n\n")[1:] == run("score", *options, stdin=tagged).split("\n\n")[1:]


def test_early_stopping_keeps_the_best_epoch(sample):
    tagger = Tagger(epochs=99).fit(*sample[:2], validation=sample[2:], patience=2)
    scores = tagger.validation_scores_
    assert len(scores) == scores.index(max(scores)) + 3
    assert tagger.score(*sample[2:]) == max(scores)


def test_pruning(tagger, sample):
    def size(folder):
        return sum(path.stat().st_size for path in Path(folder).iterdir())

    for folder, options in {
        "whole": {},
        "averaged": {"prune": 0},
        "pruned": {"prune": 0.3},
        "small": {"max_bytes": 15_000},
    }.items():
        tagger.save(folder, **options)
    assert size("whole") > size("averaged") > size("pruned")
    assert 14_000 < size("small") <= 15_000
    assert Tagger.load("averaged").predict_kbest(sample[2], 1) == tagger.predict_kbest(sample[2], 1)
    assert Tagger.load("small").score(*sample[2:]) > 0.7
    with pytest.raises(InputError, match="even without features"):
        tagger.save("tiny", max_bytes=10)


def test_limits(monkeypatch):
    words = [f"w{number}" for number in range(5000)]
    for X, y, options, message in [
        ([words], [words], {}, "limit is 4,096. Is the label column"),
        ([["O"] * 300], [words[:300]], {}, "only 1 different words"),
        ([["a", "x" * 10_001]], [["O", "O"]], {}, "token 1: a token of 10,001 characters"),
        ([["a"]], [["O"]], {"features": ["word[0]"] * 2001}, "2,001 templates"),
        ([words[:201]], [words[:201]], {"order": 2}, "up to 200 tags"),
    ]:
        with pytest.raises(InputError, match=message):
            Tagger(**options).fit(X, y)
    monkeypatch.setattr(text_module, "MAX_SENTENCE_LENGTH", 2)
    with pytest.raises(InputError, match="sentence 1, token 0: this sentence is past the limit"):
        Tagger().fit([["a"], ["a"] * 3], [["O"], ["O"] * 3])


@pytest.mark.parametrize("command", ["", "fit", "validate", "test", "predict", "score", "inspect", "compare"])
def test_help_needs_no_torch_and_shows_an_example(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "vptorch", *command.split(), "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "example" in result.stdout
    assert " torch\n" not in result.stderr


def test_score_needs_no_numba():
    arguments = [sys.executable, "-X", "importtime", "-m", "vptorch", "score"]
    result = subprocess.run(arguments, input="Ada B-PER B-PER\n", capture_output=True, text=True, check=True)
    assert "FB1: 100.00" in result.stdout
    assert " numba\n" not in result.stderr


def test_closed_pipe_is_quiet(tagger):
    tagger.save("model")
    Path("long").write_text("a\n\n" * 100_000)
    command = f"'{sys.executable}' -m vptorch predict model long | head -1"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("a O\n", "")


def test_progress_shows_on_a_terminal(sample, monkeypatch):
    reader, terminal = pty.openpty()
    with open(terminal, "w") as screen:
        monkeypatch.setattr(sys, "stderr", screen)
        termios.tcsetwinsize(terminal, (24, 80))
        Tagger(epochs=1).fit(*sample[:2])
        assert b"training" in os.read(reader, 4096)
    os.close(reader)


def test_max_bytes_also_bounds_the_usual_tags():
    words = [f"w{number:o}".translate(str.maketrans("01234567", "abcdefgh")) for number in range(3000)]
    tagger = Tagger(["usual[0]", "word.suffix1[0]"]).fit([[word] for word in words], [[word[-1]] for word in words])
    tagger.save("small", max_bytes=8000)
    assert sum(path.stat().st_size for path in Path("small").iterdir()) <= 8000
    assert Tagger.load("small").predict([["wabc"]]) == [["c"]]
