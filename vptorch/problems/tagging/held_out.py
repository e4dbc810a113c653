"""A tagger's predictions beside the gold tags of held-out text, for calibration."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import boundaries, owners
from vptorch.data.spans import SpanReader
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.problems.calibration import Predictions
from vptorch.problems.tagging.result import Tagged

#: One number needs little data. A temperature is fitted on at most so many tokens, or moves between their states,
#: but on at least `LEAST_TOKENS`.
MOST_TOKENS, MOST_MOVES, LEAST_TOKENS = 200_000, 2e8, 2000
LEAST_SPANS = 30


class _Chunk:
    """Some held-out sentences, scored once. Their gold tags index `labels`, which begin with the model's own."""

    def __init__(self, model: Any, batch: Batch, labels: list[str]) -> None:
        self.result: Tagged = model.problem.tagger(model, "averaged")(batch.to(model.device))
        self.tagset, self.offsets, self.gold = self.result.tagset, batch.offsets.numpy(), batch.gold.numpy()
        self.labels = labels

    def of_labels(self, labels: NDArray, temperature: float) -> NDArray:
        """Return the probability (tokens,) of a label at each token. One that the model lacks has 0."""
        marginals = self.result.at(temperature).marginals()
        known = labels < marginals.shape[1]
        return np.where(known, marginals[np.arange(len(labels)), np.where(known, labels, 0)], 0)

    @cached_property
    def outcomes(self) -> tuple[NDArray, NDArray, NDArray]:
        """The fields of `Predictions` that no temperature changes: `right`, `examples` and `gold`."""
        best, sentences = self.result.best, owners(self.offsets)
        if self.tagset.scheme == "plain":
            return best == self.gold, sentences, np.diff(self.offsets)
        spans, reader = self.result.spans_of(best), SpanReader(self.labels, self.tagset.spelling)
        gold = reader(self.gold, boundaries(self.offsets, len(best))[:-1])
        kinds = np.array([reader.types.index(name) for name in spans.types], int)[spans.kinds]
        same_extent = gold.starts[spans.starts] & (gold.last_tokens()[spans.starts] == spans.stops - 1)
        right = same_extent & (gold.kinds[spans.starts] == kinds)
        return right, spans.sentences, np.bincount(sentences[gold.starts], minlength=len(self.offsets) - 1)

    def predictions(self, temperature: float) -> Predictions:
        best = self.result.best
        if self.tagset.scheme == "plain":
            return Predictions(self.of_labels(best, temperature), *self.outcomes)
        return Predictions(self.result.at(temperature).span_probabilities(best), *self.outcomes)


def _corpus(model: Any, text: Text) -> tuple[Batch, list[str]]:
    if not text.tokens:
        raise InputError("calibration needs labelled sentences, but the data holds no tokens")
    corpus, metric = model.problem.evaluation(text)
    return corpus, metric.labels


def likelihoods(model: Any, text: Text) -> Callable[[float], NDArray]:
    """Return `Problem.likelihoods`. The events are whether each predicted span is right, or else the gold tags.

    On development data, spans gave a lower calibration error than tokens, most of which are plainly outside.
    """
    corpus, labels = _corpus(model, text)
    moves = model.problem.scorer(model, "averaged")(corpus[0:0].to(model.device)).transitions.numel()
    step = -(-text.tokens // int(min(MOST_TOKENS, max(LEAST_TOKENS, MOST_MOVES / moves))))
    sample = corpus[corpus.offsets.diff().nonzero()[::step, 0]]
    chunks = [_Chunk(model, batch, labels) for batch in model.problem.chunks(sample)]
    if chunks[0].tagset.scheme == "plain" or sum(len(chunk.outcomes[0]) for chunk in chunks) < LEAST_SPANS:
        return lambda temperature: np.concatenate([chunk.of_labels(chunk.gold, temperature) for chunk in chunks])
    return lambda temperature: np.concatenate([chunk.predictions(temperature).of_what_happened() for chunk in chunks])


def predictions(model: Any, text: Text, temperature: float) -> Predictions:
    """Return the spans of the best paths or, for plain tags, their tags."""
    corpus, labels = _corpus(model, text)
    chunks = model.problem.chunks(corpus)
    return Predictions.join([_Chunk(model, batch, labels).predictions(temperature) for batch in chunks])
