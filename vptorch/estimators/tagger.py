"""The sequence tagger."""

from collections.abc import Iterator, Sequence
from itertools import chain
from os import PathLike
from typing import Any, Self

import numpy as np

from vptorch.data.sentences import Sentences, Tags, Token
from vptorch.errors import check_count
from vptorch.estimators.base import PATIENCE, Estimator, check_patience, check_validation
from vptorch.learner.batch import Batch
from vptorch.ops.state import isolated
from vptorch.problems.base import Weighted
from vptorch.problems.tagging import inspection
from vptorch.problems.tagging.annotate import predicted_tags
from vptorch.problems.tagging.methods import TaggerMethods, labelled_text
from vptorch.problems.tagging.problem import Tagging
from vptorch.problems.tagging.single import SingleSentences

FEW_SENTENCES = 20  # fewer are tagged more quickly one by one


class Predictions(list[Any]):
    """A list of tag lists. NumPy joins several into an array of sentences, as `cross_val_predict` needs."""

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.concatenate and types == (Predictions,) and len(arguments) == 1 and not options:
            return np.fromiter(chain(*arguments[0]), object)
        return getattr(function, "__wrapped__", function)(*arguments, **options)


class Tagger(Estimator[Tagging], TaggerMethods):
    """A perceptron tagger. A sentence is a list of tokens; a token is a word, or a tuple of input columns.

    A token may also name its own features, as in sklearn-crfsuite: with a dict, a set, or a list such as
    `["word=Oslo", "title"]`. Methods that predict take `vectors` if training did, and `forced`: a tag or None for
    each token.

    >>> tagger = Tagger().fit([["Ada", "sings"], ["hear", "Bo"]], [["B-PER", "O"], ["O", "B-PER"]])
    >>> tagger.predict([["hear", "Ada"]])
    [['O', 'B-PER']]

    Args:
        epochs: Passes over the training data.
        batch_size: Sentences per update. By default it follows the size of the corpus.
        shuffle: Whether each epoch takes the sentences in a new order.
        device: "cpu", "cuda" for the current card, or "cuda:N".

    The other arguments are those of `vptorch.training.PerceptronModule`.
    """

    _problem = Tagging
    _single: tuple[Any, SingleSentences | None] = None, None  # a model, and its path for single sentences

    def __init__(
        self,
        features: str | PathLike[str] | list[str] = "auto",
        order: int = 1,
        rule: str = "adaptive",
        epochs: int = 10,
        batch_size: int | None = None,
        vote: bool = False,
        seed: int = 0,
        device: str = "cpu",
        *,
        loss: str = "perceptron",
        margin: float | None = None,
        dropout: float | None = None,
        damping: float | None = None,
        shuffle: bool = True,
        min_count: int = 1,
        scheme: str = "auto",
        inner_scheme: str = "auto",
        parts: bool = True,
        table_size: int | None = None,
        transforms: dict[str, Any] | None = None,
        encoder: str | None = None,
        encoder_layers: list[int] | None = None,
        backend: str = "auto",
        word_vectors: str | PathLike[str] | None = None,
    ) -> None:
        self.features, self.order, self.loss, self.min_count = features, order, loss, min_count
        self.rule, self.margin, self.dropout, self.damping, self.vote = rule, margin, dropout, damping, vote
        self.epochs, self.batch_size, self.shuffle, self.seed, self.device = epochs, batch_size, shuffle, seed, device
        self.scheme, self.inner_scheme, self.parts = scheme, inner_scheme, parts
        self.table_size, self.transforms, self.word_vectors = table_size, transforms, word_vectors
        self.encoder, self.encoder_layers, self.backend = encoder, encoder_layers, backend

    @property
    def _list_columns(self) -> bool | None:
        """Whether lists hold columns in a new model's data. Templates read columns; otherwise the lists decide."""
        return None if self.features == "auto" else True

    @property
    def classes_(self) -> list[str]:
        """The tags of the training data."""
        return list(self._model.problem.schema.tagset.seen)

    @isolated
    def fit(
        self,
        X: Sentences,
        y: Tags,
        sample_weight: Any = None,
        *,
        vectors: Any = None,
        validation: tuple[Any, ...] | None = None,
        patience: int = PATIENCE,
        raw: Any = None,
        teacher: str | PathLike[str] | None = None,
    ) -> Self:
        """Train a new model.

        Args:
            X: Sentences.
            y: Their tags. None leaves a token unlabelled.
            sample_weight: A factor for each sentence's updates.
            vectors: Dense features: an array (tokens, size) for each sentence.
            validation: `(X, y)` or `(X, y, vectors)`. The epoch that scores best on it is kept, and training stops
                after `patience` epochs without a better one. The scores are in `validation_scores_`. The model is
                then calibrated on it.
            patience: See `validation`.
            raw: Unlabelled text for the `teacher` to label: a list of strings or of sentences, or a file's path.
            teacher: A tagger's model folder, or a Hugging Face token classifier by name or folder.
        """
        check_patience(validation, patience)
        check_validation(validation, "vectors")
        text, held_out = labelled_text(X, y, vectors, sample_weight, self._list_columns), None
        if validation is not None:
            held_vectors = validation[2] if len(validation) == 3 else None
            held_out = labelled_text(validation[0], validation[1], held_vectors, None, bool(text.columns))
        return self._fit(text, held_out, patience, raw=raw, teacher=teacher)

    @isolated
    def partial_fit(
        self, X: Sentences, y: Tags, sample_weight: Any = None, *, vectors: Any = None, epochs: int | None = None
    ) -> Self:
        """Train on from the averaged weights of a fitted or loaded model, with any new features and tags.

        It makes `epochs` passes, by default the tagger's. Averaging and voting start anew.
        """
        initial = self._model if hasattr(self, "model_") else None
        list_columns = self._list_columns if initial is None else initial.problem.schema.input_columns > 0
        return self._fit(labelled_text(X, y, vectors, sample_weight, list_columns), initial=initial, epochs=epochs)

    def predict(
        self,
        X: Sentences,
        mode: str = "averaged",
        max_voters: int | None = None,
        *,
        vectors: Any = None,
        forced: Tags | None = None,
    ) -> list[list[str]]:
        """Return a legal tag sequence for each sentence, in the training data's scheme.

        `mode` is "averaged", "voted", "sampled" or "last". `max_voters` approximates the vote with fewer hypotheses.
        """
        plain = mode == "averaged" and max_voters is None and vectors is None and forced is None
        if plain and (single := self._single_if_few(X)):
            tags = Predictions(map(single.tags, X))
            if None not in tags:
                return tags
        return self._predict_many(X, mode, max_voters, vectors, forced)

    @isolated
    def _predict_many(self, X: Any, mode: str, max_voters: int | None, vectors: Any, forced: Tags | None) -> list[Any]:
        return Predictions(self._model.predict(self._text(X, vectors, forced), mode, max_voters))

    @isolated
    def predict_arrow(
        self,
        X: Any,
        mode: str = "averaged",
        max_voters: int | None = None,
        *,
        vectors: Any = None,
        forced: Tags | None = None,
    ) -> Any:
        """Return the tags of `predict` as an Arrow array of type `list<string>`.

        If `X` is such an array too, or a data set's column, no Python object is made for each token. For a model with
        several input columns, `X` may be an Arrow table of just those.
        """
        from vptorch.data.lists import to_lists  # it imports Arrow

        text, model = self._text(X, vectors, forced), self._model
        return to_lists(predicted_tags(model, model.decoder(mode, max_voters), text), text.offsets)

    def _single_sentences(self) -> SingleSentences | None:
        if (model := self._model) is not self._single[0]:
            self._single = model, isolated(SingleSentences.of)(model)  # once made, it runs no torch
        return self._single[1] if model.averaged.is_cpu and self.backend != "torch" else None

    def _single_if_few(self, X: Sentences) -> SingleSentences | None:
        """Return the path for a sentence at a time, if `X` is a short list and the model has no threshold."""
        if type(X) is not list or len(X) >= FEW_SENTENCES:
            return None
        single = self._single_sentences()
        return single if single and not self.model_.threshold() else None

    def _one_by_one(self, X: Sentences, mode: str, given: dict[str, Any], method: str, *options: Any) -> Any:
        if given or mode != "averaged":
            return None
        if not (single := self._single_if_few(X)) or single.confidence is None:
            return None
        compute, encoded = getattr(single.confidence, method), list(map(single.encoded, X))
        return [compute(*inputs, *options) for inputs in encoded if inputs] if encoded and all(encoded) else None

    def _batches(self, X: Sentences, **given: Any) -> Iterator[Batch]:
        if not given and type(X) is list and len(X) == 1 and (single := self._single_sentences()):
            batch = single.batch(X[0])
            if batch is not None:
                return iter([batch])
        return super()._batches(X, **given)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_single"}

    def predict_single(self, sentence: Sequence[Token]) -> list[str]:
        return self.predict([sentence])[0]

    @isolated
    def score(self, X: Sentences, y: Tags, mode: str = "averaged", *, vectors: Any = None) -> float:
        """Return span F1, or token accuracy for plain tags, from 0 to 1."""
        text = self._labelled(X, y, vectors)
        return next(iter(self._model.evaluate(text, mode).values()))

    @isolated
    def vote_shares(self, X: Sentences, max_voters: int | None = None, **given: Any) -> list[list[float]]:
        """Return, for each token, the share of the votes that went to its tag in the "voted" prediction."""
        batches = self._batches(X, **given)
        return [shares for batch in batches for shares in inspection.vote_shares(self._model, batch, max_voters)]

    @isolated
    def top_features(self, count: int = 10) -> dict[str, Weighted]:
        """Return, for each of the model's own tags, the features that speak most for it, with their weights."""
        check_count("count", count)
        return self._model.problem.top_features(self._model, count)

    @property
    @isolated
    def transition_features_(self) -> dict[tuple[str, ...], float]:
        """The score of each legal move between the model's own tags, highest first."""
        return inspection.transitions(self._model)

    @property
    @isolated
    def state_features_(self) -> dict[tuple[str, str], float]:
        """The weight of each feature, by name, for each of the model's own tags."""
        return inspection.all_features(self._model)

    @isolated
    def explain(self, sentence: Sequence[Token], token: int, vectors: Any = None) -> dict[str, Any]:
        """Return a token's "tag", its "runner_up", the "margin" between them, and the "reasons" that add up to it."""
        text = self._text([sentence], None if vectors is None else [vectors])
        return inspection.explain(self._model, text, token)
