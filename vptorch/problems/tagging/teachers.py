"""The models that label raw text for a tagger, and the cache of their work."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_hexdigest

from vptorch.data.files import write_atomically
from vptorch.data.text import Column, Text
from vptorch.errors import InputError
from vptorch.nn.frozen import cache_folder
from vptorch.nn.token_classifier import TokenClassifier
from vptorch.problems.tagging.base import TextProblem
from vptorch.storage.folder import MANIFEST

PIECE_TOKENS = 20_000  # are labelled and kept together, so an interruption loses seconds


class Labelled(NamedTuple):
    """For each token, the index of its tag among the teacher's labels, and that tag's probability."""

    tags: NDArray
    certainty: NDArray


class Teacher(NamedTuple):
    labels: list[str]
    fingerprint: str
    label: Callable[[Text], Labelled]


def teacher_named(name: str, device: torch.device) -> Teacher:
    """Return the teacher in a model folder of ours, or else a Hugging Face token classifier."""
    return _of_folder(name, device) if Path(name, MANIFEST).is_file() else _of_classifier(name, device)


def _of_classifier(name: str, device: torch.device) -> Teacher:
    with torch.random.fork_rng([]):
        classifier = TokenClassifier.pretrained(name, None)

    def label(text: Text) -> Labelled:
        certainty, tags = classifier.probabilities(text, device).max(1)
        return Labelled(tags.numpy(), certainty.numpy())

    return Teacher(classifier.labels, classifier.fingerprint(), label)


def _of_folder(folder: str, device: torch.device) -> Teacher:
    from vptorch.problems.saving import load_model  # it knows every problem, this one too

    model = load_model(folder).to(device)
    if not isinstance(model.problem, TextProblem) or model.problem.schema.input_columns != 1:
        raise InputError(f"the teacher {folder} must be a tagger that reads words alone, since raw text has no more")
    if model.calibration is None and model.problem.default_temperature is None:
        raise InputError(f"the teacher {folder} cannot say how sure it is: run `vptorch calibrate {folder} FILE` first")
    tagset, tagged = model.problem.schema.tagset, model.problem.tagger(model, "averaged")

    def label(text: Text) -> Labelled:
        pieces = []
        for result in map(tagged, model.batches(text)):
            tags = tagset.decode(result.best, result.offsets.numpy(force=True))
            pieces.append((tags, result.marginals()[np.arange(len(tags)), tags]))
        return Labelled(*map(np.concatenate, zip(*pieces, strict=True)))

    return Teacher(tagset.labels, xxh3_64_hexdigest(Path(folder, MANIFEST).read_bytes()), label)


def labelled_by(teacher: Teacher, text: Text) -> Labelled:
    """Label a text of words piece by piece. A piece that the cache has is not labelled again."""
    from tqdm.auto import tqdm

    cuts = text.offsets.searchsorted(np.arange(PIECE_TOKENS, text.tokens, PIECE_TOKENS)).tolist()
    words, pieces = text.columns[0], []
    with tqdm(total=text.tokens, desc="teaching", unit=" tokens", unit_scale=True, leave=False, disable=None) as bar:
        for first, stop in pairwise(sorted({0, *cuts, len(text)})):
            offsets = text.offsets[first : stop + 1]
            own = Column.of([words.values[code] for code in words.codes[offsets[0] : offsets[-1]].tolist()])
            pieces.append(_cached(teacher, Text([own], offsets - offsets[0])))
            bar.update(len(own.codes))
    return Labelled(*map(np.concatenate, zip(*pieces, strict=True)))


def _cached(teacher: Teacher, text: Text) -> Labelled:
    digest = xxh3_64(repr((teacher.fingerprint, teacher.labels, text.columns[0].values)).encode())
    for part in (text.columns[0].codes, text.offsets):
        digest.update(part.tobytes())
    path = cache_folder() / f"taught-{digest.hexdigest()}.safetensors"
    with suppress(OSError, safetensors.SafetensorError):
        return Labelled(**safetensors.numpy.load_file(path))
    tags, certainty = teacher.label(text)
    found = Labelled(tags.astype(np.int16), certainty.astype(np.float32))
    with suppress(OSError):  # a cache that cannot be written costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, safetensors.numpy.save(found._asdict()))
    return found
