"""`loss="crf"`: its direction is the gradient, every route learns the same, and the usual workflows hold."""

import itertools
import math

import pytest
import torch
from helpers import SAMPLE, assert_same_state, data, fitted, python
from oracles import random_corpus, span_corpus
from pytorch_lightning.callbacks import ModelCheckpoint

from vptorch import InputError, Tagger
from vptorch.data.sentences import text_of
from vptorch.learner.noise import Dropout
from vptorch.problems.tagging import crf
from vptorch.problems.tagging.problem import Tagging
from vptorch.problems.tagging.settings import TaggingSettings
from vptorch.training import PerceptronModule

X, Y = random_corpus(0, 10)
SPAN_X, SPAN_Y = span_corpus("IOB2", 10, 3)
PARTS = ["N|sg", "N|pl", "V|sg", "V|pl", "A", "P|pl"]
PARTIAL = [[None, *row[1:]] for row in Y] + Y[:1]
DICTS = [[{"word": word, "size": place / 2 + 0.25} for place, word in enumerate(row)] for row in X]
WORDS = {"features": ["word[0]", "word[-1]"]}
CASES = {
    "first order": (text_of(X, Y), WORDS),
    "spans": (text_of(SPAN_X, SPAN_Y), WORDS),
    "crossed pairs": (text_of(X, Y), WORDS | {"order": 2}),
    "second order with parts": (text_of(*random_corpus(0, 10, PARTS, 3)), WORDS | {"order": 2}),
    "second order with spans": (text_of(SPAN_X, SPAN_Y), WORDS | {"order": 2}),
    "transition features": (text_of(SPAN_X, SPAN_Y), {"features": ["word[0]", "tag[-1] word[0]"]}),
    "partial labels": (text_of(X + X[:1], PARTIAL), WORDS),
    "partial labels and pairs": (text_of(X + X[:1], PARTIAL), WORDS | {"order": 2}),
    "weights": (text_of(X, Y, weights=[1, 3] * 5), WORDS),
    "values": (text_of(DICTS, Y), {}),
    "vectors": (text_of(X, Y, [torch.eye(len(row), 4) / 2 for row in X]), WORDS),
    "empty sentences": (text_of([[], *X, []], [[], *Y, []]), WORDS),
}


def prepared(text, options, scale=1.0):
    """A CRF's structure, its corpus, and random weights whose sums are exact."""
    problem, corpus = Tagging.fit(text, TaggingSettings(loss="crf", **options))
    chain = problem.structure
    chain.temperature = 1.7
    weights = torch.randint(-8, 9, chain.shape, generator=torch.Generator().manual_seed(0)) / 8 * scale
    weights[[0, chain.features]] = 0
    return chain, corpus, weights


def summed(update, like):
    return torch.zeros(like.numel()).index_add_(0, *update).view_as(like)


def log_likelihood(chain, weights, sentence, margin):
    """Times the temperature, from every path's score. In the normaliser, an allowed tag loses `margin`."""
    tags, states = chain.layout.tags, chain.layout.states
    scores, shared = chain.score(weights, sentence)
    emissions, (transitions, start, end) = chain._emissions(scores, shared, sentence).flatten(1), chain.steps(shared)
    choices = torch.tensor(list(itertools.product(range(tags), repeat=len(emissions)))).T
    paths = torch.stack(list(itertools.accumulate(choices, lambda state, tag: (state * tags + tag) % states)))
    totals = start[paths[0]] + transitions[paths[:-1], choices[1:]].sum(0) + end[paths[-1]]
    totals = totals + emissions.gather(1, paths % emissions.shape[1]).sum(0)
    agrees = choices == sentence.gold[:, None] if sentence.allowed is None else sentence.allowed.gather(1, choices)
    gold, anything = totals.masked_fill(~agrees.all(0), -math.inf), totals - margin * agrees.sum(0)
    found = chain.temperature * ((gold / chain.temperature).logsumexp(0) - (anything / chain.temperature).logsumexp(0))
    return found if sentence.importance is None else found * sentence.importance[0]


@pytest.mark.parametrize("margin", [0.0, 1.5])
@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_the_direction_is_autograds_gradient(case, backend, margin):
    chain, corpus, weights = prepared(*CASES[case])
    chain.backend, chain.grid = backend, 1 << 22
    table = weights.clone().requires_grad_()
    sentences = [corpus[number : number + 1] for number in range(len(corpus))]
    sum(log_likelihood(chain, table, sentence, margin) for sentence in sentences if len(sentence.inputs)).backward()
    table.grad[[0, chain.features]] = 0  # these rows pad
    assert table.grad.abs().max() > 1
    torch.testing.assert_close(summed(chain.update(weights, corpus, margin)[1], weights), table.grad, rtol=0, atol=2e-4)


def test_rounding_moves_each_tokens_share_by_at_most_half_a_unit():
    chain, corpus, weights = prepared(*CASES["first order"])
    grid, rounded = chain.grid, summed(chain.update(weights, corpus, 0.0)[1], weights)
    chain.grid = 1 << 22
    error = (rounded - summed(chain.update(weights, corpus, 0.0)[1], weights)).abs()
    uses = torch.bincount(corpus.inputs.ids.flatten(), minlength=len(weights))
    uses[chain.features :] = len(corpus.inputs)
    assert torch.equal(rounded * grid, (rounded * grid).round())
    assert error.any()
    assert (error <= uses[:, None] * 0.501 / grid).all()


def test_a_sure_and_right_model_gets_no_update_and_a_sure_and_wrong_one_the_perceptrons():
    chain, corpus, weights = prepared(*CASES["spans"], scale=1000)
    weights[1 : chain.features] += torch.rand(chain.features - 1, chain.columns, generator=torch.manual_seed(0)) * 500
    wrong, update = chain.update(weights, corpus, 0.0)
    gold, predicted = chain.cost_augmented_decode(*chain.score(weights, corpus), corpus, 0.0)
    assert wrong == (gold != predicted).sum() > 0
    assert torch.equal(summed(update, weights), summed(chain.direction(corpus, gold, predicted), weights))
    corpus.gold.copy_(predicted)
    wrong, cells, _ = chain.fused_update(weights, corpus, 0.0, None)(torch.arange(len(corpus)).numpy())
    assert wrong == len(cells) == 0


@pytest.mark.parametrize("scale", [0, 1, 400])
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "tags", [["O", "B-x", "I-x", "B-y", "I-y"], list("abcdefghijklmnop"), [*PARTS, *"abcdefghijklm"]]
)
def test_the_kernel_equals_the_definition(tags, order, scale):
    chain, corpus, weights = prepared(text_of(*random_corpus(0, 150, tags, 9)), {"order": order}, scale)
    chain.backend, noise = "torch", Dropout(0.3, 0, torch.device("cpu")).noise(5)
    for examples in (torch.arange(len(corpus)).flip(0), torch.tensor([2]), torch.arange(0)):
        wrong, *update = chain.fused_update(weights, corpus, 2.0, noise)(examples.numpy())
        batch = corpus[examples]
        expected = chain.update(weights, batch.reading(batch.inputs.dropped_out(noise)), 2.0)
        assert wrong == expected[0]
        assert torch.equal(summed(map(torch.from_numpy, update), weights), summed(expected[1], weights))


@pytest.mark.parametrize("case", ["partial labels and pairs", "transition features", "empty sentences"])
def test_a_batch_in_pieces_has_the_same_direction(case, monkeypatch):
    chain, corpus, weights = prepared(*CASES[case])
    wrong, whole = chain.update(weights, corpus, 1.0)
    monkeypatch.setattr(crf, "CHUNK_SCORES", 10)
    found, pieces = chain.update(weights, corpus, 1.0)
    assert found == wrong
    assert torch.equal(summed(pieces, weights), summed(whole, weights))


@pytest.mark.parametrize(
    "options", [{}, {"rule": "classic"}, {"batch_size": 1}, {"batch_size": 1, "rule": "classic"}, {"order": 2}], ids=str
)
def test_both_backends_learn_the_same_tagger(options, sample):
    fast, plain = (
        Tagger(loss="crf", epochs=2, vote=True, backend=backend, **options).fit(*sample[:2])
        for backend in ("auto", "torch")
    )
    assert torch.equal(fast.model_.averaged, plain.model_.averaged)
    assert not torch.equal(fast.model_.averaged, fast.model_.last)
    assert fast.predict(sample[2], mode="voted") == plain.predict(sample[2], mode="voted")
    assert fast.score(*sample[2:]) > 0.6


def test_it_learns_from_dicts_vectors_weights_and_partial_labels(sample):
    X, y, test, gold = sample

    def dicts(sentences):
        return [[{"word": word, "end": word[-2:], "size": len(word)} for word, *_ in row] for row in sentences]

    def vectors(sentences):
        return [torch.tensor([[token[0].istitle(), 1.0] for token in row]) for row in sentences]

    gaps = [
        [None if (number + place) % 5 == 0 else tag for place, tag in enumerate(row)] for number, row in enumerate(y)
    ]
    tagger = Tagger(loss="crf").fit(
        dicts(X), gaps, vectors=vectors(X), sample_weight=[1 + n % 2 for n in range(len(X))]
    )
    assert tagger.score(dicts(test), gold, vectors=vectors(test)) > 0.6


def test_the_loss_is_saved_and_checked(sample):
    tagger = Tagger(loss="crf").fit(*sample[:2])
    tagger.save("model")
    loaded = Tagger.load("model")
    assert loaded.loss == "crf"
    assert loaded.predict(sample[2]) == tagger.predict(sample[2])
    with pytest.raises(InputError, match="loss must be one of"):
        Tagger(loss="hinge").fit(*sample[:2])


def train_error(module):
    return module.trainer.callback_metrics["train_error"]


def test_train_error_falls():
    early, late = (train_error(fitted(PerceptronModule(loss="crf"), max_epochs=epochs)) for epochs in (1, 8))
    assert 1 > early > 2 * late >= 0


@pytest.mark.filterwarnings("ignore:Using ModelCheckpoint with manual", "ignore:Be aware that when using")
def test_resuming_is_exact():
    saving = ModelCheckpoint("saved", "{step}", every_n_train_steps=3, save_top_k=-1)
    whole = fitted(PerceptronModule(loss="crf", vote=True), max_epochs=3, callbacks=[saving])
    resumed = fitted(PerceptronModule(loss="crf", vote=True), ckpt_path="saved/step=3.ckpt", max_epochs=3)
    assert_same_state(whole, resumed)


def test_streaming_learns_the_same():
    in_memory, streamed = (
        fitted(
            PerceptronModule(loss="crf"),
            data(train=SAMPLE / "train.txt", dataset=None, shuffle=False, stream=stream),
            max_epochs=2,
        )
        for stream in (False, True)
    )
    assert_same_state(in_memory, streamed)


def test_a_warm_start_stays_a_crf(sample):
    Tagger(loss="crf").fit(*sample[:2]).save("model")
    warm = fitted(PerceptronModule(warm_start="model"), max_epochs=1)
    assert warm.problem.settings.loss == "crf"
    assert train_error(warm) < train_error(fitted(PerceptronModule(loss="crf"), max_epochs=1)) / 2


def test_uncalibrated_probabilities_approach_the_frequencies():
    """Without a margin or dropout the model is a plain CRF, whose probabilities are those that it was trained for."""
    X, y = [["word"]] * 40, [["a"]] * 30 + [["b"]] * 10
    tagger = Tagger(loss="crf", margin=0, dropout=0, epochs=300, batch_size=40).fit(X, y)
    assert tagger.model_.problem.structure.temperature > 1
    assert tagger.predict_marginals([["word"]])[0][0] == pytest.approx({"a": 0.75, "b": 0.25}, abs=0.02)


def test_two_devices_learn_what_one_does(sample):
    options = "--data.dataset=sample", "--trainer.accelerator=cpu", "--trainer.devices=2", "--output=model"
    python("-m", "vptorch", "fit", *options, "--model.loss=crf", "--model.dropout=0")
    alone = Tagger(loss="crf", dropout=0).fit(*sample[:2])
    assert Tagger.load("model").predict_kbest(sample[2], 1) == alone.predict_kbest(sample[2], 1)
