"""All that a tagger reads from a token: sparse features, features of transitions, and dense vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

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
from vptorch.learner.batch import Batch
from vptorch.nn.frozen import FrozenEncoder
from vptorch.ops.matrices import Bags, Dense, Joined, Matrix, Sparse
from vptorch.storage.arrays import array_of_json, json_of_array
from vptorch.tasks.dense import TokenVectors

Encoded = tuple[Matrix, dict[str, Tensor]]  # a feature matrix, and a batch's extras


def _matrix(rows: FeatureRows) -> Bags | Sparse:
    if rows.values is None:
        return Bags(torch.from_numpy(rows.ids))
    return Sparse(*map(torch.from_numpy, rows)).simplified()


@dataclass
class Inputs:
    """The table's rows are those of `sparse`, then one per dimension of `dense`.

    `active` is the usual number of sparse features per token, and `own` holds the user's transforms. Text is read in
    NFC if `normalized`, which models of formats 1 and 2 are not.
    """

    sparse: Featurizer
    pairs: Featurizer | None
    own: dict[str, Transform]
    encoder: FrozenEncoder | None = None
    dense: TokenVectors | None = None
    active: float = 0.0
    normalized: bool = False

    @classmethod
    def new(cls, width: int, settings: Any) -> Inputs:
        """For tokens of `width` columns, or feature dicts if it is 0."""
        if not width and settings.features != "auto":
            raise InputError("templates read columns, but these tokens are feature dicts; leave features as 'auto'")
        check_templates(settings.features)
        inputs = cls._empty(width, settings.features, settings, normalized=True)
        used = {name for part in inputs.featurizers.values() for view in part.keys.views for name in view.transforms}
        if unused := sorted(inputs.own.keys() - used):
            raise InputError(
                f"the transform {unused[0]!r} has no effect, since no template uses it: add one to features, as in "
                f"['auto', 'word.{unused[0]}[0]']"
            )
        return inputs

    @classmethod
    def _empty(
        cls, width: int, features: Any, settings: Any, normalized: bool, fingerprint: str | None = None
    ) -> Inputs:
        own, size = own_transforms(settings.transforms, normalized), settings.table_size
        encoder = None
        if settings.encoder:
            encoder = FrozenEncoder(settings.encoder, settings.encoder_layers, settings.device, fingerprint)
        if not width:
            return cls(
                AttributeFeaturizer(size, settings.rule == "adaptive"), None, own, encoder, normalized=normalized
            )
        templates = templates_for(features, width, own, bool(size))
        plain, paired = ([template for template in templates if template.paired == kind] for kind in (False, True))
        pairs = Featurizer(paired, own) if paired else None
        return cls(Featurizer(plain, own, size), pairs, own, encoder, normalized=normalized)

    def emptied(self, width: int, settings: Any) -> Inputs:
        """As these were before training: with their own templates, since a preset or a file may hold others by now."""
        fingerprint = self.encoder.fingerprint if self.encoder else None
        return self._empty(width, self.templates, settings, self.normalized, fingerprint)

    def check_transforms(self, given: Any) -> None:
        """Refuse transforms other than those that the weights were learnt with."""
        for name, transform in own_transforms(given, self.normalized).items():
            if transform != self.own.get(name):
                raise InputError(
                    f"the model was not trained with this transform {name!r}, and a warm start keeps its own"
                )

    def _read(self, text: Text) -> Text:
        return text_in_nfc(text) if self.normalized else text

    @property
    def featurizers(self) -> dict[str, Featurizer]:
        return {"sparse": self.sparse} | ({} if self.pairs is None else {"pairs": self.pairs})

    @property
    def templates(self) -> list[str]:
        return [str(template) for part in self.featurizers.values() for template in part.templates]

    def __len__(self) -> int:
        return len(self.sparse) + len(self.dense or ())

    def __call__(self, text: Text) -> Encoded:
        if self.dense is None and text.vectors is not None:
            raise InputError("this model was trained without vectors")
        text = self._read(text)
        matrix = _matrix(self.sparse(text))
        extras = {} if self.pairs is None else {"pairs": torch.from_numpy(self.pairs(text).ids)}
        return matrix if self.dense is None else Joined(matrix, Dense(self.dense(text)), len(self.sparse)), extras

    def count_usual_tags(self, texts: Iterable[Text], min_count: int, checked: Callable[[Text], Text]) -> None:
        """Learn the words' usual tags from a corpus that can be iterated again."""
        for featurizer in self.featurizers.values():
            featurizer.count_usual_tags((self._read(checked(text)) for text in texts), min_count)

    def fitting(
        self, examples: Text | Spool[Text], min_count: int
    ) -> tuple[Callable[[Text], Encoded], Callable[[Any], Any]]:
        """Two functions that grow these inputs: one encodes each piece of `examples`, and one finishes the corpus."""
        known, admit = len(self.sparse), None
        if min_count > 1 and isinstance(examples, Spool):  # most features are rare, and would not fit in memory
            admit = self.sparse.sketch(map(self._read, examples)), min_count

        def encode(text: Text) -> Encoded:
            text = self._read(text)
            matrix = _matrix(self.sparse(text, True, admit))
            extras = {} if self.pairs is None else {"pairs": torch.from_numpy(self.pairs(text, True).ids)}
            if self.dense is not None:
                extras["vectors"] = self.dense(text)
            elif self.encoder is not None or text.vectors is not None:
                if self.active:
                    raise InputError("this model was trained without vectors")
                self.dense, extras["vectors"] = TokenVectors.fit(text, self.encoder)
            entries = matrix.ids.numel() if text.attributes is None else len(text.attributes.values)
            self.active = self.active or round(entries / text.tokens, 1)
            return matrix, extras

        def finish(corpus: Batch | Spool[Batch]) -> Batch | Spool[Batch]:
            if min_count > 1:
                corpus = self._cut_off(corpus, known, min_count)
            return corpus if self.dense is None else mapped(corpus, self._with_vectors)

        return encode, finish

    def _cut_off(self, corpus: Any, known: int, min_count: int) -> Any:
        counts = torch.zeros(len(self.sparse), dtype=torch.int64)
        for batch in pieces_of(corpus):
            counts += torch.bincount(batch.inputs.ids.flatten(), minlength=len(counts))
        kept = counts >= min_count
        kept[:known] = True
        self.sparse, rows = self.sparse.keeping(kept.nonzero()[:, 0].numpy()), ((kept.cumsum(0) - 1) * kept).int()
        return mapped(corpus, lambda batch: batch.reading(batch.inputs.renumbered(rows)))

    def _with_vectors(self, batch: Batch) -> Batch:
        extras = dict(batch.extras)
        return replace(
            batch, inputs=Joined(batch.inputs, Dense(extras.pop("vectors")), len(self.sparse)), extras=extras
        )

    def copy(self) -> Inputs:
        """One that can grow while this stays as it is."""
        return self._mapped(lambda part: part.keeping(torch.arange(len(part)).numpy()))

    def lean(self) -> Inputs:
        return self._mapped(Featurizer.lean)

    def _mapped(self, change: Callable[[Featurizer], Featurizer]) -> Inputs:
        return replace(self, sparse=change(self.sparse), pairs=self.pairs and change(self.pairs))

    def state(self) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
        tensors = {
            name: {key: torch.from_numpy(array) for key, array in part.state().items()}
            for name, part in self.featurizers.items()
        }
        lexicons = {name: part.entries for name, part in self.own.items() if isinstance(part, Lexicon)}
        if lexicons:
            tensors["lexicons"] = {name: torch.from_numpy(array_of_json(entries)) for name, entries in lexicons.items()}
        if self.dense is not None:
            tensors["dense"] = {"mean": self.dense.mean, "factor": self.dense.factor}
        return {
            "templates": self.templates,
            "functions": sorted(self.own.keys() - lexicons.keys()),
            "fingerprint": self.encoder and self.encoder.fingerprint,
            "active": self.active,
            "normalized": self.normalized,
        }, tensors

    @classmethod
    def restore(cls, width: int, settings: Any, facts: dict[str, Any], tensors: dict[str, dict[str, Tensor]]) -> Inputs:
        given = settings.transforms or {}
        if missing := [name for name in facts["functions"] if name not in given]:
            wanted = ", ".join(f"{name!r}: function" for name in missing)
            raise InputError(
                f"it needs the Python functions that it was trained with: load it with transforms={{{wanted}}}"
            )
        own = {name: given[name] for name in facts["functions"]}
        own |= {name: json_of_array(entries.numpy(force=True)) for name, entries in tensors.get("lexicons", {}).items()}
        normalized = facts.get("normalized", False)
        check_choice("normalized", normalized, (False, True))
        check_number("active", facts["active"])
        inputs = cls._empty(
            width, facts["templates"], replace(settings, transforms=own), normalized, facts["fingerprint"]
        )
        inputs.active = facts["active"]
        for name, part in inputs.featurizers.items():
            part.restore({key: tensor.numpy(force=True) for key, tensor in tensors[name].items()})
        if "dense" in tensors:
            inputs.dense = TokenVectors(inputs.encoder, **tensors["dense"])
        return inputs
