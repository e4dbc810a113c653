"""The public methods that both learners' taggers have."""

from collections.abc import Iterator
from typing import Any

from vptorch.data.sentences import Sentences, Tags, text_of
from vptorch.data.text import Text
from vptorch.learner.batch import Batch
from vptorch.ops.state import isolated
from vptorch.problems.tagging.result import Paths, Span, Tagged


class TaggerMethods:
    """Each takes `vectors` if training did, and `forced`: a tag or None for each token."""

    @property
    def _model(self) -> Any:
        """The trained model, whose problem is a `TextProblem`."""
        raise NotImplementedError

    def _text(self, X: Sentences, vectors: Any = None, forced: Tags | None = None) -> Text:
        """Return sentences as the trained model reads them."""
        return text_of(X, None, vectors, forced=forced, list_columns=self._model.problem.schema.input_columns > 0)

    def _batches(self, X: Sentences, **given: Any) -> Iterator[Batch]:
        return self._model.batches(self._text(X, **given))

    def _results(self, X: Sentences, mode: str, given: dict[str, Any]) -> Iterator[Tagged]:
        model = self._model
        return map(model.problem.tagger(model, mode), self._batches(X, **given))

    @isolated
    def predict_kbest(self, X: Sentences, k: int, mode: str = "averaged", **given: Any) -> list[Paths]:
        """Return each sentence's `k` best tag sequences (fewer if there are no more) with their scores, best first.

        `k` is at most 100,000.
        """
        return [paths for result in self._results(X, mode, given) for paths in result.kbest(k)]

    @isolated
    def predict_margins(self, X: Sentences, mode: str = "averaged", **given: Any) -> list[list[float]]:
        """Return, for each token, the best path's lead in score over the best one with another tag there."""
        return [margins for result in self._results(X, mode, given) for margins in result.margins()]

    @isolated
    def predict_spans(self, X: Sentences, mode: str = "averaged", **given: Any) -> list[list[Span]]:
        """Return each sentence's spans: type, start, end and margin."""
        return [spans for result in self._results(X, mode, given) for spans in result.spans()]
