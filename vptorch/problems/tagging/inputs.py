"""All that a linear tagger reads from a token: sparse features, features of transitions, and dense vectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vptorch.data.spool import Spool, mapped, pieces_of
from vptorch.data.text import Text
from vptorch.data.unicode import text_in_nfc
from vptorch.errors import InputError, check_choice, check_number
from vptorch.features.featurizer import AttributeFeaturizer, FeatureRows, Featurizer
from vptorch.features.lexicons import Lexicon, own_transforms
from vptorch.features.presets import check_templates, templates_for
from vptorch.features.transforms import Transform
from vptorch.features.word_vectors import VECTOR_TEMPLATES, VECTOR_TRANSFORMS, WordVectors
from vptorch.learner.batch import Batch
from vptorch.nn.frozen import FrozenEncoder
from vptorch.nn.word_vectors import word_vectors_from
from vptorch.ops.matrices import Bags, Dense, Joined, Matrix, Sparse
from vptorch.problems.base import Corpus
from vptorch.problems.tagging.dense import TokenVectors
from vptorch.problems.tagging.settings import TextSettings
from vptorch.storage.tensors import Tensors, arrays_of, json_of_tensor, tensor_of_json, tensors_of

DENSE_WORTH = 1 / 16  # of a dense value beside a binary feature, for the default margin and dropout


@dataclass
class Inputs:
    """The table's rows are those of `sparse`, then one for each dimension of `dense`.

    `active` is the usual number of sparse features per token, and `own` holds the user's transforms. Text is read in
    NFC if `normalized`, which models of formats 1 and 2 are not.
    """

    sparse: Featurizer
    pairs: Featurizer | None
    own: dict[str, Transform]
    encoder: FrozenEncoder | None
    normalized: bool
    dense: TokenVectors | None = None
    active: float = 0.0
    word_vectors: WordVectors | None = None

    @classmethod
    def new(cls, input_columns: int, settings: TextSettings) -> Inputs:
        """Return inputs that know no features yet, for tokens of so many columns, or for feature dicts if that is 0."""
        if not input_columns and settings.features != "auto":
            raise InputError("templates read columns, but these tokens are feature dicts; leave features as 'auto'")
        check_templates(settings.features)
        if not input_columns and settings.word_vectors:
            raise InputError("word_vectors need words, but these tokens are feature dicts")
        templates = []
        if input_columns:
            templates = templates_for(
                settings.features, input_columns, settings.transform_names, bool(settings.table_size)
            )
        used = {name for template in templates for view, _ in template.atoms for name in view.transforms}
        features, vectors = list(map(str, templates)), None
        if settings.word_vectors:
            features += VECTOR_TEMPLATES if used.isdisjoint(VECTOR_TRANSFORMS) else []
            vectors = word_vectors_from(settings.word_vectors)
        inputs = cls._empty(input_columns, features, settings, True, None, vectors)
        if unused := sorted(inputs.own.keys() - used):
            raise InputError(
                f"the transform {unused[0]!r} has no effect, since no template uses it: add one to features, as in "
                f"['auto', 'word.{unused[0]}[0]']"
            )
        return inputs

    @classmethod
    def _empty(
        cls,
        input_columns: int,
        features: list[str],
        settings: TextSettings,
        normalized: bool,
        fingerprint: str | None,
        vectors: WordVectors | None,
    ) -> Inputs:
        own, size = own_transforms(settings.transforms, normalized), settings.table_size
        name, layers = settings.pretrained_encoder
        encoder = FrozenEncoder(name, layers, fingerprint) if name else None
        if not input_columns:
            return cls(AttributeFeaturizer(size, settings.scales_values), None, own, encoder, normalized)
        transforms = own if vectors is None else own | vectors.transforms
        templates = templates_for(features, input_columns, transforms, bool(size))
        sparse = Featurizer([template for template in templates if not template.paired], transforms, size)
        paired = [template for template in templates if template.paired]
        pairs = Featurizer(paired, transforms) if paired else None
        return cls(sparse, pairs, own, encoder, normalized, word_vectors=vectors)

    def emptied(self, input_columns: int, settings: TextSettings) -> Inputs:
        """Return these inputs as before training. They keep their templates, since a preset may have changed."""
        return self._empty(
            input_columns, self._templates, settings, self.normalized, self._fingerprint, self.word_vectors
        )

    def check_transforms(self, given: Any) -> None:
        """Refuse transforms other than those that the weights were learnt with."""
        for name, transform in own_transforms(given, self.normalized).items():
            if transform != self.own.get(name):
                raise InputError(
                    f"the model was not trained with this transform {name!r}, and a warm start keeps its own"
                )

    @property
    def featurizers(self) -> dict[str, Featurizer]:
        return {"sparse": self.sparse} if self.pairs is None else {"sparse": self.sparse, "pairs": self.pairs}

    @property
    def reads_mentions(self) -> bool:
        return any(part.reads_mentions for part in self.featurizers.values())

    @property
    def _templates(self) -> list[str]:
        return [str(template) for part in self.featurizers.values() for template in part.templates]

    @property
    def _fingerprint(self) -> str | None:
        return None if self.encoder is None else self.encoder.fingerprint

    @property
    def worth(self) -> float:
        """How many binary features a token's inputs are worth."""
        return self.active + len(self.dense or ()) * DENSE_WORTH

    def __len__(self) -> int:
        return len(self.sparse) + len(self.dense or ())

    def to(self, device: torch.device) -> Inputs:
        """Choose where any encoder runs. What it computes comes back to the CPU."""
        if self.encoder is not None:
            self.encoder.device = device
        return self

    def __call__(self, text: Text, held_out: bool = False) -> Batch:
        """Return a text's inputs. A training text is `held_out`: see `Featurizer`."""
        text = self._read(text)
        pairs = None if self.pairs is None else self.pairs(text, held_out=held_out)
        return self._batch(text, self.sparse(text, held_out=held_out), pairs, self._vectors(text))

    def _read(self, text: Text) -> Text:
        return text_in_nfc(text) if self.normalized else text

    def _vectors(self, text: Text) -> Tensor | None:
        if self.dense is None and text.vectors is not None:
            raise InputError("this model was trained without vectors")
        return None if self.dense is None else self.dense(text)

    def _batch(self, text: Text, rows: FeatureRows, pairs: FeatureRows | None, vectors: Tensor | None) -> Batch:
        matrix: Matrix = Bags(torch.from_numpy(rows.ids))
        if rows.values is not None:
            matrix = Sparse(*map(torch.from_numpy, rows)).simplified()
        if vectors is not None:
            matrix = Joined(matrix, Dense(vectors), len(self.sparse))
        pair_ids = None if pairs is None else torch.from_numpy(pairs.ids)
        return Batch(matrix, torch.from_numpy(text.offsets), pair_ids=pair_ids)

    def grow(
        self,
        examples: Text | Spool[Text],
        min_count: int,
        checked: Callable[[Text], Text],
        labelled: Callable[[Batch, Text], Batch] = lambda batch, text: batch,
    ) -> Corpus:
        """Take in the features of training examples, each piece `checked` first. Returns their inputs, `labelled`."""
        for featurizer in self.featurizers.values():
            featurizer.count_usual_tags((self._read(checked(text)) for text in pieces_of(examples)), min_count)
        known, admit = len(self.sparse), None
        if min_count > 1 and isinstance(examples, Spool):  # most features are rare, and would not fit in memory
            admit = self.sparse.sketch(map(self._read, examples)), min_count

        def encoded(piece: Text) -> Batch:
            text = self._read(checked(piece))
            rows, pairs = self.sparse(text, True, admit), None if self.pairs is None else self.pairs(text, True)
            vectors: Tensor | None
            if not self.active and (self.encoder is not None or text.vectors is not None):
                self.dense, vectors = TokenVectors.fit(text, self.encoder)
            else:
                vectors = self._vectors(text)
            self.active = self.active or round(rows.ids.size / text.tokens, 1)
            return labelled(self._batch(text, rows, pairs, vectors), piece)

        corpus = mapped(examples, encoded)
        if min_count == 1 and self.dense is None:
            return corpus
        new_rows = self._drop_rare(corpus, known, min_count) if min_count > 1 else None
        return mapped(corpus, lambda batch: batch.reading(self._final(batch.inputs, new_rows)))

    def _drop_rare(self, corpus: Corpus, known: int, min_count: int) -> Tensor:
        """Forget the features past the first `known` that are too rare. Returns each old row's new number, or 0."""
        counts = torch.zeros(len(self.sparse), dtype=torch.int64)
        for batch in pieces_of(corpus):
            counts += torch.bincount(_sparse_part(batch.inputs).ids.flatten(), minlength=len(counts))
        kept = counts >= min_count
        kept[:known] = True
        self.sparse = self.sparse.keeping(kept.nonzero()[:, 0].numpy())
        return (kept.cumsum(0) - 1).masked_fill_(~kept, 0).int()

    def _final(self, matrix: Matrix, new_rows: Tensor | None) -> Matrix:
        """Return a matrix that was made while the features still changed, for the rows that they have now."""
        sparse = _sparse_part(matrix) if new_rows is None else _sparse_part(matrix).renumbered(new_rows)
        return Joined(sparse, matrix.dense, len(self.sparse)) if isinstance(matrix, Joined) else sparse

    def copy(self) -> Inputs:
        """Return inputs that can grow while these stay as they are."""
        return self._mapped(lambda part: part.keeping(np.arange(len(part))))

    def keeping(self, used: Tensor) -> tuple[Inputs, Tensor] | None:
        """Return the inputs without sparse features that are not `used` (rows,), and the rows kept. None if hashed."""
        if self.sparse.buckets:
            return None
        sparse = len(self.sparse)
        rows = used[:sparse].index_fill(0, torch.tensor(0), True).nonzero()[:, 0]
        return replace(self, sparse=self.sparse.keeping(rows.numpy())), torch.cat(
            [rows, torch.arange(sparse, len(used))]
        )

    def names(self, rows: list[int]) -> list[str]:
        sparse = len(self.sparse)
        names = iter(self.sparse.names(row for row in rows if row < sparse))
        return [next(names) if row < sparse else f"vector[{row - sparse}]" for row in rows]

    def lean(self) -> Inputs:
        return self._mapped(Featurizer.lean)

    def _mapped(self, change: Callable[[Featurizer], Featurizer]) -> Inputs:
        return replace(self, sparse=change(self.sparse), pairs=None if self.pairs is None else change(self.pairs))

    def state(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {name: tensors_of(part.state()) for name, part in self.featurizers.items()}
        lexicons = {name: part.entries for name, part in self.own.items() if isinstance(part, Lexicon)}
        if lexicons:
            tensors["lexicons"] = {name: tensor_of_json(entries) for name, entries in lexicons.items()}
        if self.word_vectors is not None:
            tensors["word_vectors"] = tensors_of(self.word_vectors.state())
        if self.dense is not None:
            tensors["dense"] = {"mean": self.dense.mean, "factor": self.dense.factor}
        return {
            "templates": self._templates,
            "functions": sorted(self.own.keys() - lexicons.keys()),
            "fingerprint": self._fingerprint,
            "active": self.active,
            "normalized": self.normalized,
        }, tensors

    @classmethod
    def restore(cls, input_columns: int, settings: TextSettings, values: dict[str, Any], tensors: Tensors) -> Inputs:
        given = settings.transforms or {}
        if missing := [name for name in values["functions"] if name not in given]:
            wanted = ", ".join(f"{name!r}: function" for name in missing)
            raise InputError(
                f"it needs the Python functions that it was trained with: load it with transforms={{{wanted}}}"
            )
        own = {name: given[name] for name in values["functions"]}
        own |= {name: json_of_tensor(entries) for name, entries in tensors.get("lexicons", {}).items()}
        normalized = values.get("normalized", False)
        check_choice("normalized", normalized, (False, True))
        check_number("active", values["active"])
        settings = replace(settings, transforms=own)
        vectors = WordVectors.restore(arrays_of(tensors["word_vectors"])) if "word_vectors" in tensors else None
        inputs = cls._empty(input_columns, values["templates"], settings, normalized, values["fingerprint"], vectors)
        inputs.active = values["active"]
        for name, part in inputs.featurizers.items():
            part.restore(arrays_of(tensors[name]))
        if "dense" in tensors:
            inputs.dense = TokenVectors(inputs.encoder, **tensors["dense"])
        return inputs


def _sparse_part(matrix: Matrix) -> Any:
    return matrix.sparse if isinstance(matrix, Joined) else matrix
