"""The entity recognizer, for raw text."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Self

from vptorch.data.annotations.documents import Documents
from vptorch.data.annotations.reading import documents_of
from vptorch.data.files import Source
from vptorch.errors import InputError, check_count
from vptorch.estimators.base import PATIENCE, Estimator, check_patience, check_validation
from vptorch.estimators.tagger import Tagger
from vptorch.metrics.entities import analyse_entities
from vptorch.metrics.view import Recognized
from vptorch.ops.state import isolated
from vptorch.problems.base import Weighted
from vptorch.problems.calibration import Calibration
from vptorch.problems.entities.problem import Entities, recognizer_of
from vptorch.problems.saving import load_model

Annotations = Iterable[Sequence[Any]]  # for each text, its entities


def _labelled(texts: Iterable[str], entities: Annotations) -> Documents:
    if entities is None:
        raise InputError("entities is None, but it must hold a list of (start, end, type) for each text")
    return documents_of(texts, entities)


class EntityRecognizer(Estimator[Entities]):
    """Finds entities in raw text, also within one another. An entity is `(start, end, type)`, in characters.

    >>> texts, entities = ["Ada sings.", "Hear Bo Lee."], [[(0, 3, "PER")], [(5, 11, "PER")]]
    >>> [[entity]] = EntityRecognizer().fit(texts, entities).predict(["Hear Bo Lee!"])
    >>> entity.start, entity.end, entity.type, entity.text
    (5, 11, 'PER', 'Bo Lee')

    `epochs`, `batch_size` (in sentences), `shuffle` and `device` are as for `Tagger`; the other arguments are those of
    `vptorch.training.PerceptronModule`.
    """

    _problem = Entities

    def __init__(
        self,
        features: str | PathLike[str] | list[str] = "auto",
        *,
        nested: bool | None = None,
        phrases: dict[str, Any] | None = None,
        epochs: int = 10,
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        device: str = "cpu",
        loss: str = "perceptron",
        order: int = 1,
        rule: str = "adaptive",
        vote: bool = False,
        margin: float | None = None,
        dropout: float | None = None,
        damping: float | None = None,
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
        self.features, self.nested, self.phrases, self.transforms = features, nested, phrases, transforms
        self.epochs, self.batch_size, self.shuffle, self.seed, self.device = epochs, batch_size, shuffle, seed, device
        self.rule, self.margin, self.dropout, self.damping, self.vote = rule, margin, dropout, damping, vote
        self.loss, self.order, self.min_count, self.table_size = loss, order, min_count, table_size
        self.scheme, self.inner_scheme, self.parts = scheme, inner_scheme, parts
        self.encoder, self.encoder_layers, self.backend = encoder, encoder_layers, backend
        self.word_vectors = word_vectors

    @property
    def classes_(self) -> list[str]:
        """The types of entity."""
        return list(self._model.problem.finder.types)

    @property
    def summary_(self) -> dict[str, str]:
        """By title, the lines in which `vptorch fit` says what it learnt from. A loaded model has none."""
        return dict(self._model.problem.read)

    def fit(
        self,
        texts: Iterable[str],
        entities: Annotations,
        *,
        validation: tuple[Any, Any] | None = None,
        patience: int = PATIENCE,
    ) -> Self:
        """Train a new model. A warning counts the entities that it cannot align or learn, and shows some.

        `validation` is `(texts, entities)`; it and `patience` are as for `Tagger.fit`.
        """
        check_patience(validation, patience)
        check_validation(validation)
        return self._fit(_labelled(texts, entities), None if validation is None else _labelled(*validation), patience)

    def predict(self, texts: Iterable[str], mode: str = "averaged", max_voters: int | None = None) -> Recognized:
        """Return a list of entities for each text, by start and longest first. A notebook shows them in their texts.

        Each has `start`, `end`, `type`, `text` and a `confidence`, which is a probability once the model has been
        calibrated. `mode` and `max_voters` are as for `Tagger.predict`.
        """
        return self._model.predict(documents_of(texts), mode, max_voters)

    def score(self, texts: Iterable[str], entities: Annotations, mode: str = "averaged") -> float:
        """Return F1, from 0 to 1. An entity is correct if gold has its start, its end and its type."""
        return self._model.evaluate(_labelled(texts, entities), mode)["f1"]

    def evaluate(self, texts: Iterable[str], entities: Annotations, mode: str = "averaged") -> dict[str, Any]:
        """Return "f1", "precision", "recall" and counts, and the same for each of the "types"."""
        documents = _labelled(texts, entities)
        return analyse_entities(documents.entities, self._model.predict(documents, mode))

    def calibrate(self, texts: Iterable[str], entities: Annotations, precision: float | None = None) -> Self:
        """Fit the confidence to texts that the model was not trained on. The result is in `calibration_`.

        With a `precision` such as 0.95, predictions from now on leave out the entities that would take it below that.
        """
        self._model.calibrate(_labelled(texts, entities), precision)
        return self

    @property
    def calibration_(self) -> Calibration | None:
        return self._model.calibration

    def reliability(self, texts: Iterable[str], entities: Annotations) -> dict[str, Any]:
        """Return "bins" of confidence with the share of entities right in each, and the mean "error"."""
        return self._model.reliability(_labelled(texts, entities))

    @isolated
    def top_features(self, count: int = 10) -> dict[str, Weighted]:
        """Return the features that speak most for each of the model's own tags or labels, with their weights."""
        check_count("count", count)
        return self._model.problem.top_features(self._model, count)

    @classmethod
    def from_tagger(cls, tagger: Tagger) -> Self:
        """Return a recognizer with the weights of a fitted tagger of spans, which must read words alone."""
        return cls._holding(recognizer_of(tagger._model), tagger.device)

    @classmethod
    def load(cls, folder: Source, device: str = "cpu", transforms: dict[str, Any] | None = None) -> Self:
        """Open a saved recognizer, or a saved tagger as `from_tagger` takes it."""
        model = load_model(folder, cls._problem.name, "tagging", transforms=transforms)
        return cls._holding(recognizer_of(model) if model.problem.name == "tagging" else model, device)
