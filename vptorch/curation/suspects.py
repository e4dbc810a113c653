"""Likely label errors: where a model that never saw a sentence is sure that its tags are others."""

from collections.abc import Iterator
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from vptorch.curation.sentences import picked, sentence_ids, word_ids
from vptorch.data.choosing import Choice
from vptorch.data.packing import boundaries, items_of, owner_of, owners
from vptorch.data.reading import Reader
from vptorch.data.sniffing.head import Hints
from vptorch.data.spans import SpanReader
from vptorch.data.table import Key
from vptorch.data.tagset import Tagset
from vptorch.data.text import UNKNOWN, Text
from vptorch.errors import InputError, check_count
from vptorch.estimators.tagger import Tagger
from vptorch.ops.state import isolated
from vptorch.problems.calibration import Calibration, best_temperature
from vptorch.problems.tagging.methods import labelled_text
from vptorch.problems.tagging.schema import Schema
from vptorch.problems.tagging.settings import TaggingSettings

LEAST_PER_FOLD = 2  # different sentences


class Suspect(NamedTuple):
    """Tokens `start` up to, but not including, `end` of a `sentence`, whose `given` tags are likely wrong.

    Attributes:
        file: The file that the sentence is in, if it was read from one.
        line: The first token's line there, if the format has lines.
        words: The words, of which feature dicts have none.
        given: The data's tags, with None for an unlabelled token.
        likely: The tags of a model that was trained without this sentence.
        probability: That model's calibrated probability of all the likely tags together.
        given_probability: Its probability of the likeliest given tag among those that would change.
    """

    file: str | None
    line: int | None
    sentence: int
    start: int
    end: int
    words: list[str]
    given: list[str | None]
    likely: list[str]
    probability: float
    given_probability: float


def find_label_errors(
    X: Any,
    y: Any = None,
    *,
    tagger: Tagger | None = None,
    folds: int = 5,
    seed: int = 0,
    vectors: Any = None,
    **reading: Any,
) -> list[Suspect]:
    """Return each span or run of tokens whose tags cross-validation would change, the most suspicious first.

    Args:
        X: Sentences; or, without `y`, whatever `read_conll` reads, such as a path.
        y: The sentences' tags. None leaves a token unlabelled.
        tagger: Its settings are those of each fold's model. It stays as it is.
        folds: How many models are trained.
        seed: Decides the folds.
        vectors: The sentences' dense features, as in `Tagger.fit`.
        reading: For a file, the options of `read_conll`.
    """
    tagger = Tagger() if tagger is None else tagger
    if not isinstance(tagger, Tagger):
        raise InputError(f"tagger must be a Tagger, got {tagger!r:.60}")
    if y is None and _names_files(X):
        if vectors is not None:
            raise InputError("vectors go with X and y, and not with a file")
        text = _read(X, **reading)
    elif reading:
        raise InputError(f"{min(reading)} is no option for sentences with tags; a file takes those of read_conll")
    else:
        text = labelled_text(X, y, vectors, None, tagger._list_columns)
    return suspects_in(text, tagger, folds, seed)


def _names_files(X: Any) -> bool:
    sources = X if isinstance(X, list | tuple) and X else [X]
    return all(isinstance(source, str | PathLike) or hasattr(source, "with_format") for source in sources)


def _read(
    path: Any,
    encoding: str = "utf-8",
    format: str = "auto",
    sentence: Key | None = None,
    header: bool | None = None,
    **columns: Any,
) -> Text:
    """Return what `read_conll` reads as a `Text`, which knows each token's line."""
    if strange := columns.keys() - vars(Choice()).keys():
        raise InputError(f"{min(strange)} is no option of find_label_errors or read_conll")
    choice = Choice(**columns)
    return choice.labelled(Reader(encoding, Hints(format, sentence, header, choice.column_names)).table(path))


@isolated
def suspects_in(text: Text, tagger: Tagger, folds: int, seed: int) -> list[Suspect]:
    """Return the suspects in a labelled text, the most suspicious first."""
    check_count("folds", folds, 2)
    check_count("seed", seed, 0)
    fold_of = _folds(text, folds, seed)
    # The text is checked whole, so that an error names the right sentence.
    schema = Schema.fit([text], TaggingSettings(scheme=tagger.scheme, inner_scheme=tagger.inner_scheme))
    schema.checked(text)
    if schema.partial:
        schema.allowed(text)
    tagger = clone(tagger).set_params(scheme=schema.tagset.scheme)  # a part of the data may fit another scheme too
    suspects: list[Suspect] = []
    for fold in range(folds):
        training = picked(text, np.flatnonzero((fold_of != fold) & (fold_of >= 0)))
        suspects += _disagreements(clone(tagger)._fit(training)._model, text, np.flatnonzero(fold_of == fold))
    return sorted(suspects, key=lambda suspect: (suspect.given_probability, -suspect.probability, suspect.sentence))


def _folds(text: Text, folds: int, seed: int) -> NDArray:
    """Return each sentence's fold, which its copies share, or −1 if it has no tags.

    Neighbours are parted, so a model knows a document's names from its other sentences.
    """
    assert text.tags is not None
    labelled = np.unique(owners(text.offsets)[text.tags.numbered([UNKNOWN]) < 0])
    ids = sentence_ids(word_ids(text), text.offsets) if text.tokens else np.zeros(0, np.int64)
    distinct, copy_of = np.unique(ids[labelled], return_inverse=True)
    if len(distinct) < LEAST_PER_FOLD * folds:
        raise InputError(
            f"cross-validation with {folds} folds needs at least {LEAST_PER_FOLD * folds} different sentences with "
            f"tags, and there are {len(distinct)}. It takes some hundreds to tell errors from hard cases"
        )
    fold_of = np.full(len(text), -1)
    fold_of[labelled] = np.random.default_rng(seed).permutation(len(distinct))[copy_of] % folds
    return fold_of


def _disagreements(model: Any, text: Text, sentences: NDArray) -> Iterator[Suspect]:
    """Yield the suspects among those of the text's `sentences` that a model was trained without."""
    held_out, tagset = picked(text, sentences), model.problem.schema.tagset
    assert held_out.tags is not None
    # The model's labels, then any that it lacks. An unlabelled token has the index −1.
    labels = list(dict.fromkeys(tagset.labels + [tag for tag in held_out.tags.values if tag != UNKNOWN]))
    given, done = held_out.tags.numbered(labels), 0
    lacking_share = float((given >= len(tagset.labels)).mean())
    _calibrate(model, held_out, given)
    in_text = items_of(text.offsets, sentences)[0]
    for result in map(model.problem.tagger(model, "averaged"), model.batches(held_out)):
        offsets, tokens = result.offsets.numpy(force=True), slice(done, done + len(result.best))
        likely, done = tagset.decode(result.best, offsets), tokens.stop
        starts, stops = _runs(tagset, labels, given[tokens], likely, offsets)
        if not len(starts):
            continue
        probabilities = np.exp(result.run_log_probabilities(result.best, starts, stops))
        of_given = _of_given(result.marginals(), given[tokens], likely, lacking_share)
        for start, stop, probability in zip(starts.tolist(), stops.tolist(), probabilities.tolist(), strict=True):
            tags = [labels[label] for label in likely[start:stop]]
            yield _suspect(text, in_text[tokens][start:stop], tags, probability, float(of_given[start:stop].max()))


def _calibrate(model: Any, text: Text, given: NDArray) -> None:
    """Fit the model's temperature to the text. If some tokens are unlabelled, the others' tags decide."""
    if (given >= 0).all():
        model.calibrate(text)
        return
    results = list(map(model.problem.tagger(model, "averaged"), model.batches(text)))
    tokens = np.flatnonzero((given >= 0) & (given < len(model.problem.schema.tagset.labels)))

    def likelihoods(temperature: float) -> NDArray:
        return np.concatenate([result.at(temperature).marginals() for result in results])[tokens, given[tokens]]

    model.calibration = Calibration(best_temperature(likelihoods) if len(tokens) else 1.0)


def _runs(
    tagset: Tagset, labels: list[str], given: NDArray, likely: NDArray, offsets: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the starts and stops of the runs of tokens whose tags differ, widened so that they cut no span."""
    first, differs = boundaries(offsets, len(given))[:-1], (given != likely) & (given >= 0)
    continues = differs & np.roll(differs, 1) & ~first
    if tagset.scheme != "plain":
        reader = SpanReader([*labels, UNKNOWN], tagset.spelling)
        for spans in (reader(given, first), reader(likely, first)):
            continues |= (spans.kinds >= 0) & ~spans.starts
    bounds = np.append(np.flatnonzero(~continues), len(given))
    wanted = np.logical_or.reduceat(differs, bounds[:-1])
    return bounds[:-1][wanted], bounds[1:][wanted]


def _of_given(marginals: NDArray, given: NDArray, likely: NDArray, lacking_share: float) -> NDArray:
    """Return the probability (tokens,) of each given tag that is not the likely one, and 0 elsewhere.

    A tag that the model lacks gets a part of what the likely tag leaves: the share of the tokens that have such tags.
    So a lone typo comes early, and the rare tags of a large tag set do not crowd the list.
    """
    rows, known = np.arange(len(given)), given < marginals.shape[1]
    lacking = (1 - marginals[rows, likely]) * lacking_share
    found = np.where(known, marginals[rows, np.where(known, given, 0)], lacking)
    return np.where((given != likely) & (given >= 0), found, 0)


def _suspect(text: Text, tokens: NDArray, likely: list[str], probability: float, given_probability: float) -> Suspect:
    assert text.tags is not None
    places, token = text.places, int(tokens[0])
    file, line = None, None
    if places.numbers is not None:
        file = places.sources[max(first for first in places.sources if first <= token)]
        line = int(places.numbers[token]) if places.unit == "line" else None
    sentence = owner_of(text.offsets, token)
    start = token - int(text.offsets[sentence])
    words = text.columns[0].picked(tokens).cells() if text.columns else []
    given = [None if tag == UNKNOWN else tag for tag in text.tags.picked(tokens).cells()]
    return Suspect(
        file, line, sentence, start, start + len(tokens), words, given, likely, probability, given_probability
    )
