"""The sequence tagger."""

import math
from collections.abc import Iterable, Sequence
from typing import Self, cast

import torch

from vptorch.data.text import Sentences, Text
from vptorch.errors import check_count
from vptorch.estimators.base import Estimator
from vptorch.tasks.tagging import Tagging

Tags = Iterable[Sequence[str]]


class Tagger(Estimator):
    """A perceptron tagger. A sentence is a list of tokens; a token is a word, or a tuple of input columns.

    >>> tagger = Tagger().fit([["Ada", "sings"], ["hear", "Bo"]], [["B-PER", "O"], ["O", "B-PER"]])
    >>> tagger.predict([["hear", "Ada"]])
    [['O', 'B-PER']]

    Args:
        epochs: Passes over the training data.
        batch_size: Sentences per update. By default it follows the size of the corpus.
        shuffle: Whether each epoch takes the sentences in a new order.
        device: "cpu", "cuda" or "cuda:N".

    The other arguments are those of `vptorch.training.PerceptronModule`.
    """

    _task = "tagging"

    def __init__(
        self,
        features: str | list[str] = "auto",
        order: int = 1,
        rule: str = "adaptive",
        epochs: int = 10,
        batch_size: int | None = None,
        vote: bool = False,
        seed: int = 0,
        device: str = "cpu",
        *,
        margin: float | None = None,
        dropout: float | None = None,
        damping: float | None = None,
        shuffle: bool = True,
        min_count: int = 1,
        scheme: str = "auto",
        inner_scheme: str = "auto",
        parts: bool = True,
    ) -> None:
        self.features, self.order, self.min_count = features, order, min_count
        self.rule, self.margin, self.dropout, self.damping, self.vote = rule, margin, dropout, damping, vote
        self.epochs, self.batch_size, self.shuffle, self.seed, self.device = epochs, batch_size, shuffle, seed, device
        self.scheme, self.inner_scheme, self.parts = scheme, inner_scheme, parts

    @property
    def _tagging(self) -> Tagging:
        return cast(Tagging, self._model.task)

    @property
    def classes_(self) -> list[str]:
        """The tags that can be predicted."""
        return list(self._tagging.tagset.labels)

    def fit(self, X: Sentences, y: Tags) -> Self:
        return self._fit(Text.of(X, [] if y is None else y))

    def predict(self, X: Sentences, mode: str = "averaged", max_voters: int | None = None) -> list[list[str]]:
        """A legal tag sequence for each sentence, in the training data's scheme.

        `mode` is "averaged", "voted", "sampled" or "last". `max_voters` approximates the vote with fewer hypotheses.
        """
        return self._model.predict(Text.of(X), mode, max_voters)

    def score(self, X: Sentences, y: Tags, mode: str = "averaged") -> float:
        """Span F1, or token accuracy for plain tags, from 0 to 1."""
        return next(iter(self._model.evaluate(Text.of(X, y), mode).values()))

    def vote_shares(self, X: Sentences, max_voters: int | None = None) -> list[list[float]]:
        """For each token, the share of the votes that went to its tag in the "voted" prediction."""
        model, text = self._model, Text.of(X)
        shares = model.vote_shares(text, max_voters)
        states = model.apply(model.decoder("voted", max_voters), text)
        return text.by_sentence(shares.gather(1, states[:, None])[:, 0].tolist())

    def predict_kbest(self, X: Sentences, k: int, mode: str = "averaged") -> list[list[tuple[list[str], float]]]:
        """For each sentence, its `k` best tag sequences (fewer if there are no more) with their scores, best first."""
        check_count("k", k)
        model, task, text = self._model, self._tagging, Text.of(X)
        weights = model.weights(mode)
        found = [
            task.structure.decode_kbest(*task.structure.score(weights, batch), batch, k)
            for batch in model.chunks(task.encode(text))
        ]
        paths = [task.outputs(states, text) for states in torch.cat([paths for paths, _ in found], 1).clamp(0).cpu()]
        return [
            [(paths[rank][sentence], score) for rank, score in enumerate(row) if score > -math.inf]
            for sentence, row in enumerate(torch.cat([scores for _, scores in found]).tolist())
        ]
