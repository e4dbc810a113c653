"""The problem that a user's `Structure` states."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vptorch.data.packing import offsets_of
from vptorch.errors import InputError, check_number
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.problems.base import CPU, PredictOptions, refuse_tagging_options
from vptorch.problems.custom.arguments import restored_structure, saved_structure, with_labels
from vptorch.problems.custom.examples import Examples, StructureSplits
from vptorch.problems.custom.factors import Example
from vptorch.problems.custom.rows import KeyedRows, NamedRows
from vptorch.problems.custom.search import FactorSearch, examples_of
from vptorch.problems.custom.structure import Structure
from vptorch.problems.perceptron import PerceptronProblem, one_column_each, rule_for_sparse_features
from vptorch.problems.settings import PerceptronSettings, check_table_size
from vptorch.problems.splits import Splits
from vptorch.storage.tensors import Tensors, arrays_of, tensors_of

Rows = NamedRows | KeyedRows
FORMS: dict[str, type[Rows]] = {"names": NamedRows, "keys": KeyedRows}


@dataclass(frozen=True, kw_only=True)
class CustomSettings(PerceptronSettings):
    structure: Any = None
    table_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_table_size(self.table_size)
        kind = self.structure if isinstance(self.structure, type) else type(self.structure)
        if self.structure is not None and not issubclass(kind, Structure):
            raise InputError(f"structure must be a vptorch.Structure, got {self.structure!r:.60}")

    def check_effective(self, batch_size: int | None = None) -> None:
        super().check_effective(batch_size)
        if not isinstance(self.structure, Structure):
            raise InputError(f"training needs an instance of a vptorch.Structure as structure, got {self.structure!r}")


@dataclass
class Custom(PerceptronProblem):
    """`active` is the mean number of features that a training factor had."""

    settings: CustomSettings
    rows: Rows
    active: float = 0.0

    name = task = "custom"
    settings_class = CustomSettings
    implied_by = "structure"
    opened_by = "StructuredPerceptron.load"
    unit = "factors"
    remedy = "set table_size to hash the features into fewer rows"
    batches_per_epoch = 32

    def __post_init__(self) -> None:
        check_number("active", self.active)
        self.user: Structure = self.settings.structure
        self.structure: FactorSearch = FactorSearch(self.user, len(self.rows))

    @classmethod
    def splits_class(cls) -> type[Splits]:
        return StructureSplits

    @classmethod
    def fit(cls, examples: Examples, settings: CustomSettings, device: torch.device = CPU) -> tuple[Self, Batch]:
        assert examples.y is not None
        user = with_labels(settings.structure, settings.structure.find_labels(examples.X, examples.y))
        settings = replace(settings, structure=user)
        first = next((own for _, own in _featured(user, examples) if len(own)), None)
        if first is None:
            raise InputError(f"{examples.source}: no example has a factor, so nothing can be learnt")
        rows = _new_rows(_form_of(first), settings)
        corpus = cls(settings, rows)._whole(examples, grow=True)
        cells = []
        for number, (example, y) in enumerate(zip(examples_of(corpus), examples.y, strict=True)):
            try:
                cells.append(example.cells(user, y))
            except InputError as error:
                raise InputError(f"{examples.source}, example {number}: {error}") from None
        targets, offsets = torch.from_numpy(np.concatenate(cells)), torch.from_numpy(offsets_of(list(map(len, cells))))
        inputs: Any = corpus.inputs
        active = round(int(inputs.ids.count_nonzero()) / len(inputs), 1)
        return cls(settings, rows, active), replace(corpus, targets=targets, target_offsets=offsets)

    def refit(self, examples: Examples, settings: CustomSettings, device: torch.device = CPU) -> tuple[Self, Batch]:
        return self.fit(examples, replace(settings, structure=self.user))

    def _pieces(self, examples: Examples, grow: bool) -> Iterator[tuple[list[Example], Any]]:
        """Yield the examples a piece at a time, each with its feature matrix."""
        members, features, first, factors = [], [], 0, 0
        for number, (example, own) in enumerate(_featured(self.user, examples)):
            if len(own) and _form_of(own) != self.rows.form:
                raise InputError(
                    f"{examples.source}, example {number}: its features are {_form_of(own)}, but the model's are "
                    f"{self.rows.form}"
                )
            members.append(example)
            features.append(own)
            factors += example.size
            if factors >= self.rows.piece_factors:
                yield members, self.rows.matrix(features, first, grow)
                members, features, first, factors = [], [], number + 1, 0
        if members or not first:
            yield members, self.rows.matrix(features, first, grow)

    def _batch(self, members: list[Example], matrices: list[Any]) -> Batch:
        offsets = torch.from_numpy(offsets_of([example.size for example in members]))
        return Batch(self.rows.joined(matrices), offsets, examples=np.fromiter(members, object))

    def _whole(self, examples: Examples, grow: bool) -> Batch:
        members, matrices = [], []
        for piece, matrix in self._pieces(examples, grow):
            members += piece
            matrices.append(matrix)
        return self._batch(members, matrices)

    def encode(self, examples: Examples) -> Batch:
        return self._whole(examples, grow=False)

    def batches(self, examples: Examples) -> Iterator[Batch]:
        """A factor's features take far more room than its example, so only a chunk of them is made at a time."""
        members, matrices = [], []
        for piece, matrix in self._pieces(examples, grow=False):
            members += piece
            matrices.append(matrix)
            if sum(map(len, matrices)) >= self.chunk_factors:
                yield self._batch(members, matrices)
                members, matrices = [], []
        if matrices:
            yield self._batch(members, matrices)

    @property
    def chunk_factors(self) -> int:
        return max(1, super().chunk_factors // 8)  # a user's argmax may hold several tables of the scores' size

    def outputs(self, decoded: list[list[Any]], examples: Examples) -> list[Any]:
        return [output for chunk in decoded for output in chunk]

    def evaluation(self, examples: Examples) -> tuple[Batch, Any]:
        from vptorch.problems.custom.metric import Ratios

        assert examples.y is not None
        corpus, names = self.encode(examples), self.user.counts(examples.X[0], examples.y[0], examples.y[0])
        members = (replace(example, gold=y) for example, y in zip(examples_of(corpus), examples.y, strict=True))
        return replace(corpus, examples=np.fromiter(members, object)), Ratios(names)

    def measure(self, metric: Any, decoded: list[Any], batch: Batch) -> None:
        pairs = zip(examples_of(batch), decoded, strict=True)
        metric.update([self.user.counts(example.x, example.gold, output) for example, output in pairs])

    def contents(self, examples: Any, corpus: Any) -> list[Any]:
        """The user's objects may have no stable form, so their encoding stands for them."""
        return [*vars(corpus.inputs).values(), corpus.offsets, corpus.targets, corpus.target_offsets]

    def adaptive_defaults(self) -> Rule:
        return rule_for_sparse_features(self.active)

    def keeping(self, used: Tensor) -> tuple[Self, Tensor] | None:
        if self.settings.table_size:
            return None
        kept, rows = used.index_fill(0, torch.tensor(0), True).nonzero()[:, 0], copy.copy(self.rows)
        rows.keep(kept.numpy())
        return replace(self, rows=rows), kept

    def state(self) -> tuple[dict[str, Any], Tensors]:
        values = {"structure": saved_structure(self.user), "form": self.rows.form, "active": self.active}
        return values, {"rows": tensors_of(self.rows.state())}

    @classmethod
    def restore(cls, settings: CustomSettings, values: dict[str, Any], tensors: Tensors) -> Self:
        settings = replace(settings, structure=restored_structure(settings.structure, values["structure"]))
        rows = _new_rows(values["form"], settings)
        rows.restore(arrays_of(tensors["rows"]))
        return cls(settings, rows, values["active"])

    def annotate(self, model: Any, source: Any, reader: Any, options: PredictOptions) -> Iterator[str]:
        refuse_tagging_options(model, options)
        examples = Examples(list(self.user.read(str(source))[0]), source=str(source))
        yield from map(self.user.write, examples.X, model.predict(examples, options.mode, options.max_voters))

    def feature_names(self, rows: list[int]) -> list[str]:
        return self.rows.names(rows)

    def output_columns(self) -> dict[str, Tensor]:
        return one_column_each(["score"] if self.user.labels is None else list(self.user.labels))


def _featured(user: Structure, examples: Examples) -> Iterator[tuple[Example, Any]]:
    """Yield `Example.of` each example."""
    for number, x in enumerate(examples.X):
        try:
            yield Example.of(user, x)
        except InputError as error:
            raise InputError(f"{examples.source}, example {number}: {error}") from None


def _form_of(features: Any) -> str:
    return "keys" if isinstance(features, np.ndarray) else "names"


def _new_rows(form: str, settings: CustomSettings) -> Rows:
    return FORMS[form](settings.table_size, settings.rule == "adaptive")
