"""The gradient learner reads the perceptron's inputs, and gives the same kinds of result."""

import itertools
import json

import numpy as np
import pytest
import torch
from helpers import SAMPLE, fitted
from oracles import span_corpus, spans_of, write_spans

from vptorch import InputError, Tagger
from vptorch.data.sentences import text_of
from vptorch.problems.tagging.inputs import Inputs
from vptorch.training import GradientModule, TaggingDataModule

WORDS = [[f"w{number}", f"v{number}"] for number in range(40)]
TAGS = [["in" if number % 2 else "out", "out"] for number in range(40)]
ODD = [f"w{number}" for number in range(1, 99, 2)]
NEW = [["w77", "v77"], ["w78", "v78"]]  # their tags show only in what the templates do not read


def trained(X, y, *vectors, **options):
    return fitted(GradientModule(**options), TaggingDataModule.from_examples((X, y, *vectors)), max_epochs=8)


def signs(X):
    return [[1.5 if word in ODD else -1.5 for word in row] for row in X]


@pytest.mark.parametrize("binary", [False, True])
def test_feature_dicts(binary):
    def dicts(X):
        return [[{"sign": str(sign) if binary else sign} for sign in row] for row in signs(X)]

    trained(dicts(WORDS), TAGS).save("model")
    assert GradientModule.load("model").predict(dicts(NEW)) == [["in", "out"], ["out", "out"]]


def test_word_lists_are_saved_and_functions_passed_again():
    def is_odd(word):
        return str(word in ODD)

    trained(WORDS, TAGS, features=["word.odd[0]"], transforms={"odd": ODD}).save("list")
    trained(WORDS, TAGS, features=["word.odd[0]"], transforms={"odd": is_odd}).save("function")
    for module in (GradientModule.load("list"), GradientModule.load("function", {"odd": is_odd})):
        assert module.predict(NEW) == [["in", "out"], ["out", "out"]]
    with pytest.raises(InputError, match="load it with transforms"):
        GradientModule.load("function")


def test_vectors():
    def vectors(X):
        return np.array(signs(X))[..., None]

    trained(WORDS, TAGS, vectors(WORDS), features=["word[0]"]).save("model")
    module = GradientModule.load("model")
    assert module.predict(NEW, vectors=vectors(NEW)) == [["in", "out"], ["out", "out"]]
    with pytest.raises(InputError, match="needs the tokens' vectors"):
        module.predict(NEW)
    with pytest.raises(InputError, match="vectors are for the sparse encoder"):
        trained(WORDS, TAGS, vectors(WORDS), encoder="bilstm")


@pytest.mark.parametrize("options", [{}, {"min_count": 2}, {"table_size": 99}, {"pretrained": True}], ids=str)
def test_both_learners_read_the_same_matrix(options, sample, tiny_bert):
    (X, y), unseen = sample[:2], text_of(sample[2])
    if "pretrained" in options:
        options, tagger = {"pretrained": tiny_bert}, Tagger(epochs=1, encoder=tiny_bert)
    else:
        tagger = Tagger(epochs=1, **options)
    problems = tagger.fit(X, y).model_.problem, trained(X, y, **options).problem
    table = torch.randn(problems[0].structure.features, 3)
    assert torch.equal(*(problem.encode(unseen).inputs @ table for problem in problems))


@pytest.mark.parametrize("scheme", ["IO", "IOB1", "IOB2", "BIOES"])
@pytest.mark.parametrize(("encoder", "head"), [("sparse", "softmax"), ("bilstm", "crf")])
def test_confidence_equals_enumeration(scheme, encoder, head):
    X, y = span_corpus(scheme)
    module, words = trained(X, y, encoder=encoder, head=head), ["B-x0", "B-x1", "n0"]
    network, batch = module.problem, module.problem.encode(text_of([words]))
    with torch.no_grad():
        emissions = network.encoder(batch.inputs, batch.offsets).tolist()
    steps, start, end = (part.tolist() for part in (network.head.transitions, network.head.start, network.head.end))
    scores = {}
    for reading in itertools.product(["O", "B-x", "I-x", "B-y", "I-y"], repeat=3):
        tags = tuple(write_spans(spans_of(reading), 3, scheme))
        path = [network.schema.tagset.states.index(tag) for tag in write_spans(spans_of(tags), 3, "BIOES")]
        total = start[path[0]] + end[path[-1]] + sum(steps[a][b] for a, b in itertools.pairwise(path))
        scores[tags] = total + sum(row[tag] for row, tag in zip(emissions, path, strict=True))
    best = max(scores, key=scores.get)
    assert module.predict([words, []]) == [list(best), []]
    [paths] = module.predict_kbest([words], 999)
    assert len(paths) == len(scores)
    assert {tuple(tags): score for tags, score in paths} == pytest.approx(scores, abs=1e-3)
    leads = [scores[best] - max(score for tags, score in scores.items() if tags[at] != best[at]) for at in range(3)]
    assert module.predict_margins([words]) == [pytest.approx(leads, abs=1e-3)]
    shares = dict(zip(scores, torch.tensor(list(scores.values())).softmax(0).tolist(), strict=True))
    for at, found in enumerate(module.predict_marginals_single(words)):
        expected = {tag: sum(share for tags, share in shares.items() if tags[at] == tag) for tag in found}
        assert found == pytest.approx(expected, abs=1e-4)
    for kind, first, stop, found in module.predict_spans([words], probability=True)[0]:
        expected = sum(share for tags, share in shares.items() if (kind, first, stop - 1) in spans_of(tags))
        assert found == pytest.approx(expected, abs=1e-4)
    assert [(span.type, span.start, span.end - 1) for span in module.predict_spans([words])[0]] == sorted(
        spans_of(best), key=lambda span: span[1]
    )


@pytest.mark.parametrize("learner", ["perceptron", "gradient"])
def test_a_file_is_encoded_once_for_all_results(learner, run, monkeypatch):
    run("fit", "--data.dataset=sample", f"--learner={learner}", "--trainer.max_epochs=1", "--output=model")
    plain, calls, encode = run("predict", "model", SAMPLE / "test.txt", "--jsonl"), [], Inputs.__call__
    monkeypatch.setattr(Inputs, "__call__", lambda *arguments: calls.append(1) or encode(*arguments))
    rich = run("predict", "model", SAMPLE / "test.txt", "--jsonl", "--margins", "--spans", "--kbest=2")
    assert len(calls) == 1
    for short, full in zip(*(map(json.loads, output.splitlines()) for output in (plain, rich)), strict=True):
        assert short["predicted"] == full["predicted"] == full["kbest"][0]["tags"]
        assert min(full["margins"]) == pytest.approx(full["kbest"][0]["score"] - full["kbest"][1]["score"], abs=1e-3)


def test_one_sentence_gives_what_it_gives_among_others(sample):
    tagger, X = Tagger(epochs=2).fit(*sample[:2]), sample[2][:9]
    assert [tagger.predict_spans([sentence], "last")[0] for sentence in X] == tagger.predict_spans(X, "last")
    assert [tagger.predict_kbest([sentence], 3, "last")[0] for sentence in X] == tagger.predict_kbest(X, 3, "last")
